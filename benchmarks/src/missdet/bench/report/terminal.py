"""Results on the terminal: methods down, ratios across, and all / kept / missing in each cell."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table

from missdet.evalkit.intervals import standard_deviation

_MEANS = ("AP50", "AP50_kept", "AP50_missing")


def _cell(runs: pl.DataFrame) -> str:
    scored = runs.filter(status="ok")
    lines = []
    if len(scored):
        lines.append(_three(_over_seeds(scored, fmean)))
    if len(runs) > 1 and len(scored):
        spread = _three(_over_seeds(scored, standard_deviation)) if len(scored) > 1 else None
        lines.append(f"±{spread} n={len(scored)}" if spread else "n=1")
    for status, count in (
        runs.filter(pl.col("status") != "ok")["status"].value_counts().sort("status").rows()
    ):
        lines.append(f"{count} {status}" if len(runs) > 1 else status)
    return "\n".join(lines)


def _over_seeds(
    runs: pl.DataFrame, how: Callable[[list[float]], float]
) -> tuple[float | None, ...]:
    """By the leaderboard's functions, so that a figure on the edge rounds the same way."""
    return tuple(None if runs[name].has_nulls() else how(runs[name].to_list()) for name in _MEANS)


def _three(values: tuple[float | None, ...]) -> str:
    return " / ".join("   -" if value is None else f"{value:4.1f}" for value in values)


def _table(results: pl.DataFrame, columns: list[list[int]]) -> Table:
    table = Table("method", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for ratios in columns:  # ratios that remove the same classes are one experiment
        name = " = ".join(f"miss{ratio}" for ratio in ratios)
        table.add_column(f"{name}\nall / kept / missing", justify="right")
    for row, runs in results.group_by("method", "settings", maintain_order=True):
        cells = (_cell(runs.filter(missing=ratios[0])) for ratios in columns)
        table.add_row("\n  ".join(filter(None, map(str, row))), *cells)
    return table


def print_results(
    results: pl.DataFrame,
    console: Console,
    show_classes: bool = False,
    out: Path | None = None,
    data: Path | None = None,
) -> None:
    """One command's results. Ratios that do not fit the terminal go into a further table.

    With their output folder and data, the mean over ratios and a dev sweep's best setting follow.
    """
    title = "{track}, {detector}: AP50 in percent on {on}, protocol {protocol}"
    console.print(title.format(**results.row(0, named=True)))
    same = results.group_by("missing_classes", maintain_order=True)
    columns = same.agg(pl.col("missing").unique().sort())["missing"].to_list()
    unbounded = console.options.update_width(10_000)
    while columns:
        count = len(columns)
        while count > 1:
            width = console.measure(_table(results, columns[:count]), options=unbounded).maximum
            if width <= console.width:
                break
            count -= 1
        console.print("", _table(results, columns[:count]), sep="\n")
        columns = columns[count:]
    if out and (results["missing_classes"].n_unique() > 1 or results["on"][0] == "dev"):
        from missdet.bench.report.summary import bench_summary  # its statistics load scipy

        for text in bench_summary(results, out, data):
            console.print(f"\n{text}", soft_wrap=True)
    if show_classes:
        console.print()
        for ratio, names in results["missing", "missing_classes"].unique().sort("missing").rows():
            console.print(f"Missing at miss{ratio}: {names.replace(';', ', ') or 'none'}.")
    unscored = {name for names in results["unscored_classes"] for name in names.split(";") if name}
    if unscored:
        names, on = ", ".join(sorted(unscored)), results["on"][0]
        console.print(f"\nMissing but in no mean, with no box in {on}: {names}.")
