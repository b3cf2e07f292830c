// One entry of a transcript.

import { diff, fileTitle } from "../parts/diff.js";
import { h } from "../parts/dom.js";
import { capital, moment } from "../parts/format.js";
import { badge, prose } from "../parts/widgets.js";

const PREVIEW_LINES = { ended: 3, running: 10 };
const MOST_OPEN_DIFF_LINES = 40;
const BODIES = { cell, changes, note };

export function drawEntry(entry, run) {
  const images = (entry.images ?? []).map((src) => h("img", { src, alt: entry.kind === "cell" ? "An image that the cell showed" : "An attached image" }));
  const options = { "data-tone": entry.tone ?? "plain", tabindex: -1 };
  const body = (BODIES[entry.kind] ?? speech)(entry, run);
  return h(`article.entry.${entry.kind}${entry.abandoned ? ".abandoned" : ""}`, options, entry.abandoned && badge({ text: "rewound" }), body, images);
}

function when(entry, { session, link }) {
  const [event] = entry.events ?? [];
  return event && h("a.when", { href: link(session, "transcript", event), title: `Link to event ${event}`, tabindex: -1 }, moment(entry.at));
}

function agentLinks(ids = [], { roster, link }) {
  return ids.filter((id) => roster.agents.has(id)).map((id) => h("a", { href: link(id, "transcript") }, roster.agents.get(id).name));
}

function speech(entry, run) {
  const line = entry.kind !== "reply" && h("div.line", {}, h("b.head", {}, capital(entry.head)), when(entry, run));
  return [line, entry.text && prose(entry.text, entry.markdown)];
}

function note(entry, run) {
  const head = h("span.head", {}, capital(entry.head), " ", agentLinks(entry.sessions, run));
  const body = [entry.text && prose(entry.text), entry.output && h("pre.output", {}, entry.output)];
  if (!entry.folded || !body.some(Boolean)) return [h("div.line", {}, head, when(entry, run)), body];
  return h("details", {}, h("summary.line", {}, head, when(entry, run)), body);
}

/** Folded, it shows its first line and the end of its output. */
function cell(entry, run) {
  const [code, output] = [entry.text ?? "", (entry.output ?? "").trimEnd()];
  const lines = code.trim().split("\n");
  const first = lines.find((line) => !/^(%%|import |from \S+ import |\s*$)/.test(line)) ?? lines[0];
  const tail = output.split("\n").slice(-PREVIEW_LINES[entry.running ? "running" : "ended"]);
  const started = agentLinks(entry.sessions, run);
  const status = h(entry.running && run.source.isLive ? "span.status.pulsing" : "span.status", {}, entry.head);
  return [
    h(
      "details",
      {},
      h("summary.line", {}, h("code.head", {}, first.slice(0, 200) || "a cell", lines.length > 1 && " …"), status, when(entry, run)),
      code && h("pre.code", {}, code),
      output && h("pre.output", {}, output),
    ),
    output && h("pre.preview", {}, tail.map((line) => line.slice(0, 300)).join("\n")),
    started.length > 0 && h("div.started", {}, "Started", started),
  ];
}

function changes(entry, run) {
  const files = entry.files ?? [];
  const isShort = !entry.folded && files.reduce((total, file) => total + file.lines.length, 0) <= MOST_OPEN_DIFF_LINES;
  const others = agentLinks(entry.sessions?.filter((id) => id !== run.session), run);
  const file = (each) => h("details.file", { open: isShort }, h("summary.line", {}, fileTitle(each)), diff(each.lines, { leftOut: each.lines_left_out }));
  return [h("div.line", {}, h("span.head", {}, others, " ", others.length ? entry.head : capital(entry.head))), files.map(file), entry.text && h("p.small.muted.prose", {}, entry.text)];
}
