"""Means over ratios and differences as text, for `bench`, `report` and `compare`."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from missdet.bench.leaderboard.commands import matrix_text
from missdet.bench.leaderboard.intervals import SeedMean
from missdet.bench.leaderboard.series import Series
from missdet.bench.report.best_setting import best_settings
from missdet.bench.report.comparison import Comparison
from missdet.bench.report.means import GROUPS, Means, differences, figure_text, row_means
from missdet.bench.report.measuring import Measurer
from missdet.bench.report.rows import MEAN, ResultTable
from missdet.bench.runs.results import readable_records
from missdet.evalkit.tables import format_table

_ONE_SEED = "One seed says nothing of the spread over seeds"


def bench_summary(results: pl.DataFrame, out: Path, data: Path | None) -> list[str]:
    """Of one command's rows of results.csv, and of no other cell in its folder."""
    measurer, cells = Measurer(out, data), defaultdict(list)
    key = "experiment", "track", "detector", "on", "method", "settings", "missing", "seed", "status"
    wanted, order = set(results[key].rows()), results["method", "settings"].rows()
    for cell in readable_records(measurer.out, warn=False):
        if tuple(getattr(cell, name) for name in key) in wanted:
            cells[cell.method, cell.settings].append(cell)
    rows = [Series(measurer.out, cells[name]) for name in dict.fromkeys(order) if name in cells]
    if not rows:
        return []
    splits = results["missing", "missing_classes"].unique().sort("missing").rows()
    # A ratio that has only pending cells is still one that every mean needs.
    known = {cell.missing: cell.missing_classes for row in rows for cell in row.cells}
    ratios = {ratio: known.get(ratio, tuple(names.split(";"))) for ratio, names in splits}
    table = ResultTable(rows, ratios, measurer)
    with _without_repeating_the_datas_warnings():
        texts = [_means_text(table.mean)] if len(table.mean.splits) > 1 else []
        return texts if "pending" in results["status"] else texts + best_settings(table)


@contextmanager
def _without_repeating_the_datas_warnings() -> Iterator[None]:
    """`bench` has given them, and draws that are not cached need the data once more."""
    logger = logging.getLogger("missdet.bench.data")
    before = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(before)


def report_summary(table: ResultTable, baseline: Series | None) -> list[str]:
    texts = [f"{_heading(table)}\n{_means_text(table.mean)}"]
    if baseline and (others := [row for row in table.rows if row is not baseline]):
        found = [differences(table.mean, baseline, row) for row in others]
        text = f"Minus {table.label(baseline)}, paired by seed:\n\n"
        text += _rows_text(table.mean, others, found, signed=True)
        if any(len(each.seeds) == 1 for each in found):
            text += f"\n{_ONE_SEED}, so its difference has no interval."
        texts.append(text)
    return texts + best_settings(table)


def _heading(table: ResultTable) -> str:
    common = " ".join(table.common_settings)
    return f"{table.title}, with {common}" if common else table.title


def _means_text(table: ResultTable) -> str:
    found = [row_means(table, row) for row in table.rows]
    over = "Mean over" if len(table.splits) > 1 else "At"
    text = f"{over} {table.ratios_text}: AP50 in percent, with its 95% interval\n\n"
    text += _rows_text(table, table.rows, found)
    if any(len(each.seeds) == 1 for each in found):
        text += "\nWith n=1, an interval covers the choice of images, and not that of the seed."
    return text


def _rows_text(
    table: ResultTable, rows: list[Series], found: list[Means], signed: bool = False
) -> str:
    return _text(
        [
            {"method": table.label(row)}
            | {name: figure_text(figure, signed) for name, figure in means.figures.items()}
            | {"n": ", ".join(filter(None, [str(len(means.seeds)), table.gaps(row)]))}
            for row, means in zip(rows, found, strict=True)
        ]
    )


def comparison_text(comparison: Comparison) -> str:
    """The three means at each ratio, then each class over all ratios."""
    results, table = comparison.results, comparison.table
    names = {f"miss{ratio}": name for ratio, name in results.splits.items()}
    several = len(results.mean.splits) > 1
    means = []
    for ratio, name in (names | ({MEAN: MEAN} if several else {})).items():
        rows = table.filter(pl.col("classes").is_in(GROUPS), ratio=ratio).to_dicts()
        changes = {row["classes"]: _change(row) for row in rows}
        means.append({"ratio": name} | changes | {"n": rows[0]["n"]})
    classes = [
        {"class": row["class"], "missing at": _missing_at(results, row["class"])}
        | {side: row[side] for side in ("baseline", "candidate")}
        | {"difference": _change(row)}
        for row in table.filter(ratio=MEAN, classes="one").to_dicts()
    ]
    notes = comparison.notes
    if 1 in table["n"]:
        notes.append(f"{_ONE_SEED}, so n=1 has no interval. Run both with --seeds 0..2.")
    blocks = [
        f"{results.label(comparison.candidate)} minus {results.label(comparison.baseline)}\n"
        f"{_heading(results)}\nPoints of AP50, paired by seed, with the 95% interval",
        _text(means),
        f"Each class, {'as the mean over' if several else 'at'} {results.mean.ratios_text}:",
        _text(classes),
        "\n".join(notes),
    ]
    return "\n\n".join(filter(None, blocks))


def _change(row: dict[str, float]) -> str:
    if row["difference"] is None:
        return "-"
    return figure_text(SeedMean(row["difference"], None, row["low"], row["high"]), signed=True)


def _missing_at(table: ResultTable, name: str) -> str:
    return matrix_text([ratio for ratio in table.mean.splits if name in table.ratios[ratio]])


def _text(rows: list[dict[str, object]]) -> str:
    return format_table(pl.DataFrame(rows), "text").rstrip()
