// Step charts, which redraw at their element's width.

function ticks(low, high, wanted, units = []) {
  const unit = units.find((each) => high >= each * 2) ?? 1;
  const rough = (high - low) / unit / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = unit * power * [1, 2, 5, 10].find((each) => each * power >= rough * 0.999);
  const found = [];
  for (let index = Math.ceil(low / step); index * step <= high + step / 1e6; index++) found.push(index * step + 0);
  return found;
}

/**
 * Each of `series` has a name and points [x, y, low, high]; the last two are optional and draw a band.
 * `marks` are x values to flag. A value holds until the next point, and the last until `end`.
 */
function chart({ label, series, x, y, end = 0, top = 0, marks = [], height = 190 }) {
  const points = series.flatMap((each) => each.points);
  if (!points.length) return h("p.muted", {}, "Nothing to draw.");
  const values = points.flatMap((point) => point.slice(1)).filter((value) => value != null);
  const right = points.reduce((most, point) => Math.max(most, point[0]), end) * 1.04 || 1;
  const bottom = Math.min(0, ...values);
  const ceiling = top || Math.max(0, ...values) * 1.08 || 1;
  const readout = h("div.readout");
  const frame = h("div.plot", { style: { height: `${height}px` } });

  function draw(width) {
    const across = (value) => 52 + (value / right) * (width - 66);
    const up = (value) => height - 22 - ((value - bottom) / (ceiling - bottom)) * (height - 32);
    const corners = (each, column) =>
      each.points.flatMap((point, index) => {
        const level = up(point[column] ?? point[1]).toFixed(1);
        return [point[0], each.points[index + 1]?.[0] ?? right].map((at) => `${across(at).toFixed(1)},${level}`);
      });
    const cursor = svg("line.cursor", { y1: 6, y2: height - 22, visibility: "hidden" });
    const vertical = (line, at) => fill(line, [], { x1: across(at), x2: across(at) }, []);
    const point = (event) => {
      const share = (event.clientX - frame.getBoundingClientRect().left - 52) / (width - 66);
      const at = Math.min(Math.max(share, 0), 1) * right;
      const found = series.map((each) => [each.name, each.points.findLast((point) => point[0] <= at)]);
      const said = found.filter(([, point]) => point).map(([name, point]) => `${name} ${y.exact(point[1])}`);
      vertical(cursor, at).setAttribute("visibility", "visible");
      readout.textContent = [`at ${x.exact(at)}`, ...said].join(" · ");
    };
    const leave = () => {
      cursor.setAttribute("visibility", "hidden");
      readout.textContent = "";
    };
    return svg(
      "svg",
      { width, height, role: "img", "aria-label": label, onpointermove: point, onpointerleave: leave },
      ticks(bottom, ceiling, 5).map((value) => [
        svg("line.grid", { x1: 52, x2: width - 14, y1: up(value), y2: up(value) }),
        svg("text", { x: 44, y: up(value) + 4, "text-anchor": "end" }, y.tick(value)),
      ]),
      ticks(0, right, Math.max(width / 90, 2), x.units).map((value) =>
        svg("text", { x: across(value), y: height - 5, "text-anchor": "middle" }, x.tick(value)),
      ),
      series.map((each) =>
        svg("polygon.band", { points: [...corners(each, 2), ...corners(each, 3).reverse()].join(" "), style: { fill: each.colour } }),
      ),
      marks.map((at) => vertical(svg("line.mark", { y1: 6, y2: height - 22 }), at)),
      series.map((each) => svg("polyline", { points: corners(each, 1).join(" "), style: { stroke: each.colour } })),
      cursor,
    );
  }

  new ResizeObserver(() => frame.clientWidth && frame.replaceChildren(draw(frame.clientWidth))).observe(frame);
  const keys = series.map((each) => [each.name, each.colour]);
  return h("figure", {}, legend(marks.length ? [...keys, ["compaction", "var(--warn)"]] : keys), frame, readout);
}
