// The ranking. An estimate is [mean, spread, low, high].

function scoreColumn(title, score) {
  return {
    id: score,
    title,
    key: (row, result) => result.scores[score]?.[0],
    cell(row, result, best) {
      if (!result.scores[score]) return html("td", { class: "faint" }, "–");
      const [mean, spread, ...ends] = result.scores[score];
      const interval = ends[0] != null && `95% interval: ${ends.map((end) => end.toFixed(1)).join(" to ")}`;
      return html("td", { title: interval },
        html(best === mean ? "strong" : "span", {}, mean.toFixed(1)),
        spread != null && html("small", {}, ` ±${spread.toFixed(1)}`));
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
    id: "base", title: "Over", rising: true,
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
    cell: (row, result) => html("td", {}, result.seconds == null ? "–" : duration(result.seconds)),
  },
];

function nameCell(row) {
  const toggle = (key) => () => { row[key] = !row[key]; render(); };
  return html("th", { scope: "row" }, html("div", { class: "method" },
    html("input", {
      type: "checkbox", id: `plot-${row.index}`, checked: row.plotted, change: toggle("plotted"),
      "aria-label": `Plot ${label(row)}`,
    }),
    html("div", {},
      html("button", { id: `open-${row.index}`, "aria-expanded": String(!!row.open), click: toggle("open") },
        row.name.split(/(?=\+)/).map((part) => [html("wbr", {}), part])),
      row.elsewhere && html("small", { class: "tag" }, "trained elsewhere"),
      row.changes && html("small", { class: "below" }, row.changes),
      row.pretraining && html("small", { class: "below" }, `pretraining: ${row.pretraining}`))));
}

function detailsRow(row) {
  const fact = (name, value) => [html("dt", {}, name), html("dd", {}, value)];
  const settings = Object.entries(row.settings).map(([name, value]) => `${name}: ${value}`);
  return html("tr", { class: "details" }, html("td", { colspan: COLUMNS.length }, html("dl", {},
    row.command && fact("Command", html("code", { class: "command" }, row.command)),
    row.facts.map(([name, text, link]) =>
      fact(name, link ? html("a", { href: text, rel: "noopener nofollow" }, text) : text)),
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

function drawRanking(rows, view) {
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
      html("tr", { class: "group" }, html("th", { scope: "rowgroup", colspan: COLUMNS.length }, html("span", {}, title))),
      own.map((row) => [
        html("tr", { class: "entry" }, COLUMNS.map(({ cell }, at) => cell(row, row.results[view.ratio], best[at]))),
        row.open && detailsRow(row),
      ]));
  });
  byId("ranking").replaceChildren(html("thead", {}, html("tr", {}, heads)), ...bodies);
}

