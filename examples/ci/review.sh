#!/bin/sh
# Review the commits since BASE. Usage: review.sh BASE OUTPUT_FOLDER
set -eu
base=$1 out=$2
mkdir -p "$out"
state=$(mktemp -d)
export BANYAN_HOME="$state/home"

finish() {
  banyan stop review >/dev/null 2>&1 && banyan export review --format html --output "$out/review.html" || true
  banyan shutdown || true
  rm -rf "$state"
}
trap finish EXIT
trap 'exit 130' INT TERM

git diff "$base...HEAD" >"$state/change.diff"
[ -s "$state/change.diff" ] || { echo "Nothing has changed since $base." >&2; exit 2; }
banyan run "Review this change. Approve it unless it has a bug." --context "$state/change.diff" \
  --schema "$(dirname "$0")/verdict.json" --sandbox read-only --no-network --unattended \
  --max-tokens 500k --name review --detach
banyan wait review --timeout "${REVIEW_TIMEOUT:-20m}" >"$out/verdict.json"

jq -r '"- " + .findings[]' "$out/verdict.json"
jq -e .approve "$out/verdict.json" >/dev/null
