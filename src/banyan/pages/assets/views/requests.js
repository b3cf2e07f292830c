// What waits for the person: questions, approvals, and a run that stopped short.

import { action, dialog, field } from "../parts/actions.js";
import { h } from "../parts/dom.js";
import { Draft } from "../parts/drafts.js";
import { prose, withCode } from "../parts/widgets.js";
import { limitsButton } from "./controls.js";

export function requests({ source, roster, session, link }) {
  const { root } = roster;
  const card = (request) => {
    const asker = request.session !== session && roster.agents.get(request.session);
    const body = request.kind === "tool" ? h("pre.code", {}, request.text) : prose(request.text, request.markdown);
    const from = asker && h("a", { href: link(asker.id, "transcript") }, asker.name);
    const answers = request.kind === "question" ? options(source, request, session) : verdicts(source, request);
    return h("section.card.request", { key: request.id, "aria-label": request.title }, h("div.bar", {}, h("h2", {}, request.title), from), body, answers);
  };
  if (root.tree.requests.length) return root.tree.requests.map(card);
  const isPaused = root.badge.state === "needs_you";
  const reason = isPaused && [h("h2", {}, "It is paused"), h("p.prose", {}, withCode(root.activity))];
  const buttons = source.canAct && (isPaused || session === root.id) && wayOn(source, root);
  return isPaused ? h("section.card.request", {}, reason, buttons) : buttons;
}

/** The button that takes a run further, from however it stopped. */
export function wayOn(source, root) {
  const { state } = root.badge;
  const goOn = (label) => action("button.primary", label, () => source.post(["runs", root.id, "send"]));
  if (state === "limit") return h("div.buttons.start", {}, limitsButton(source, root, "button.primary"));
  if (state === "failed") return h("div.buttons.start", {}, goOn("Try again"));
  return ["needs_you", "paused", "interrupted", "gate"].includes(state) && h("div.buttons.start", {}, goOn("Go on"));
}

function options(source, request, session) {
  if (!source.canAct) return h("ol", {}, request.options.map((text) => h("li", {}, text)));
  // By its number, since an option's own text may be another option's number.
  const choose = (text, at) => action("button", text, () => source.post(["runs", request.session, "send"], { text: String(at + 1), question: request.id }));
  const advice = request.options.length ? "Or write your own answer below." : "Write your answer below.";
  return [h("div.buttons.start", {}, request.options.map(choose)), request.session === session && h("p.small.muted", {}, advice)];
}

function verdicts(source, request) {
  const answer = (approved, reason) => source.post(["runs", request.session, "answer"], { request: request.id, approved, reason });
  const deny = () => {
    const draft = new Draft(`deny ${request.session} ${request.id}`, h("textarea", { rows: 3 }));
    const body = field("What should it do instead?", draft.input, "The agent reads this. You can leave it empty.");
    dialog({ title: `Deny the ${request.kind === "plan" ? "plan" : "call"}`, body, confirm: "Deny", act: () => draft.send((text) => answer(false, text)) });
  };
  return source.canAct && h("div.buttons.start", {}, action("button.primary", "Approve", () => answer(true)), action("button", "Deny…", deny));
}
