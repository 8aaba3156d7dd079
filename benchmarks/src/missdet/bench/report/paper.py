"""What `report` writes for a paper: each table as LaTeX, and its figures as CSV."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from missdet.adapters.declaration import ACCESS
from missdet.bench.files.own_files import OwnFiles
from missdet.bench.leaderboard.render.boards import arrange
from missdet.bench.leaderboard.series import Series
from missdet.bench.report.comparison import Comparison
from missdet.bench.report.latex import PaperTable, latex_table
from missdet.bench.report.means import row_means
from missdet.bench.report.measuring import Measurer
from missdet.bench.report.page import entries_of
from missdet.bench.report.rows import ResultTable, narrowed, no_such_row, read_tables, row_name
from missdet.evalkit.tables import format_table
from missdet.splits.errors import InputError

log = logging.getLogger(__name__)


def paper_tables(
    measurer: Measurer,
    methods: Sequence[str] = (),
    baseline: str | None = None,
    matrix: str | None = None,
    **wanted: str | None,
) -> list[PaperTable]:
    """A table for each experiment that is `wanted`, with the rows of `methods` and the baseline.

    Rows that later runs have put out of date are left out.
    """
    tables = []
    for table in narrowed(read_tables(measurer), matrix, **wanted):
        for row in (row for row in table.rows if row.first.overtaken):
            log.warning("Only the page shows an old %s: %s.", row_name(row), row.first.overtaken)
        if rows := [row for row in table.rows if not row.first.overtaken]:
            tables.append(replace(table, rows=rows))
    papers = []
    for table, base in zip(tables, _baselines(tables, baseline), strict=True):
        named = [
            row for name in dict.fromkeys(methods) for row in table.rows if row.first.method == name
        ]
        if not (rows := named if methods else table.rows):
            continue
        rows = [base, *rows] if base and base not in rows else rows
        rows = sorted(rows, key=lambda row: ACCESS.index(row.first.access))
        ratios = [ratio for ratio in table.ratios if any(table.cells(row, ratio) for row in rows)]
        if not ratios:
            continue
        entries = entries_of(rows, measurer)
        [board] = arrange(entries)
        # Unless the ratios are named, the mean is over those of the page's mean.
        shown = replace(
            table.at(ratios), rows=rows, mean_ratios=() if matrix else board.mean_ratios
        )
        other = {
            row_name(row): entry.pretraining
            for row, entry in zip(rows, entries, strict=True)
            if entry.pretraining not in ("", board.pretraining)
        }
        papers.append(PaperTable(shown, base, other))
    return papers


def _baselines(tables: list[ResultTable], name: str | None) -> list[Series | None]:
    """Each table's row of that name. It need not be in all: on dev, it may have been swept."""
    found = [[] if name is None else table.named(name) for table in tables]
    if name is not None and not any(len(rows) == 1 for rows in found):
        for table, rows in zip(tables, found, strict=True):
            if rows:
                table.row(name)  # which refuses, and lists them
        raise InputError(f"--baseline: {no_such_row(name, tables)}")
    return [rows[0] if len(rows) == 1 else None for rows in found]


def write_paper_files(papers: Sequence[PaperTable], folder: Path) -> dict[str, Path]:
    """The files, by what each holds."""
    made = [file for paper in papers for file in _files(paper)]
    contents = {name: text.encode(errors="replace") for name, text, _ in made}
    with OwnFiles(folder, lambda file: file.read_bytes() == contents.get(file.name)) as files:
        files.require(contents)
        for name, content in contents.items():
            with files.writing(name) as partial:
                partial.write_bytes(content)
    return {caption: folder / name for name, _, caption in made}


def _files(paper: PaperTable) -> Iterator[tuple[str, str, str]]:
    table, baseline = paper.results, paper.baseline
    yield f"{table.stem}.tex", latex_table(paper), f"{table.title}: the table for a paper."
    yield (
        f"{table.stem}-means.csv",
        format_table(means_table(table), "csv", decimals=4),
        f"{table.title}: each row's AP50 at each ratio, and its mean over them.",
    )
    if baseline and (others := [row for row in table.rows if row is not baseline]):
        each = [
            pl.DataFrame([_key(row) | {"minus": row_name(baseline)}]).join(
                Comparison(table, baseline, row).table, how="cross", maintain_order="right"
            )
            for row in others
        ]
        yield (
            f"{table.stem}-differences.csv",
            format_table(pl.concat(each), "csv", decimals=4),
            f"{table.title}: each row minus {row_name(baseline)}, also for each class.",
        )


def means_table(table: ResultTable) -> pl.DataFrame:
    """A line for each row, ratio and group of classes, with the columns of `Comparison.table`."""
    lines = []
    for row in table.rows:
        for ratio, part in table.parts.items():
            means = row_means(part, row)
            lines += [
                _key(row)
                | {
                    "ratio": ratio,
                    "classes": name,
                    "n": len(means.seeds),
                    "AP50": found and found.mean,
                }
                | {key: found and getattr(found, key) for key in ("low", "high", "spread")}
                | {"gaps": part.gaps(row)}
                for name, found in means.figures.items()
            ]
    return pl.DataFrame(lines, infer_schema_length=None)


def _key(row: Series) -> dict[str, object]:
    return {
        "method": row.first.method,
        "settings": row.first.settings,
        "out_of_date": row.out_of_date,
    }
