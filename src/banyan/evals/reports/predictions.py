"""Attempts' patches, in the format of SWE-bench's predictions."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from banyan.core.errors import UsageError
from banyan.core.text import counted, listing
from banyan.evals.reports.arms import ArmResults
from banyan.evals.results import PATCHES


def predictions(arms: Sequence[ArmResults], warn: Callable[[str], None]) -> dict[str, bytes]:
    """JSON Lines, by a name for their file. A file may name a task only once, so each arm and repeat has its own."""
    files: defaultdict[str, list[bytes]] = defaultdict(list)
    lacking, not_text = [], []
    for arm in arms:
        lacking += [each["task"] for each in arm.not_run]
        for attempt in arm.standing:
            path = arm.folder / PATCHES / f"{attempt.reply_of or attempt.id}.diff"
            if not attempt.id.isalnum() or not path.is_file():
                lacking.append(attempt.task)
                continue
            patch = path.read_bytes().decode(errors="replace")
            not_text += [attempt.task] if patch.encode() != path.read_bytes() else []
            line = {"instance_id": attempt.task, "model_name_or_path": _label(arm), "model_patch": patch}
            files[f"{_plain(arm.name)}-{attempt.repeat}.jsonl"].append(json.dumps(line).encode() + b"\n")
    if not files:
        raise UsageError(
            "These results have no patches. An attempt has one if its task has an image with git, "
            "and its working folder there is the top of a repository."
        )
    if lacking:
        tasks = listing(dict.fromkeys(lacking), 5)
        warn(f"There is no patch, and so no line, for {counted(len(lacking), 'attempt')}: {tasks}.")
    if not_text:
        warn(
            f"JSON cannot hold text that is not UTF-8, so these patches may not apply: {listing(not_text, 5)}."
        )
    return {name: b"".join(lines) for name, lines in files.items()}


def _label(arm: ArmResults) -> str:
    """SWE-bench names a folder of logs after it."""
    model = None if arm.is_reference else arm.settings.get("model")
    return _plain("-".join(filter(None, ("banyan", arm.name, model))))


def _plain(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", text)
