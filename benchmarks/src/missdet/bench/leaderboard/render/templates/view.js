// The view lives in the page's address, so that a link cites one table and Back undoes a change.

let query = location.search;

// The ratio that was asked for if the board has it, else the one with the most rows.
function ratioOf(board, wanted) {
  const count = (ratio) => board.rows.filter((row) => row.results[ratio]).length + (ratio === "20") / 2;
  const ratios = Object.keys(board.splits);
  return ratios.includes(wanted) ? wanted : ratios.sort((a, b) => count(b) - count(a))[0];
}

function readView() {
  const asked = new URLSearchParams(query);
  const board = boards.find((each) => each.title === asked.get("board")) ?? boards[0];
  const known = (id) => (board.rows.some((row) => row.id === id) ? id : "");
  return {
    board: board.title,
    ratio: ratioOf(board, asked.get("ratio")),
    access: Object.hasOwn(groups, asked.get("access")) ? asked.get("access") : "",
    filter: asked.get("filter") ?? "",
    sort: COLUMNS.find((column) => column.id === asked.get("sort"))?.id ?? "AP50",
    rising: asked.has("rising"),
    versus: known(asked.get("versus")),
    curves: asked.has("curve") ? asked.getAll("curve").map(known) : null,
  };
}

function addressOf({ curves, ...others }) {
  const pairs = Object.entries(others).filter(([, value]) => value);
  return `?${new URLSearchParams([...pairs, ...(curves ?? []).map((id) => ["curve", id])])}`;
}

// All the keys of one search are a single step in the history.
function change(changes) {
  const typing = "filter" in changes;
  const write = typing && history.state?.typing ? "replaceState" : "pushState";
  query = addressOf({ ...readView(), ...changes });
  try {
    history[write]({ typing }, "", query);
  } catch {
    // The page has no address of its own, as in a notebook's frame. It works without one.
  }
  render();
}

addEventListener("popstate", () => {
  query = location.search;
  render();
});

