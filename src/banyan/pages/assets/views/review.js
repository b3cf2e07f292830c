// Acting on changes: undoing a file, commenting on a line, and merging. Each shows first what it would do.

import { action, dialog, field, toast } from "../parts/actions.js";
import { h } from "../parts/dom.js";
import { Draft } from "../parts/drafts.js";
import { plural } from "../parts/format.js";
import { notice } from "../parts/widgets.js";

const names = (lines) => h("pre.code.short", {}, lines.join("\n"));
const warnings = (notes) => notes.length > 0 && notice("warning", notes.map((text) => h("p.prose", {}, text)));

export async function undoFile({ source, session, turn, reload }, file) {
  const undo = (options) => source.post(["runs", session, "undo"], options);
  const { files, conflicts, notes } = await undo({ file: file.id, turn, dry_run: true });
  const force = conflicts.length > 0;
  if (!force && !files.length) return toast(notes.join(" ") || "That is already taken back.", "warning");
  const redo = async () => {
    const done = await undo({});
    toast(`Put back: ${done.files.join(", ")}.`);
    await reload();
  };
  const act = async () => {
    const done = await undo({ file: file.id, turn, force });
    const said = done.files.length ? `Took back ${file.name}.` : "Nothing was changed.";
    toast([said, ...done.notes].join(" "), done.notes.length ? "warning" : "good", done.files.length > 0 && action("button", "Redo", redo));
    await reload();
  };
  const effect = force
    ? notice("bad", "Someone has since changed the same part of this file. Overwriting loses their change, until you put it back.")
    : h("p", {}, `This undoes what ${turn ? `turn ${turn}` : "the run"} did to the file, and tells the agent so.`);
  dialog({ title: `Take back ${file.name}?`, body: [effect, warnings(notes)], confirm: force ? "Overwrite" : "Take back", isDangerous: true, act });
}

export function comment({ source, session, turn }, file, line) {
  const draft = new Draft(`comment ${session} ${file.id} ${line.kind} ${line.number}`, h("textarea", { rows: 4, required: true }));
  const place = `${line.kind === "removed" ? "removed " : ""}line ${line.number} of ${file.name}`;
  const message = (text) => `${text}\n\nThat is about ${place}${turn ? `, in the diff of turn ${turn}` : ""}. The line, quoted from the diff:\n> ${line.text}`;
  const act = async () => {
    await draft.send((text, key) => source.post(["runs", session, "send"], { text: message(text) }, key));
    toast("The comment is sent.");
  };
  const body = [h("pre.code.short", { tabindex: -1 }, line.text), field("Comment", draft.input, "The agent gets it as a message, and goes to work on it.")];
  draft.input.autofocus = true;
  dialog({ title: `Comment on ${place}`, body, confirm: "Send", act });
}

export async function merge({ source, session }) {
  const post = (options) => source.post(["runs", session, "merge"], options);
  const { files, conflicts, notes, folder } = await post({ dry_run: true });
  const markers = conflicts.length > 0;
  if (!markers && !files.length) return toast("There is nothing new to merge.");
  const act = async () => {
    const done = await post({ markers });
    if (done.conflicts.length) throw new Error(`Nothing was merged. You and the run both changed ${done.conflicts.join(", ")}.`);
    if (done.marked.length) toast(`Merged, with conflicts for you to resolve in ${done.marked.join(", ")}.`, "warning");
    else toast(`Merged ${plural(done.files.length, "file")} into ${folder}, uncommitted.`);
  };
  const effect = markers
    ? [notice("bad", "You and the run both changed these files. Merging writes conflict markers into them, for you to resolve."), names(conflicts)]
    : [h("p", {}, `This brings these changes into ${folder}. Nothing is committed.`), names(files)];
  dialog({ title: "Merge its work?", body: [effect, warnings(notes)], confirm: markers ? "Merge with markers" : "Merge", isDangerous: markers, act });
}
