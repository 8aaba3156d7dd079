// The curves. Each has a slot, which gives its colour and marker for as long as it is ticked.

const PANELS = { AP50_missing: "Missing classes", AP50_kept: "Kept classes", AP50: "All classes" };
const DASHES = { source: "2 4", unlabelled: "7 4", labelled: "none", oracle: "2 4" };
const PALETTE = 8;
const MARKERS = ["m-3 0a3 3 0 1 0 6 0a3 3 0 1 0 -6 0", "m-3 -3h6v6h-6z", "m0 -4.5l4 7.5h-8z", "m0 -4.5l4.5 4.5l-4.5 4.5l-4.5 -4.5z"];

// After the palette come rounds of twelve hues, in two other tones by turns.
function colour(slot) {
  if (slot < PALETTE) return `var(--line${slot})`;
  const round = Math.floor((slot - PALETTE) / 12);
  return `oklch(var(--tone${round % 2}) ${(150 * slot + 11 * round) % 360})`;
}

const marker = (slot, x, y, ...children) =>
  svg("path", { d: `M${x} ${y}${MARKERS[Math.floor(slot / PALETTE) % MARKERS.length]}`, "stroke-dasharray": "none" }, children);

// `curves` has the id of the row in each slot, or "" for a free one.
const curvesOf = (board, view) => view.curves ?? board.rows.filter((row) => row.plotted).map((row) => row.id);

function toggled(curves, id) {
  if (curves.includes(id)) return curves.map((each) => (each === id ? "" : each));
  return curves.includes("") ? curves.with(curves.indexOf(""), id) : [...curves, id];
}

function drawCurves(board, shown, curves) {
  const rows = shown.filter((row) => curves.includes(row.id));
  const slot = (row) => curves.indexOf(row.id);
  const ratios = Object.keys(board.splits).filter((key) => key !== MEAN).map(Number);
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
  const pen = (row) => ({ style: `color: ${colour(slot(row))}`, class: "line", "stroke-dasharray": DASHES[row.access] });

  byId("panels").replaceChildren(...Object.entries(PANELS).map(([score, title]) =>
    html("figure", {}, html("figcaption", {}, title),
      svg("svg", { viewBox: "0 0 360 256", role: "img", "aria-label": `AP50 over the ratio: ${title}` },
        ticks.map((tick) => [
          svg("path", { d: `M30 ${y(tick)}H354`, class: "rule" }),
          svg("text", { x: 24, y: y(tick) + 4, "text-anchor": "end" }, String(tick)),
        ]),
        ratios.map((ratio) => svg("text", { x: x(ratio), y: 250, "text-anchor": "middle" }, `miss${ratio}`)),
        rows.map((row) => svg("g", pen(row),
          svg("polyline", { points: points(row, score).map(([ratio, mean]) => `${x(ratio)},${y(mean)}`).join(" ") }),
          points(row, score).map(([ratio, mean]) => marker(slot(row), x(ratio), y(mean),
            svg("title", {}, `${label(row)}, miss${ratio}: ${mean.toFixed(1)}`)))))))));
  byId("legend").replaceChildren(...rows.map((row) => html("li", {},
    svg("svg", { width: 32, height: 10, "aria-hidden": "true" },
      svg("g", pen(row), svg("polyline", { points: "0,5 32,5" }), marker(slot(row), 16, 5))),
    html("span", {}, label(row)), html("small", {}, sees[row.access]))));
}

