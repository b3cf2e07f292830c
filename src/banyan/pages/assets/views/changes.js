// The files that a run changed, in all or by turn.

import { action } from "../parts/actions.js";
import { diff, fileTitle } from "../parts/diff.js";
import { h, render } from "../parts/dom.js";
import { count, plural } from "../parts/format.js";
import { empty, failed, loading, notice, tabs } from "../parts/widgets.js";
import { comment, merge, undoFile } from "./review.js";

const PAGE = 200;

export function changesTab({ source, roster, link, signal }, wantedTurn) {
  const [turn, session] = [Number(wantedTurn) || null, roster.root.id];
  const [top, list, bottom] = [h("div.stack", {}, loading()), h("div.stack"), h("div.more")];
  const review = { source, session, turn, reload: load };
  let [found, loads, most] = [null, 0, PAGE];

  async function load() {
    const asked = ++loads;
    try {
      const answer = await source.get(["runs", session, "changes"], { turn });
      if (asked !== loads) return;
      found = answer;
      drawFiles();
    } catch (error) {
      render(top, failed(error, load));
    }
  }

  function drawFiles() {
    list.replaceChildren(...found.files.slice(0, most).map((file) => fileCard(file, review)));
    const showMore = () => ((most += PAGE), drawFiles());
    render(bottom, found.files.length > most && h("button", { onclick: showMore }, `Show more of the ${count(found.files.length)} files`));
    drawTop();
  }

  function drawTop() {
    const { root } = roster;
    const { files, turns, remarks } = found;
    const total = (column) => count(files.reduce((sum, file) => sum + file[column], 0));
    const to = (number) => ({ text: number ? `Turn ${number}` : "All turns", href: link(session, "changes", number), isCurrent: number === turn });
    const size = source.isLive ? plural(files.length, "file") : `${plural(files.length, "edit")}, in the order that they were made`;
    const summary = h("p", {}, h("b", {}, size), " ", h("span.plus", {}, `+${total("added")}`), " ", h("span.minus", {}, `−${total("removed")}`));
    const mayMerge = source.canAct && root.tree.branch && !root.is_open;
    const hint = root.is_open ? "Press a line's number to comment on it. You can undo or merge once it has stopped." : "Press a line's number to comment on it.";
    render(
      top,
      (turns.length > 1 || turn) && h("div.chips", {}, tabs("Turns", [null, ...turns].map(to))),
      h("div.bar", {}, files.length > 0 && summary, h("div.buttons", {}, root.is_open && action("button", "Refresh", load), mayMerge && action("button.primary", "Merge…", () => merge(review)))),
      files.length > 0 && source.canAct && h("p.small.muted", {}, hint),
      remarks.length > 0 && notice("warning", remarks.map((text) => h("p.prose", {}, text))),
      !files.length && empty("No files are changed", root.is_open ? "It is still at work. Refresh to look again." : "Whatever it did is in the transcript."),
    );
    list.classList.toggle("at-work", root.is_open);
  }

  // While it works the diff holds still, so that it can be read.
  let endedAt;
  roster.follow(() => {
    const { root } = roster;
    if (!root) return;
    if (!loads || (!root.is_open && root.updated_at !== endedAt)) load();
    else if (found) drawTop();
    endedAt = root.is_open ? null : root.updated_at;
  }, signal);
  return h("div.stack", {}, top, list, bottom);
}

/** `review.reload` is called after an undo. Without it, the card is only for reading. */
export function fileCard(file, review) {
  const { source, session, turn } = review;
  const body = h("div");
  const canAct = source.canAct && Boolean(review.reload);
  const onComment = canAct && ((line) => comment(review, file, line));
  const draw = ({ lines, lines_left_out }) =>
    render(body, lines.length ? diff(lines, { onComment, leftOut: lines_left_out }) : h("p.muted.blank", {}, "There are no lines to show."));
  const load = () => {
    render(body, loading());
    source.get(["runs", session, "changes", file.id], { turn }).then(draw, (error) => render(body, failed(error, load)));
  };
  if (file.lines) draw(file);
  const lines = h("details", { open: Boolean(file.lines), ontoggle: () => body.firstChild || load() }, h("summary.line", {}, fileTitle(file)), body);
  const undo = canAct && action("button.undo", "Undo…", () => undoFile(review, file), { "aria-label": `Undo ${file.name}` });
  return h("section.file.whole", {}, lines, undo);
}
