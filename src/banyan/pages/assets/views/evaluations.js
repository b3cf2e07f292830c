// The folders of results; one report, as it fills in; and one attempt's run.

import { arrange, h, render } from "../parts/dom.js";
import { ago, count } from "../parts/format.js";
import { meter } from "../parts/meters.js";
import { address, currentParts, every } from "../parts/router.js";
import { setTitle } from "../parts/title.js";
import { empty, failed, loading, withCode } from "../parts/widgets.js";
import { Frozen } from "../sources/frozen.js";
import { evaluationReport } from "./evaluation.js";
import { runView } from "./run.js";
import { studyReport } from "./study.js";

export function evaluationsView(context) {
  return [folders, report, attempt][Math.min(context.parts.length - 1, 2)](context);
}

function folders({ source, signal }) {
  const list = h("div", {}, loading());
  const row = (each) => {
    const words = h("div.words", {}, h("bdi.title", {}, each.name), h("p.clamp", {}, each.about), h("p.small.muted.clamp", {}, `${ago(each.updated_at)} · ${each.folder}`));
    const progress = each.planned > 0 && meter("attempts", count(each.made), ` of ${count(each.planned)}`, each.made / each.planned, each.made < each.planned ? "busy" : "good");
    return h("li", { key: each.id }, h("a", { href: address("evaluations", each.id) }, words, h("div.meters", {}, progress)));
  };
  const advice = "Run `banyan eval run` or `banyan learn` in one of your projects. For results elsewhere, start `banyan web --results DIR`.";
  const draw = (found) => render(list, found.length ? h("ul.rows", {}, found.map(row)) : empty("No results were found", withCode(advice)));
  const load = () => source.get(["evaluations"]).then(draw, (error) => render(list, failed(error, load)));
  setTitle("Evaluations");
  load();
  every(10, load, signal);
  return { element: h("div.page.stack.loose", {}, h("h1", {}, "Evaluations"), list) };
}

function report({ source, parts, signal }) {
  const element = h("div", {}, loading());
  let view;
  const show = (data) => {
    view ??= (data.rounds ? studyReport : evaluationReport)({ text: "Evaluations", href: address("evaluations") });
    arrange(element, [view.element]);
    view.show(data);
  };
  source.watch(parts, { signal, onValue: show, onError: (error) => element.replaceChildren(failed(error, () => location.reload())) });
  return { element };
}

function attempt({ source, parts, signal }) {
  const [, evaluation, name] = parts;
  const view = { element: h("div", {}, loading()) };
  const show = (data) => {
    if (signal.aborted) return;
    const back = { text: "the evaluation", href: address("evaluations", evaluation) };
    const run = runView({ source: new Frozen(data), base: parts.slice(0, 3), back, parts: currentParts(), signal });
    view.element.replaceChildren(run.element);
    view.go = run.go;
  };
  source.get(["evaluations", evaluation, "attempts", name]).then(show, (error) => render(view.element, failed(error)));
  return view;
}
