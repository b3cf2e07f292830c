// The attempts of a best-of run side by side, and picking another than the one that was chosen.

import { action, dialog, toast } from "../parts/actions.js";
import { h, render } from "../parts/dom.js";
import { compact, dollars } from "../parts/format.js";
import { badge, empty, failed, loading, notice } from "../parts/widgets.js";
import { fileCard } from "./changes.js";

const MOST_FILES = 50;

export function attemptsTab({ source, roster, link, signal }) {
  const element = h("div", {}, loading());
  const root = roster.root.id;
  let [state, loads] = [null, 0];

  async function load() {
    const asked = ++loads;
    try {
      const attempts = await source.get(["runs", root, "attempts"]);
      if (asked !== loads) return;
      const none = empty("There are no attempts to compare", "A run has some if it was started with --best-of.");
      element.replaceChildren(attempts.length ? h("div.columns.rivals", {}, attempts.map(column)) : none);
    } catch (error) {
      element.replaceChildren(failed(error, load));
    }
  }

  function column({ session, is_chosen, reason, gates, gates_passed, answer, usage, integrity_events }) {
    const agent = roster.agents.get(session);
    if (!agent) return null;
    const files = h("div.stack", {}, loading());
    const show = (found) =>
      files.replaceChildren(
        ...found.files.slice(0, MOST_FILES).map((file) => fileCard(file, { source, session })),
        h("p.small.muted", {}, found.files.length > MOST_FILES ? `banyan diff ${session} has the other files.` : !found.files.length && "It changed no files."),
      );
    source.get(["runs", session, "changes"]).then(show, (error) => render(files, failed(error)));
    const facts = [agent.model, gates > 0 && `${gates_passed} of ${gates} gates passed`, usage.cost_usd ? dollars(usage.cost_usd) : `${compact(usage.input_tokens + usage.output_tokens)} tokens`];
    const badges = [badge(is_chosen ? { text: "chosen", tone: "good" } : agent.badge), integrity_events > 0 && badge({ text: "integrity event", tone: "bad" })];
    const mayPick = source.canAct && !is_chosen && !roster.root.is_open;
    return h(
      is_chosen ? "section.card.chosen" : "section.card",
      { "aria-label": agent.name },
      h("div.bar", {}, h("h2.title", {}, h("a", { href: link(session, "transcript") }, agent.name), badges), mayPick && action("button", "Pick…", () => pick(agent))),
      h("p.small.muted", {}, facts.filter(Boolean).join(" · ")),
      reason && notice(is_chosen ? "good" : "plain", h("p.prose", {}, reason)),
      answer && h("p.prose", {}, answer),
      files,
    );
  }

  function pick(agent, conflict) {
    const act = async () => {
      try {
        await source.post(["runs", root, "pick"], { attempt: agent.id, force: Boolean(conflict) });
      } catch (error) {
        if (error.kind !== "conflict") throw error;
        return pick(agent, error.message.split("\n")[0]);
      }
      toast(`The project now has the changes of ${agent.name}.`);
      await load();
    };
    const body = conflict ? notice("bad", conflict) : h("p", {}, "Its changes replace all that the run has made so far, and the run goes on from its conversation.");
    dialog({ title: `Pick ${agent.name}?`, body, confirm: conflict ? "Overwrite" : "Pick", isDangerous: Boolean(conflict), act });
  }

  roster.follow(() => {
    const now = String([...roster.agents.values()].filter((each) => each.is_attempt || each.id === root).map((each) => each.is_open || each.updated_at));
    if (now !== state) load();
    state = now;
  }, signal);
  return element;
}
