"""`missdet compare`: two rows of one experiment, seed by seed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from missdet.bench.config import Table
from missdet.bench.leaderboard.series import Series
from missdet.bench.report.means import GROUPS, Classes, differences, row_means
from missdet.bench.report.measuring import Measurer
from missdet.bench.report.rows import ResultTable, narrowed, no_such_row, read_tables, row_name
from missdet.splits.errors import InputError, some

_COLUMNS = pl.Schema(
    dict.fromkeys(("ratio", "classes", "class"), pl.String())
    | {"n": pl.Int64()}
    | dict.fromkeys(("baseline", "candidate", "difference", "low", "high", "spread"), pl.Float64())
)


@dataclass(frozen=True)
class Comparison:
    """`candidate` minus `baseline`, at the ratios of `results`."""

    results: ResultTable
    baseline: Series
    candidate: Series

    @cached_property
    def table(self) -> pl.DataFrame:
        """AP50 in percent over the `n` seeds that both rows have, and its `difference`.

        `ratio` is such as `miss20`, or `mean`. `classes` is `all`, `kept`, `missing`, or `one`,
        whose name is in `class`. The 95% interval goes from `low` to `high`, and `spread` is the
        standard deviation of the seeds' differences.
        """
        each = {name: _only(name) for name in self.classes}
        rows: list[tuple[object, ...]] = []
        for ratio, part in self.results.parts.items():
            rows += [(ratio, name, None, *rest) for name, *rest in self._figures(part, GROUPS)]
            rows += [(ratio, "one", *figures) for figures in self._figures(part, each)]
        return pl.DataFrame(rows, _COLUMNS, orient="row")

    @property
    def classes(self) -> list[str]:
        """Those that have a box to find."""
        cells = (cell for row in (self.baseline, self.candidate) for cell in row.cells)
        return list(next((cell.per_class for cell in cells if cell.per_class), ()))

    @property
    def notes(self) -> list[str]:
        """Each run that is in no pair, and each row that is out of date, with the reason."""
        notes, rows = [], (self.baseline, self.candidate)
        for row in rows:
            if row.out_of_date:
                notes.append(f"{row_name(row)} is out of date: {row.out_of_date}.")
            for ratio in self.results.splits:
                own = self.results.cells(row, ratio)
                seeds = sorted({seed for each in rows for seed in self.results.cells(each, ratio)})
                states = {s: own[s].status if s in own else "has no current run" for s in seeds}
                notes += [
                    f"Left out: seed {seed} at miss{ratio}, where {row_name(row)} {state}."
                    for seed, state in states.items()
                    if state != "ok"
                ]
        return notes

    def record(self) -> Table:
        """What `--json` prints."""
        first = vars(self.results.first)
        rows = {"baseline": self.baseline.first, "candidate": self.candidate.first}
        return {
            **{key: first[key] for key in ("track", "detector", "on", "experiment", "protocol")},
            **{key: {"method": c.method, "settings": c.settings} for key, c in rows.items()},
            "missing_classes": {f"miss{r}": self.results.ratios[r] for r in self.results.splits},
            "differences": self.table.to_dicts(),
            "notes": self.notes,
        }

    def _figures(
        self, part: ResultTable, groups: Mapping[str, Classes]
    ) -> Iterator[tuple[object, ...]]:
        change = differences(part, self.baseline, self.candidate, groups)
        sides = [
            row_means(part, row, groups, change.seeds) for row in (self.baseline, self.candidate)
        ]
        for name, found in change.figures.items():
            means = [each.mean if (each := side.figures[name]) else None for side in sides]
            figures = (found.mean, found.low, found.high, found.spread) if found else (None,) * 4
            yield name, len(change.seeds), *means, *figures


def _only(name: str) -> Classes:
    return lambda cell: [name]


def compare(
    out: Path | str,
    baseline: str,
    candidate: str,
    *,
    data: Path | None = None,
    matrix: str | None = None,
    track: str | None = None,
    detector: str | None = None,
    on: str | None = None,
    experiment: str | None = None,
) -> Comparison:
    """`candidate` minus `baseline` in the output folder `out`, at the ratios that both have run.

    A row is named like `cdg+dcip`, `+dcip` or `+dcip dcip.lambda=0.1`. The other arguments are the
    options of `missdet compare`.
    """
    tables = read_tables(Measurer(Path(out).expanduser(), data))
    tables = narrowed(tables, matrix, track=track, detector=detector, on=on, experiment=experiment)
    table = _holding(tables, baseline, candidate)
    before, after = table.row(baseline), table.row(candidate)
    names = f"{row_name(before)} and {row_name(after)}"
    if before is after:
        raise InputError(f"'{baseline}' and '{candidate}' are the same row. Name two.")
    shared = table.shared([before, after])
    if not (ratios := shared.ratios) or (matrix and ratios != table.ratios):
        asked = matrix or "any one ratio"
        raise InputError(f"{names} have not both run at {asked}. Give both the same --matrix.")
    comparison = Comparison(shared, before, after)
    if not comparison.table["n"].max():
        raise InputError(
            f"{names} have no scored seed in common. Give both the same --seeds. "
            + " ".join(comparison.notes[:4])
        )
    return comparison


def _holding(tables: list[ResultTable], *names: str) -> ResultTable:
    """The one table that has these rows. Test goes before dev."""
    for name in names:
        if not any(table.named(name) for table in tables):
            raise no_such_row(name, tables)
    if not (both := [table for table in tables if all(map(table.named, names))]):
        places = [
            f"{name} in {some(table.title for table in tables if table.named(name))}"
            for name in names
        ]
        raise InputError(
            f"Only rows of one experiment and scored set compare, and there is "
            f"{' and '.join(places)}. Run both with the same track, data, detector and --on."
        )
    both = [table for table in both if table.first.on == "test"] or both
    for key in "track", "detector", "experiment":
        if len(values := sorted({getattr(table.first, key) for table in both})) > 1:
            raise InputError(f"Several experiments have both rows. Choose --{key}: {some(values)}.")
    return both[0]
