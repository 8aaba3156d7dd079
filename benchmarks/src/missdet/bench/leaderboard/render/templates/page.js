// Drawing the view, and the controls that change it.

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

function passes(row, view) {
  const words = folded(view.filter).split(/\s+/);
  return (!view.access || row.access === view.access) && words.every((word) => folded(row.searched).includes(word));
}

function shownIn(view) {
  const board = boards.find((each) => each.title === view.board);
  const passing = board.rows.filter((row) => passes(row, view));
  return { board, passing, rows: sorted(passing.filter((row) => row.results[view.ratio]), view) };
}

function drawIntroduction(board, view, rows) {
  const split = board.splits[view.ratio];
  const present = board.rows.filter((row) => row.results[view.ratio]).length;
  const images = board.test.images ? `${whole(board.test.images)} ${board.on} images, ` : "";
  byId("ranking-title").textContent = `${board.title}: ${split.name}`;
  byId("about").replaceChildren(board.about, " ", html("span", { class: "faint" },
    `${board.classes.length} classes, ${images}protocol ${board.protocol}. `,
    `Pretraining: ${board.pretraining || "not known"}, unless a row names another.`));
  byId("gone").textContent = view.ratio === MEAN ? "Each ratio has its own." : `Here: ${split.missing_text}.`;
  byId("summary").textContent = `Showing ${rows.length} of ${present} entries.`
    + (view.ratio === MEAN && present < board.rows.length ? ` ${board.rows.length - present} more lack some of these ratios.` : "");
}

function render() {
  const view = readView();
  const { board, passing, rows } = shownIn(view);
  const focused = document.activeElement.id;

  for (const name of ["board", "access", "filter"]) {
    if (byId(name).value !== view[name]) byId(name).value = view[name]; // which would move the caret
  }
  byId("ratios").replaceChildren(...Object.keys(board.splits).map((ratio) => html("label", {},
    html("input", {
      type: "radio", name: "ratio", id: `ratio-${ratio}`, checked: ratio === view.ratio,
      change: () => change({ ratio }),
    }),
    html("span", {}, ratio === MEAN ? "Mean" : `${ratio}%`))));
  drawIntroduction(board, view, rows);
  drawRanking(rows, view, curvesOf(board, view));
  drawCurves(board, passing, curvesOf(board, view));
  drawClasses(board, rows, view);
  if (focused) byId(focused)?.focus({ preventScroll: true }); // its element was replaced
}

// The rows that are shown, in their order. `kind` is "csv" or "tex".
function download(kind) {
  const view = readView();
  const { board, rows } = shownIn(view);
  const [before, after] = board.splits[view.ratio].around[kind];
  const lines = [...before, ...rows.map((row) => row.results[view.ratio][kind]), ...after];
  const href = URL.createObjectURL(new Blob(lines.map((line) => `${line}\n`)));
  const name = `${board.title}-${view.ratio === MEAN ? MEAN : `miss${view.ratio}`}`.replace(/[^\w]+/g, "-");
  html("a", { href, download: `${name}.${kind}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

for (const board of boards) {
  board.rows.forEach((row, index) => Object.assign(row, { index }));
  byId("board").append(html("option", { value: board.title }, board.title));
}
for (const name of ["board", "access", "filter", "versus"]) {
  const reset = name === "board" ? { curves: null, versus: "" } : {};
  byId(name).addEventListener("input", (event) => change({ [name]: event.target.value, ...reset }));
}
for (const kind of ["csv", "tex"]) byId(kind).addEventListener("click", () => download(kind));
for (const steps of document.querySelectorAll("#submit pre")) steps.replaceWith(copyable(steps.textContent));
render();
