// Starting a run in a known project.

import { dialog, field, whileBusy } from "../parts/actions.js";
import { h, render } from "../parts/dom.js";
import { Draft } from "../parts/drafts.js";
import { address } from "../parts/router.js";
import { setTitle } from "../parts/title.js";
import { complaint, empty } from "../parts/widgets.js";

export function newRunView({ source }) {
  setTitle("New run");
  if (!source.canAct) return { element: empty("This link is read-only", "Starting a run takes a link that can act.") };
  const task = h("textarea", { rows: 6, required: true });
  const draft = new Draft("new run", task);
  const otherDrafts = [];
  const project = h("select", { name: "project", required: true });
  const problem = h("div", { role: "alert" });
  const button = h("button.primary", {}, "Start");
  const complain = (error) => render(problem, complaint(error));

  async function start(may_download) {
    const { plan, worktree, ...texts } = Object.fromEntries(new FormData(form));
    const options = { ...texts, plan: Boolean(plan), worktree: Boolean(worktree), may_download };
    const id = await draft.send((text, key) => source.post(["runs"], { task: text, ...options }, key));
    for (const each of otherDrafts) each.set("");
    location.replace(address("runs", id, "transcript"));
  }

  function submit(event) {
    event.preventDefault();
    const askFirst = (error) => dialog({ title: "Download the model?", body: h("p", {}, error.message), confirm: "Download", act: () => start(true) });
    whileBusy(button, () => start(false), (error) => (error.kind === "consent" ? askFirst : complain)(error));
  }

  function text(name, placeholder) {
    otherDrafts.push(new Draft(`new run ${name}`, h("input", { name, placeholder, autocapitalize: "off", spellcheck: "false" })));
    return otherDrafts.at(-1).input;
  }

  const tick = (name, label, hint) => h("label.tick", {}, h("input", { type: "checkbox", name }), h("span", {}, label, h("small.muted", {}, hint)));
  const form = h(
    "form.card.stack.loose",
    { onsubmit: submit },
    field("Task", task),
    field("Project", project, "These are the folders of earlier runs. Start a new project's first run in a terminal."),
    h("div.pair", {}, field("Cost limit, in dollars", text("max_cost", "such as 5")), field("Time limit", text("max_time", "such as 2h"))),
    field("Gate", text("gate", "such as pytest -q"), "The run is done only when this command passes."),
    h("div.pair", {}, field("Name", text("name", "from the task")), field("Model", text("model", "from your settings"))),
    tick("plan", "Plan first", "It cannot write until you approve its plan."),
    tick("worktree", "Use a worktree", "It works in a checkout of its own, which you merge."),
    problem,
    h("div.buttons", {}, h("a.button", { href: address() }, "Cancel"), button),
  );
  const list = (projects) => render(project, projects.map(({ id, folder }) => h("option", { value: id }, folder)));
  source.get(["projects"]).then(list, complain);
  return { element: h("div.page.narrow.stack.loose", {}, h("h1", {}, "New run"), form) };
}
