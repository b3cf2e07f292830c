// Small pieces that many views use.

import { h } from "./dom.js";

export function card(title, ...children) {
  return h("section.card", {}, title && h("h2", {}, title), children);
}

export function badge({ text, tone = "plain" }) {
  return h("span.badge", { "data-tone": tone }, text);
}

export function notice(tone, ...children) {
  return h("div.notice", { "data-tone": tone }, children);
}

/** For a view that has nothing to show. It says what to do about that. */
export function empty(title, ...advice) {
  return h("div.empty", {}, h("h2", {}, title), h("p", {}, advice));
}

export function failed(error, retry) {
  const again = retry && h("button", { onclick: retry }, "Try again");
  return h("div.empty", { role: "alert" }, h("h2", {}, "This cannot be shown"), h("p.prose", {}, withCode(error.message)), again);
}

/** For a failure inside a form, which stays on show. */
export const complaint = (error) => notice("bad", h("p.prose", {}, withCode(error.message)));

export const loading = () => h("p.loading", { role: "status" }, "Loading…");

/** Banyan's own messages name commands between backticks. */
export function withCode(text) {
  return text.split("`").map((piece, at) => (at % 2 ? h("code", {}, piece) : piece));
}

/** Text, or the tree of elements that the server read its Markdown as. */
export function prose(text, markdown) {
  const draw = (node) => (typeof node === "string" ? node : h(node[0], node[1], node[2].map(draw)));
  return markdown?.length ? h("div.markdown", {}, markdown.map(draw)) : h("div.prose", {}, text);
}

export function searchBox(label, options) {
  return h("input", { type: "search", placeholder: label, "aria-label": label, ...options });
}

/** Whether `text` has every word of `query`. */
export function matches(text, query) {
  const lower = text.toLowerCase();
  return query.toLowerCase().split(/\s+/).every((word) => lower.includes(word));
}

export function tabs(label, links) {
  const tab = ({ text, href, isCurrent, note }) =>
    h("a", { href, key: text, "aria-current": isCurrent && "page" }, text, note && [" ", h("span.note", {}, note)]);
  return h("nav.tabs", { "aria-label": label }, links.filter(Boolean).map(tab));
}

/** `back` has the `text` and the `href` of the view above, if there is one. */
export function pageHeading(title, back, ...rest) {
  const link = back && h("a.back", { href: back.href, "aria-label": `Back to ${back.text}` }, "‹");
  return h("div.heading", {}, link, h("h1", {}, h("bdi", {}, title)), rest);
}

/** `isText(column)` is false for numbers. */
export function table(label, header, rows, isText) {
  const row = (tag, cells) => h("tr", {}, cells.map((cell, at) => h(isText(at) ? tag : `${tag}.number`, {}, cell)));
  const whole = h("table", {}, h("thead", {}, row("th", header)), h("tbody", {}, rows.map((cells) => row("td", cells))));
  return h("div.scroll", { tabindex: 0, role: "group", "aria-label": label }, whole);
}

export function tableCard({ title, header, rows, labels, caption }, picture) {
  return card(title, picture, table(title, header, rows, (at) => at < labels), caption && h("p.muted.small", {}, caption));
}
