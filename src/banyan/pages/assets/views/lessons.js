// The queue of lessons, and one lesson with its diff and its evidence.

import { action, dialog, toast } from "../parts/actions.js";
import { diff } from "../parts/diff.js";
import { h, render } from "../parts/dom.js";
import { ago, capital, lastPart, plural } from "../parts/format.js";
import { address, every } from "../parts/router.js";
import { setTitle } from "../parts/title.js";
import { badge, card, empty, failed, loading, notice, pageHeading, withCode } from "../parts/widgets.js";

const TONES = { pending: "warning", quarantined: "bad", active: "good" };

export const awaitsReview = (lesson) => lesson.scope !== "session" && ["pending", "quarantined"].includes(lesson.status);

export function lessonsView({ source, parts, signal }) {
  const element = h("div.page.narrow.stack.loose", {}, loading());
  const id = parts[1];
  async function load() {
    try {
      const found = await source.get(id ? ["lessons", id] : ["lessons"]);
      if (!signal.aborted) render(element, id ? detail(source, found, load) : queue(found));
    } catch (error) {
      render(element, failed(error, load));
    }
  }
  setTitle("Lessons");
  load();
  // Only the list is kept current. A lesson must not change under the hand that is about to approve it.
  if (!id) every(10, load, signal);
  return { element };
}

function about(lesson) {
  const reach = { global: "for every project", project: `for ${lastPart(lesson.owner)}`, session: "for one session" }[lesson.scope];
  return `${capital(lesson.kind)} ${reach} · version ${lesson.version} · ${ago(lesson.updated_at)}`;
}

function badges(lesson) {
  const isRemoval = lesson.deleted && lesson.status !== "deleted";
  return [badge({ text: lesson.status, tone: TONES[lesson.status] }), isRemoval && badge({ text: "to delete" }), lesson.flags.length > 0 && badge({ text: "flagged", tone: "bad" })];
}

function queue(lessons) {
  const row = (lesson) =>
    h("li", { key: lesson.id }, h("a", { href: address("lessons", lesson.id) }, h("div.words", {}, h("div.title", {}, h("bdi", {}, lesson.title), badges(lesson)), h("p.small.muted", {}, about(lesson)))));
  const groupOf = (each) => (awaitsReview(each) ? "To review" : !(each.status in TONES) ? "Out of use" : each.scope === "session" ? "Kept by one session" : "In use");
  const groups = Map.groupBy(lessons, groupOf);
  const group = (title) => groups.has(title) && h("section.stack", { key: title }, h("h2.label", {}, title), h("ul.rows", {}, groups.get(title).map(row)));
  const advice = "What agents learn waits here, and reaches other runs when you approve it. `banyan refine SESSION` proposes lessons from a run.";
  return [h("h1", {}, "Lessons"), !groups.has("To review") && empty("Nothing waits for your review", withCode(advice)), ["To review", "In use", "Kept by one session", "Out of use"].map(group)];
}

function detail(source, lesson, reload) {
  const fact = (name, ...value) => value.some(Boolean) && [h("dt", {}, name), h("dd.prose", {}, value)];
  const cited = ({ event, heading, text }) =>
    h("div", {}, h("a", { href: address("runs", lesson.session, "transcript", event) }, `Event ${event}: ${heading}`), text && h("pre.code.short", {}, text));
  const author = { person: "a person", agent: "an agent", refiner: "a refinement" }[lesson.author] ?? lesson.author;
  setTitle(lesson.title);
  return [
    pageHeading(lesson.title, { text: "Lessons", href: address("lessons") }),
    h("p.muted.title", {}, badges(lesson), about(lesson)),
    lesson.flags.length > 0 && notice("bad", lesson.flags.map((flag) => h("p", {}, capital(flag)))),
    h("section.file", { "aria-label": "What it changes" }, diff(lesson.lines)),
    card("Evidence", lesson.evidence.length ? lesson.evidence.map(cited) : h("p.muted", {}, "It cites no event that is still on record.")),
    card(
      "Where it came from",
      h(
        "dl.facts",
        {},
        fact("Written by", author, lesson.session && [" of ", h("a", { href: address("runs", lesson.session) }, "this run")]),
        fact("Trigger", lesson.trigger),
        fact("Expected", lesson.expected),
        fact("Record", lesson.record),
        fact("History", lesson.history.join("\n")),
      ),
    ),
    source.canAct && lesson.status !== "reverted" && lesson.status !== "rejected" && h("div.dock.buttons", {}, decisions(source, lesson, reload)),
  ];
}

function decisions(source, lesson, reload) {
  const decide = async (path, body, said) => {
    await source.post(path, body);
    toast(`${said}: ${lesson.title}`);
    dispatchEvent(new Event("lessonschange"));
    if (awaitsReview(lesson)) location.hash = address("lessons");
    else await reload();
  };
  const { id, version, status } = lesson;
  const approve = (force) => decide(["lessons", id, "approve"], { version, force }, "Approved");
  const reject = () => decide(["lessons", id, "reject"], { version }, "Rejected");
  const confirm = (verb, text, act) => dialog({ title: `${verb} this lesson?`, body: h("p", {}, text), confirm: verb, isDangerous: true, act });
  const revert = async () => {
    const path = ["refinements", lesson.refinement, "revert"];
    const { reverted, seen_by, flagged } = await source.post(path, { dry_run: true });
    const text = `This takes back all that was written with it: ${reverted.join(", ")}. Seen by ${plural(seen_by, "session")}; ${plural(flagged, "later lesson")} will be flagged.`;
    confirm("Revert", text, () => decide(path, {}, "Reverted"));
  };
  return [
    action("button", "Revert…", revert),
    status === "active" && action("button", "Reject…", () => confirm("Reject", "No run will see any version of it again.", reject)),
    ["pending", "quarantined"].includes(status) && action("button", "Reject", reject),
    status === "pending" && action("button.primary", "Approve", () => approve(false)),
    status === "quarantined" && action("button", "Approve…", () => confirm("Approve", "It is quarantined, since its run may have tried to cheat.", () => approve(true))),
  ];
}
