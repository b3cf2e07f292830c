// Buttons and dialogs that do something, and telling how it went.

import { h, render } from "./dom.js";
import { complaint, withCode } from "./widgets.js";

const TOAST_MS = 6000;
const toasts = h("div.toasts", { role: "status" });
document.body.append(toasts);

/** Good news goes away by itself. */
export function toast(text, tone = "good", ...buttons) {
  const close = h("button.quiet", { "aria-label": "Dismiss", onclick: () => element.remove() }, "✕");
  const element = h("div.toast", { "data-tone": tone }, h("p.prose", {}, withCode(text)), buttons, close);
  toasts.replaceChildren(...[...toasts.children].filter((each) => each.dataset.tone !== "good").slice(-2), element);
  if (tone === "good") setTimeout(() => element.remove(), buttons.length ? 3 * TOAST_MS : TOAST_MS);
}

/** Runs `work`, unless the element's earlier work is still going on. */
export async function whileBusy(element, work, onError = (error) => toast(error.message, "bad")) {
  if (element.ariaBusy) return;
  element.ariaBusy = "true";
  for (const stale of toasts.querySelectorAll("[data-tone=bad]")) stale.remove();
  try {
    await work();
  } catch (error) {
    onError(error);
  } finally {
    element.ariaBusy = null;
  }
}

export function action(selector, label, work, options = {}) {
  return h(selector, { type: "button", onclick: (event) => whileBusy(event.currentTarget, work), ...options }, label);
}

/** A question with a button to confirm. It stays open, with the error, if `act` fails. */
export function dialog({ title, body, confirm, isDangerous = false, act }) {
  const problem = h("div", { role: "alert" });
  const button = confirm && h(isDangerous ? "button.danger" : "button.primary", {}, confirm);
  const submit = (event) => {
    event.preventDefault();
    const work = async () => {
      await act();
      element.close();
    };
    whileBusy(button, work, (error) => render(problem, complaint(error)));
  };
  const cancel = h("button", { type: "button", onclick: () => element.close() }, confirm ? "Cancel" : "Close");
  const form = h("form.stack", { onsubmit: submit }, h("h2", {}, title), body, problem, h("div.buttons", {}, cancel, button));
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() }, form);
  document.body.append(element);
  element.showModal();
}

addEventListener("hashchange", () => document.querySelector("dialog")?.close());

export function field(label, input, hint) {
  return h("label.field", {}, h("span", {}, label), input, hint && h("small.muted", {}, hint));
}
