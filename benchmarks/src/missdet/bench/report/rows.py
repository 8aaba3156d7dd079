"""An output folder's cells as tables: one for each experiment, detector and scored set."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

from missdet.adapters.declaration import ACCESS
from missdet.bench.leaderboard.commands import matrix_text
from missdet.bench.leaderboard.series import Series, read_series
from missdet.bench.report.measuring import Measurer
from missdet.bench.runs.cell_record import CellRecord
from missdet.bench.tracks.track import load_track
from missdet.splits.errors import InputError, some
from missdet.splits.ratios import parse_matrix

MEAN = "mean"
table_of = attrgetter("track", "detector", "on", "experiment")


@dataclass(frozen=True)
class ResultTable:
    """Only rows of one table are averaged, compared or ranked together."""

    rows: list[Series]
    ratios: dict[int, tuple[str, ...]]  # with the classes that each removes, in rising order
    measurer: Measurer
    namesake: bool = False  # another experiment has the same track, detector and set
    mean_ratios: tuple[int, ...] = ()  # where the mean is not over all of `ratios`

    @property
    def first(self) -> CellRecord:
        """Stands for all in track, detector, set, protocol and rule."""
        return self.rows[0].first

    @property
    def title(self) -> str:
        text = "{track}, {detector}, on {on}".format(**vars(self.first))
        return f"{text}, experiment {self.first.experiment}" if self.namesake else text

    @property
    def stem(self) -> str:
        """For the names of its files."""
        return file_stem(table_of(self.first)[: 4 if self.namesake else 3])

    @cached_property
    def splits(self) -> dict[int, str]:
        """Each split's name, by its lowest ratio. Ratios that remove the same classes are one."""
        same = defaultdict(list)
        for ratio, gone in self.ratios.items():
            same[gone].append(ratio)
        return {each[0]: " = ".join(f"miss{ratio}" for ratio in each) for each in same.values()}

    @cached_property
    def mean(self) -> "ResultTable":
        """The table at the ratios of its mean. As on the leaderboard, miss0 is not among them."""
        ratios = self.mean_ratios or [ratio for ratio, gone in self.ratios.items() if gone]
        return self.at(ratios or self.ratios)

    @property
    def parts(self) -> dict[str, "ResultTable"]:
        """Each split by itself, under such a name as `miss20`, then the `mean`."""
        return {f"miss{ratio}": self.at([ratio]) for ratio in self.splits} | {MEAN: self.mean}

    @property
    def ratios_text(self) -> str:
        return matrix_text(list(self.splits)).replace(",", ", ")

    @cached_property
    def common_settings(self) -> list[str]:
        """What --set changed for every row."""
        each = [row.first.settings.split() for row in self.rows]
        return [change for change in each[0] if all(change in own for own in each)]

    def own_settings(self, row: Series) -> str:
        return " ".join(c for c in row.first.settings.split() if c not in self.common_settings)

    def label(self, row: Series) -> str:
        """With the settings that tell it from the other rows."""
        own = self.own_settings(row)
        name = f"{row.first.method} ({own})" if own else row.first.method
        return f"{name}, out of date" if row.out_of_date else name

    def cells(self, row: Series, ratio: int) -> dict[int, CellRecord]:
        """A row's cells on that ratio's split, by seed."""
        found = [cell for cell in row.cells if cell.missing_classes == self.ratios[ratio]]
        found.sort(key=lambda cell: (cell.seed, cell.status == "ok"))
        return {cell.seed: cell for cell in found}

    def trouble(self, row: Series) -> str:
        """The row's runs that have no score, such as `1 diverged`."""
        cells = [cell for ratio in self.splits for cell in self.cells(row, ratio).values()]
        counts = Counter(cell.status for cell in cells if cell.status != "ok")
        return ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))

    def gaps(self, row: Series) -> str:
        """Why seeds are not in the row's mean: its `trouble`, and the runs that it lacks."""
        runs = [len(self.cells(row, ratio)) for ratio in self.splits]
        seeds = {seed for ratio in self.splits for seed in self.cells(row, ratio)}
        short = [r for r, n in zip(self.splits, runs, strict=True) if n < max(len(seeds), 1)]
        lacking = f"lacks runs at {matrix_text(short)}" if short else ""
        return ", ".join(filter(None, [self.trouble(row), lacking]))

    def at(self, ratios: Collection[int]) -> "ResultTable":
        kept = {ratio: gone for ratio, gone in self.ratios.items() if ratio in ratios}
        return replace(self, ratios=kept, mean_ratios=())

    def shared(self, rows: Sequence[Series]) -> "ResultTable":
        """These rows, at the ratios that each of them has run."""
        ratios = [ratio for ratio in self.ratios if all(self.cells(row, ratio) for row in rows)]
        return replace(self.at(ratios), rows=list(rows))

    def named(self, name: str) -> list[Series]:
        """The rows that `cdg+dcip`, `+dcip`, `mine.py` or `+dcip dcip.lambda=0.1` can stand for.

        A row with just these settings hides those that have more, and a current row those that are
        out of date.
        """
        method, *words = re.sub(r" \((.*)\)$", r" \1", name.strip()).split() or [""]
        rows = [row for row in self._of_method(method) if {*words} <= {*row.first.settings.split()}]
        rows = [row for row in rows if {*words} == {*row.first.settings.split()}] or rows
        rows.sort(key=lambda row: (not row.out_of_date, max(cell.planned for cell in row.cells)))
        return list({(row.first.method, row.first.settings): row for row in rows}.values())

    def row(self, name: str) -> Series:
        """The one row that is `named` so."""
        if len(rows := self.named(name)) == 1:
            return rows[0]
        if rows:
            choices = some(sorted(map(row_name, rows)), 20)
            raise InputError(f"'{name}' fits several rows of {self.title}. Name one: {choices}.")
        raise no_such_row(name, [self])

    def _of_method(self, method: str) -> list[Series]:
        def called(name: str) -> list[Series]:
            return [r for r in self.rows if name in (r.first.method, r.first.methods_argument)]

        if not method.startswith("+"):
            return called(method)
        with suppress(InputError):  # a user's track file may have moved
            base = load_track(self.first.track_argument, self.first.detector).base
            if on_the_base := called(base + method):
                return on_the_base
        return [row for row in self.rows if row.first.method.partition("+")[2] == method[1:]]


def read_tables(measurer: Measurer) -> list[ResultTable]:
    """Test before dev. Rows go by access, then by name."""
    groups = defaultdict(list)
    for row in sorted(read_series(measurer.out.root), key=lambda r: ACCESS.index(r.first.access)):
        groups[table_of(row.first)].append(row)
    tables, titles = [], Counter(key[:3] for key in groups)
    for key in sorted(groups, key=lambda key: (key[2] != "test", key)):
        ratios = {cell.missing: cell.missing_classes for row in groups[key] for cell in row.cells}
        ratios = dict(sorted(ratios.items()))
        tables.append(ResultTable(groups[key], ratios, measurer, namesake=titles[key[:3]] > 1))
    return tables


def narrowed(
    tables: list[ResultTable], matrix: str | None = None, **wanted: str | None
) -> list[ResultTable]:
    """Those with the `wanted` track, detector, set or experiment, at the ratios of `matrix`."""
    for key, value in wanted.items():
        there = sorted({getattr(table.first, key) for table in tables})
        if not (tables := [t for t in tables if value in (None, getattr(t.first, key))]):
            raise InputError(f"--{key}: no cell has '{value}'. There are: {some(there, 20)}.")
    if matrix is None:
        return tables
    ratios, run = parse_matrix(matrix), sorted({r for table in tables for r in table.ratios})
    if absent := [f"miss{ratio}" for ratio in ratios if ratio not in run]:
        there = [f"miss{ratio}" for ratio in run]
        raise InputError(f"--matrix: no cell has {some(absent)}. There are: {some(there, 20)}.")
    return [table.at(ratios) for table in tables if table.ratios.keys() & set(ratios)]


def row_name(row: Series) -> str:
    """As `ResultTable.row` takes it."""
    method, settings = row.first.method, row.first.settings
    return f"{method} ({settings})" if settings else method


def no_such_row(name: str, tables: Iterable[ResultTable]) -> InputError:
    there = sorted({row_name(row) for table in tables for row in table.rows})
    return InputError(f"There is no row '{name}'. There are: {some(there, 20)}.")


def file_stem(words: Iterable[str]) -> str:
    return re.sub(r"[^\w-]", "_", "-".join(words))
