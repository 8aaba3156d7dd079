// The curves, the heat map and the class counts.

const PANELS = { AP50_missing: "Missing classes", AP50_kept: "Kept classes", AP50: "All classes" };
const DASHES = { source: "2 4", unlabelled: "7 4", labelled: "none", oracle: "2 4" };
const COLOURS = 8;

function drawCurves(board, rows) {
  const ratios = Object.keys(board.splits).map(Number);
  const points = (row, score) => ratios.flatMap((ratio) => {
    const found = row.results[ratio]?.scores[score];
    return found ? [[ratio, found[0]]] : [];
  });
  const values = rows.flatMap((row) => Object.keys(PANELS).flatMap((score) => points(row, score).map((point) => point[1])));
  const [least, most] = values.length ? [Math.min(...values, 99), Math.max(...values)] : [0, 100];
  const step = most - least > 60 ? 20 : most - least > 20 ? 10 : 5;
  const low = step * Math.floor(least / step);
  const high = Math.max(step * Math.ceil(most / step), low + step);
  const ticks = Array.from({ length: (high - low) / step + 1 }, (_, at) => low + at * step);
  const span = ratios.at(-1) - ratios[0];
  const x = (ratio) => 52 + 280 * (span ? (ratio - ratios[0]) / span : 0.5);
  const y = (value) => 10 + (220 * (high - value)) / (high - low);
  const pen = (row, at) => ({ style: `color: var(--line${at % COLOURS})`, class: "line", "stroke-dasharray": DASHES[row.access] });

  byId("panels").replaceChildren(...Object.entries(PANELS).map(([score, title]) =>
    html("figure", {}, html("figcaption", {}, title),
      svg("svg", { viewBox: "0 0 360 256", role: "img", "aria-label": `AP50 over the ratio: ${title}` },
        ticks.map((tick) => [
          svg("path", { d: `M30 ${y(tick)}H354`, class: "rule" }),
          svg("text", { x: 24, y: y(tick) + 4, "text-anchor": "end" }, String(tick)),
        ]),
        ratios.map((ratio) => svg("text", { x: x(ratio), y: 250, "text-anchor": "middle" }, `miss${ratio}`)),
        rows.map((row, at) => svg("g", pen(row, at),
          svg("polyline", { points: points(row, score).map(([ratio, mean]) => `${x(ratio)},${y(mean)}`).join(" ") }),
          points(row, score).map(([ratio, mean]) => svg("circle", { cx: x(ratio), cy: y(mean), r: 3 },
            svg("title", {}, `${label(row)}, miss${ratio}: ${mean.toFixed(1)}`)))))))));
  byId("legend").replaceChildren(...rows.map((row, at) => html("li", {},
    svg("svg", { width: 28, height: 10, "aria-hidden": "true" }, svg("g", pen(row, at), svg("polyline", { points: "0,5 28,5" }))),
    label(row), html("small", {}, sees[row.access]))));
}

// A table with a column for each class. A line is [title, values, the value of full colour].
function drawGrid(table, board, split, corner, lines) {
  const marks = board.classes.map((name) => split.missing.includes(name));
  const long = board.classes.some((name) => name.length > 4);
  const cell = (value, full, at) => {
    const share = (value ?? 0) / full;
    return html("td", { class: marks[at] && "gone", style: `--share: ${(100 * share).toFixed(0)}%` },
      value == null ? "–" : whole(Math.round(value)));
  };
  table.replaceChildren(
    html("thead", {}, html("tr", {}, html("th", { scope: "col" }, corner),
      board.classes.map((name, at) => html("th", { scope: "col", class: marks[at] && "gone" },
        html("span", { class: long && "upright" }, name))))),
    html("tbody", {}, lines.map(([title, values, full]) => html("tr", {},
      html("th", { scope: "row" }, title), values.map((value, at) => cell(value, full, at))))));
}

function drawClasses(board, rows, ratio) {
  const split = board.splits[ratio];
  const scored = rows.filter((row) => row.results[ratio].n);
  byId("heat-title").textContent = `AP50 for each class at ${split.name}`;
  drawGrid(byId("heat"), board, split, "Method", scored.map((row) => [label(row), row.results[ratio].per_class, 100]));

  const sets = Object.entries({ ...split.sets, [board.on]: board.test });
  byId("counted").hidden = !board.test.images;
  byId("counts-title").textContent = `Boxes for each class at ${split.name}`;
  drawGrid(byId("counts"), board, split, "Set", sets.map(([name, { images, boxes }]) =>
    [[name, html("small", {}, ` ${whole(images)} images`)], boxes, Math.max(1, ...boxes)]));
}

