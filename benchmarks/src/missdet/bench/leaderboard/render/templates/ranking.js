// The ranking. An estimate is [mean, spread, low, high].

function scoreColumn(title, score) {
  return {
    id: score,
    title,
    key: (row, result) => result.scores[score]?.[0],
    cell(row, result, { best }) {
      if (!result.scores[score]) return html("td", { class: "faint" }, "–");
      const [mean, spread, ...ends] = result.scores[score];
      return html("td", {},
        html(best === mean ? "strong" : "span", {}, mean.toFixed(1)),
        spread != null && html("small", {}, ` ±${spread.toFixed(1)}`),
        ends[0] != null && html("small", { class: "below" }, `[${ends.map((end) => end.toFixed(1)).join(", ")}]`));
    },
  };
}

function gainColumn(title, score) {
  return {
    id: `gain-${score}`,
    title,
    key: (row, result) => result.gains[score]?.[0],
    cell(row, result) {
      if (!result.gains[score]) return html("td", { class: "faint" }, "–");
      const [mean, , low, high] = result.gains[score];
      const clear = low != null && (low > 0 || high < 0);
      const fewer = result.gain_n === 1 || result.gain_n !== result.n;
      return html("td", {},
        html("span", { class: clear && (mean > 0 ? "up" : "down") }, signed(mean), !result.paired && "†"),
        low != null && html("small", { class: "below" }, `[${signed(low)}, ${signed(high)}]`),
        fewer && html("small", { class: "below" }, `n = ${result.gain_n}`));
    },
  };
}

const COLUMNS = [
  { id: "name", title: "Method", rising: true, key: (row) => label(row).toLowerCase(), cell: nameCell },
  scoreColumn("AP50", "AP50"),
  scoreColumn("Kept", "AP50_kept"),
  scoreColumn("Missing", "AP50_missing"),
  scoreColumn("AP75", "AP75"),
  gainColumn("Gain, all", "AP50"),
  gainColumn("Gain, missing", "AP50_missing"),
  {
    id: "base", title: "Base", rising: true,
    key: (row) => row.base,
    cell: (row) => html("td", { class: "faint words" }, row.base ?? "–"),
  },
  {
    id: "n", title: "n",
    key: (row, result) => result.n,
    cell: (row, result) => html("td", {}, String(result.n),
      result.trouble && html("small", { class: "below down" }, result.trouble)),
  },
  {
    id: "cost", title: "Cost", rising: true,
    key: (row, result) => result.seconds,
    cell: (row, result) => html("td", {}, result.seconds == null ? "–" : duration(result.seconds),
      result.seconds != null && row.shared && html("small", { class: "below" }, "shared")),
  },
];

function nameCell(row, result, { curves }) {
  const slot = curves.indexOf(row.id);
  const { name, summary } = row.methods.at(-1);
  const click = () => { row.open = !row.open; render(); };
  return html("th", { scope: "row" }, html("div", { class: "method" },
    html("input", {
      type: "checkbox", id: `plot-${row.index}`, checked: slot >= 0, "aria-label": `Plot ${label(row)}`,
      style: slot >= 0 && `accent-color: ${colour(slot)}`,
      change: () => change({ curves: toggled(curves, row.id) }),
    }),
    html("div", {},
      html("button", { id: `open-${row.index}`, "aria-expanded": String(!!row.open), click }, breakable(row.name)),
      row.elsewhere && html("small", { class: "tag" }, "trained elsewhere"),
      summary && html("small", { class: "below explained" }, name.startsWith("+") && `${name}: `, summary),
      row.changes && html("small", { class: "below" }, row.changes),
      row.pretraining && html("small", { class: "below" }, `pretraining: ${row.pretraining}`))));
}

function detailsRow(row, result) {
  const fact = (name, value) => [html("dt", {}, name), html("dd", {}, value)];
  const linked = ([text, href]) => (href ? html("a", { href, rel: "noopener nofollow" }, text) : text);
  const settings = Object.entries(row.settings).map(([name, value]) => `${name}: ${value}`);
  const earlier = row.methods.slice(0, -1).map(({ name, summary, paper }) =>
    html("span", { class: "below" }, `${name}: ${summary}`, paper && ` (${paper})`));
  return html("tr", { class: "details" }, html("td", { colspan: COLUMNS.length }, html("dl", {},
    result.command && fact("Command", copyable(result.command)),
    earlier.length && fact("Follows", earlier),
    row.facts.map(([name, parts]) => fact(name, parts.map(linked))),
    settings.length && fact("Settings", settings.map((line) => html("code", { class: "below" }, line))))));
}

// By access first, so that no order ranks a method against one that saw more. Blanks go last.
function sorted(rows, view) {
  const { key } = COLUMNS.find((column) => column.id === view.sort);
  const group = (row) => Object.keys(groups).indexOf(row.access);
  return [...rows].sort((one, other) => {
    const [a, b] = [one, other].map((row) => key(row, row.results[view.ratio]));
    const order = a == null || b == null ? (a == null) - (b == null) : ((a > b) - (a < b)) * (view.rising ? 1 : -1);
    return group(one) - group(other) || order;
  });
}

function drawRanking(rows, view, curves) {
  const heads = COLUMNS.map((column) => {
    const active = column.id === view.sort;
    const click = () => change({ sort: column.id, rising: active ? !view.rising : !!column.rising });
    return html("th", { scope: "col", "aria-sort": active && (view.rising ? "ascending" : "descending") },
      html("button", { id: `sort-${column.id}`, click }, column.title));
  });
  const bodies = Object.entries(groups).flatMap(([access, title]) => {
    const own = rows.filter((row) => row.access === access);
    if (!own.length) return [];
    const best = COLUMNS.map(({ key }) =>
      own.length > 1 && Math.max(...own.map((row) => key(row, row.results[view.ratio]) ?? -1)));
    return html("tbody", {},
      html("tr", { class: "group" }, html("th", { scope: "rowgroup", colspan: COLUMNS.length }, title)),
      own.map((row) => [
        html("tr", { class: "entry" }, COLUMNS.map(({ cell }, at) => cell(row, row.results[view.ratio], { best: best[at], curves }))),
        row.open && detailsRow(row, row.results[view.ratio]),
      ]));
  });
  byId("ranking").replaceChildren(html("thead", {}, html("tr", {}, heads)), ...bodies);
}

