// The tables with a column for each class: AP50, or its difference from a chosen row, and box counts.

const FULL_DIFFERENCE = 30; // the points of AP50 that get the strongest colour

function shadedCell(value, full, gone) {
  return html("td", { class: gone && "gone", style: `--share: ${((100 * (value ?? 0)) / full).toFixed(0)}%` },
    value == null ? "–" : whole(Math.round(value)));
}

function differenceCell(value, other) {
  if (value == null || other == null) return html("td", { style: "--share: 0%" }, "–");
  const size = Math.abs(value - other);
  const share = 100 * Math.min(1, size / FULL_DIFFERENCE);
  return html("td", { class: value < other ? "worse" : "better", style: `--share: ${share.toFixed(0)}%` },
    size < 0.5 ? "0" : `${value < other ? "−" : "+"}${Math.round(size)}`);
}

// A line is [title, cells].
function drawGrid(table, board, split, corner, lines) {
  const long = board.classes.some((name) => name.length > 4);
  table.replaceChildren(
    html("thead", {}, html("tr", {}, html("th", { scope: "col" }, corner),
      board.classes.map((name) => html("th", { scope: "col", class: split.missing.includes(name) && "gone" },
        html("span", { class: long && "upright" }, name))))),
    html("tbody", {}, lines.map(([title, cells]) => html("tr", {},
      html("th", { scope: "row" }, html("div", {}, title)), cells))));
}

function drawClasses(board, rows, view) {
  const split = board.splits[view.ratio];
  const aps = (row) => row.results[view.ratio].per_class;
  const scored = (row) => row.results[view.ratio]?.n;
  const shaded = (values, full) => values.map((value, at) => shadedCell(value, full, split.missing.includes(board.classes[at])));

  const choices = board.rows.filter(scored);
  const versus = choices.find((row) => row.id === view.versus);
  byId("versus").replaceChildren(html("option", { value: "" }, "No row: show AP50"),
    ...choices.map((row) => html("option", { value: row.id, selected: row === versus }, row.id)));
  const line = (row) => [breakable(label(row)), versus && row !== versus
    ? aps(row).map((value, at) => differenceCell(value, aps(versus)[at])) : shaded(aps(row), 100)];
  const others = rows.filter((row) => scored(row) && row !== versus);
  byId("heat-title").textContent = `AP50 for each class: ${split.name}`;
  byId("heat-note").textContent = [
    view.ratio === MEAN ? "Classes that are missing at any of these ratios are marked in orange." : "Missing classes are marked in orange.",
    versus && `The first row is ${label(versus)}'s AP50, and the others are in points above or below it, as means over each row's own seeds.`,
  ].filter(Boolean).join(" ");
  drawGrid(byId("heat"), board, split, "Method", (versus ? [versus, ...others] : others).map(line));

  const sets = Object.entries({ ...split.sets, [board.on]: board.test });
  byId("counted").hidden = !board.test.images || view.ratio === MEAN;
  byId("counts-title").textContent = `Boxes for each class: ${split.name}`;
  drawGrid(byId("counts"), board, split, "Set", sets.map(([name, { images, boxes }]) =>
    [[name, html("small", {}, ` ${whole(images)} images`)], shaded(boxes, Math.max(1, ...boxes))]));
}

