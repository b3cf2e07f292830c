// The tree of agents, with who ran when, and cost and context over time.

import { AXES, chart, colour, legend, ticks } from "../parts/chart.js";
import { arrange, h, render, svg, update } from "../parts/dom.js";
import { compact, count, dollars, duration } from "../parts/format.js";
import { badge, card, failed, loading, matches, searchBox } from "../parts/widgets.js";

const ROW_PX = 38;
const ROWS_DRAWN = 40; // Only those in sight and near it exist, so that a thousand scroll as smoothly as ten.
const CROWD = 12;
const ACTIVITIES = [["model", "model call"], ["cell", "cell"], ["open", "waiting"]];

export function agentsTab({ source, roster, session, link, signal }) {
  const folded = new Set();
  const filter = searchBox("Filter agents", { oninput: drawTree });
  const [head, sheet, charts] = [h("div.agent.head", { "aria-hidden": "true" }), h("div.sheet", { role: "list" }), h("div.columns", {}, loading())];
  const viewport = h("div.agents", { onscroll: () => firstInSight() !== drawnFrom && drawRows({ onlyNew: true }) }, head, sheet);
  const firstInSight = () => Math.max(Math.floor(viewport.scrollTop / ROW_PX) - 10, 0);
  let [timeline, rows, drawnFrom] = [null, [], 0];

  function drawTree() {
    if (!roster.root) return;
    const query = filter.value.trim();
    const all = treeRows(roster, query ? new Set() : folded);
    rows = all.filter(({ agent }) => !query || matches(`${agent.name} ${agent.badge.text} ${agent.task}`, query));
    filter.hidden = roster.agents.size <= CROWD;
    sheet.style.height = `${Math.max(rows.length, 1) * ROW_PX}px`;
    drawRows();
  }

  function drawRows({ onlyNew = false } = {}) {
    const old = new Map([...sheet.children].map((element) => [element.key, element]));
    const drawn = (each, at) => (onlyNew && old.get(each.agent.id)) || update(old.get(each.agent.id), row(each, drawnFrom + at));
    drawnFrom = firstInSight();
    arrange(sheet, rows.length ? rows.slice(drawnFrom, drawnFrom + ROWS_DRAWN).map(drawn) : [h("p.muted", {}, "No agent matches that.")]);
    if (!onlyNew) drawHead();
  }

  function drawHead() {
    const seconds = timeline?.seconds || 1;
    const marks = ticks(0, seconds, 5, AXES.time.units).filter((at) => at <= seconds * 0.9);
    const axis = marks.map((at) => h("span", { style: { left: `${(100 * at) / seconds}%` } }, duration(at)));
    render(head, h("div", {}, "agent"), h("div"), h("div.axis", {}, axis), h("div.number", {}, isPriced() ? "cost" : "tokens"));
  }

  const isPriced = () => roster.root.tree.used.cost > 0;

  function row({ agent, depth, size, tokens, cost }, at) {
    const fold = () => (folded.delete(agent.id) || folded.add(agent.id), drawTree());
    const folder = h("button.fold", { "aria-expanded": String(!folded.has(agent.id)), "aria-label": `Children of ${agent.name}`, onclick: fold });
    const name = h("a", { href: link(agent.id, "transcript"), title: agent.task }, h("bdi", {}, agent.name));
    const state = agent.id === roster.root.chosen ? { text: "chosen", tone: "good" } : { ...agent.badge, text: agent.badge.text.split(",")[0] };
    return h(
      "div.agent",
      { key: agent.id, role: "listitem", "aria-level": depth + 1, "aria-posinset": at + 1, "aria-setsize": rows.length, style: { top: `${at * ROW_PX}px` } },
      h("div.name", { style: { paddingLeft: `${depth * 14}px` } }, size ? folder : h("span.fold"), name, h("span.small.muted", {}, agent.is_open ? agent.activity : "")),
      h("div", { title: agent.badge.text }, badge(state)),
      lane(timeline?.lanes[agent.id], timeline?.seconds),
      h("div.number", { title: `${count(tokens)} tokens, with its descendants` }, isPriced() ? dollars(cost) : compact(tokens)),
    );
  }

  function take(news) {
    timeline = news;
    drawRows();
    const agent = roster.agents.get(session);
    render(charts, spending(timeline, isPriced(), [...roster.agents.values()]), contextSize(timeline, agent), roster.agents.size > CROWD && crowd(timeline));
  }

  roster.follow(drawTree, signal);
  source.watch(["runs", session, "timeline"], { signal, onValue: take, onError: (error) => render(charts, failed(error)) });
  const keys = legend(ACTIVITIES.map(([kind, name]) => [name, `var(--${kind})`]));
  const caption = h("p.small.muted", {}, "An agent's figure includes its descendants. Time stands still while the whole tree is at rest.");
  return h("div.stack.loose", {}, card("Who ran when", h("div.bar", {}, keys, filter), viewport, caption), charts);
}

/** Each agent and then its descendants, unless it is folded, with the totals of them all. */
function treeRows(roster, folded) {
  const children = Map.groupBy(roster.agents.values(), (agent) => agent.parent);
  const rows = [];
  function visit(agent, depth, isShown) {
    const { input_tokens, output_tokens, cost_usd } = agent.usage;
    const row = { agent, depth, size: 0, tokens: input_tokens + output_tokens, cost: cost_usd };
    if (isShown) rows.push(row);
    for (const child of children.get(agent.id) ?? []) {
      const below = visit(child, depth + 1, isShown && !folded.has(agent.id));
      row.size += below.size + 1;
      row.tokens += below.tokens;
      row.cost += below.cost;
    }
    return row;
  }
  visit(roster.root, 0, true);
  return rows;
}

function lane(spans, seconds) {
  const scale = 1000 / (seconds || 1);
  const box = ([start, end]) => {
    const width = Math.max((end - start) * scale, 3);
    return `M${Math.min(start * scale, 1000 - width).toFixed(1)} 0h${width.toFixed(1)}v1h-${width.toFixed(1)}z`;
  };
  const paths = ACTIVITIES.map(([kind]) => svg(`path.${kind}`, { d: (spans?.[kind] ?? []).map(box).join("") }));
  return svg("svg.lane", { viewBox: "0 0 1000 1", preserveAspectRatio: "none", "aria-hidden": "true" }, paths.reverse());
}

function spending({ spending: points, seconds }, isPriced, agents) {
  const line = (name, column, index) => ({ name, colour: colour(index), points: points.map((point) => [point[0], point[column][isPriced ? 1 : 0] ?? 0]) });
  const series = [line("whole tree", 2, 0), ...(agents.length > 1 ? [line("root alone", 1, 1)] : [])];
  const totals = ["input", "cached", "output"].map((kind) => `${compact(agents.reduce((sum, each) => sum + each.usage[`${kind}_tokens`], 0))} ${kind}`);
  const label = isPriced ? "Cost over time" : "Tokens over time";
  return card(label, chart({ label, series, x: AXES.time, y: AXES[isPriced ? "cost_usd" : "tokens"], end: seconds }), h("p.small.muted", {}, `Tokens: ${totals.join(", ")}.`));
}

function contextSize({ context, lanes }, agent) {
  const { sizes, compactions } = context[agent.id];
  const series = [{ name: agent.name, colour: colour(2), points: sizes }];
  const [label, end] = ["Context over time", lanes[agent.id]?.open.at(-1)?.[1]];
  return card(label, chart({ label, series, x: AXES.time, y: AXES.tokens, marks: compactions, end }));
}

/** The overview of a tree whose rows do not fit on the screen. */
function crowd({ lanes, seconds }) {
  const spans = Object.values(lanes).flatMap((each) => each.open);
  const slice = seconds / 100 || 1;
  const atWork = (from) => spans.filter(([start, end]) => start <= from + slice && end >= from).length;
  const points = Array.from({ length: 100 }, (_, index) => [index * slice, atWork(index * slice)]);
  const label = "Agents at work";
  return card(label, chart({ label, series: [{ name: "agents", colour: colour(3), points }], x: AXES.time, y: AXES.number, end: seconds }));
}
