// The view, which the page's address keeps so that a link cites one table.

const view = { board: 0, ratio: null, access: "", filter: "", sort: "AP50", rising: false };

// The ratio that was asked for if the board has it, else the one with the most rows.
function ratioOf(board, wanted) {
  const count = (ratio) => board.rows.filter((row) => row.results[ratio]).length + (ratio === "20") / 2;
  const ratios = Object.keys(board.splits);
  return ratios.includes(wanted) ? wanted : ratios.sort((a, b) => count(b) - count(a))[0];
}

function passes(row) {
  const text = [label(row), ...row.facts.filter(([name]) => name === "Authors").map((fact) => fact[1])].join(" ");
  const words = view.filter.toLowerCase().split(/\s+/);
  return (!view.access || row.access === view.access) && words.every((word) => text.toLowerCase().includes(word));
}

function render() {
  const board = boards[view.board];
  const focused = document.activeElement.id;
  view.ratio = ratioOf(board, view.ratio);
  const split = board.splits[view.ratio];
  const present = board.rows.filter((row) => row.results[view.ratio]);
  const rows = sorted(present.filter(passes), view);

  byId("ratios").replaceChildren(...Object.keys(board.splits).map((ratio) => html("label", {},
    html("input", {
      type: "radio", name: "ratio", id: `ratio-${ratio}`, checked: ratio === view.ratio,
      change: () => change({ ratio }),
    }),
    html("span", {}, `${ratio}%`))));
  byId("ranking-title").textContent = `${board.title}: ${split.name}`;
  byId("summary").textContent = [
    `Missing: ${split.missing_text}.`,
    board.test.images ? `${whole(board.test.images)} ${board.on} images, protocol` : "Protocol",
    `${board.protocol}.`,
    `Pretraining: ${board.pretraining || "not known"}, unless a row names another.`,
    `Showing ${rows.length} of ${present.length} entries.`,
  ].join(" ");
  drawRanking(rows, view);
  drawCurves(board, board.rows.filter((row) => row.plotted && passes(row)));
  drawClasses(board, rows, view.ratio);
  if (focused) byId(focused)?.focus({ preventScroll: true }); // its element was replaced
}

function change(changes) {
  Object.assign(view, changes);
  render();
  const { board, ratio, access, filter, sort, rising } = view;
  const pairs = Object.entries({ board: boards[board].title, ratio, access, filter, sort, rising });
  history.replaceState(null, "", `?${new URLSearchParams(pairs.filter((pair) => pair[1]))}`);
}

const asked = new URLSearchParams(location.search);
view.board = Math.max(0, boards.findIndex((board) => board.title === asked.get("board")));
view.ratio = asked.get("ratio");
view.filter = asked.get("filter") ?? "";
view.rising = asked.has("rising");
if (Object.hasOwn(groups, asked.get("access"))) view.access = asked.get("access");
if (COLUMNS.some((column) => column.id === asked.get("sort"))) view.sort = asked.get("sort");

boards.forEach((board, at) => {
  board.rows.forEach((row, index) => Object.assign(row, { index }));
  byId("board").append(html("option", { value: at }, board.title));
});
for (const name of ["board", "access", "filter"]) {
  byId(name).value = view[name];
  byId(name).addEventListener("input", (event) => change({ [name]: event.target.value }));
}
render();
