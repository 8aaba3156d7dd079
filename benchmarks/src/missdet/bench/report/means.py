"""A row's mean over a table's ratios, and its paired difference from another row's.

The ratios of one seed share their first stage and the test images, so they are not independent.
They are averaged first, within the seed and within each resample. That leaves one run for each
seed, and the intervals over those are the leaderboard's.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from missdet.bench.leaderboard.entry import SCORES, EntryRun, pack
from missdet.bench.leaderboard.intervals import SeedMean, estimate, gain, mean_ends, over_ratios
from missdet.bench.leaderboard.series import Series
from missdet.bench.report.rows import ResultTable
from missdet.bench.runs.cell_record import CellRecord

Classes = Callable[[CellRecord], list[str]]
"""The classes that a figure is over, which may differ from ratio to ratio."""

GROUPS: dict[str, Classes] = {
    "all": lambda cell: list(cell.per_class),
    "kept": lambda cell: [name for name in cell.per_class if name not in cell.missing_classes],
    "missing": lambda cell: [name for name in cell.per_class if name in cell.missing_classes],
}


@dataclass(frozen=True)
class Means:
    """AP50 in percent, or a difference in points. None where there is no seed or no such class."""

    seeds: list[int]
    figures: dict[str, SeedMean | None]


def scored_seeds(table: ResultTable, row: Series) -> list[int]:
    """Those with a score at every ratio. With any other, a mean would be over easier ratios."""
    found = [table.cells(row, ratio) for ratio in table.splits]
    each = [{seed for seed, cell in cells.items() if cell.status == "ok"} for cells in found]
    return sorted(set.intersection(*each)) if each else []


def row_means(
    table: ResultTable,
    row: Series,
    groups: Mapping[str, Classes] = GROUPS,
    seeds: list[int] | None = None,
) -> Means:
    """Over `seeds`, by default all its `scored_seeds`. For one ratio, give `table.at([ratio])`."""
    seeds = scored_seeds(table, row) if seeds is None else seeds
    figures = {}
    for name, classes in groups.items():
        runs, boxes = _seed_runs(table, row, seeds, classes)
        figures[name] = mean_ends([estimate(runs, "AP50", each) for each in boxes])
    return Means(seeds, figures)


def differences(
    table: ResultTable, baseline: Series, row: Series, groups: Mapping[str, Classes] = GROUPS
) -> Means:
    """`row` minus `baseline`, seed by seed, over the seeds that both have."""
    seeds = sorted(set(scored_seeds(table, row)) & set(scored_seeds(table, baseline)))
    figures = {}
    for name, classes in groups.items():
        runs, boxes = _seed_runs(table, row, seeds, classes)
        others, _ = _seed_runs(table, baseline, seeds, classes)
        figures[name] = mean_ends([gain(runs, others, "AP50", each, paired=True) for each in boxes])
    return Means(seeds, figures)


def _seed_runs(
    table: ResultTable, row: Series, seeds: Sequence[int], classes: Classes
) -> tuple[list[EntryRun], list[list[int]]]:
    """Each seed's mean as a run's AP50, and at each ratio the boxes to find of its classes."""
    runs, boxes = [], {ratio: list[int]() for ratio in table.splits}
    for ratio in table.splits:
        cells = table.cells(row, ratio)
        for seed in seeds:
            measured, names, packed = table.measurer.measured(cells[seed]), classes(cells[seed]), {}
            if measured.draws:
                packed = {"AP50": pack(measured.draws.means("AP50", names))}
                boxes[ratio] = [measured.draws.boxes[name] for name in names]
            scores = dict.fromkeys(SCORES) | {"AP50": measured.scores.mean("AP50", names)}
            runs.append(
                EntryRun(missing=ratio, seed=seed, status="ok", scores=scores, draws=packed)
            )
    return over_ratios(runs, table.splits), list(boxes.values()) or [[]]


def figure_text(found: SeedMean | None, signed: bool = False) -> str:
    """Such as `81.7 [80.1, 83.0]`, or `+2.6 [-0.4, +5.6]`."""
    if found is None:
        return "-"
    form = "+z.1f" if signed else ".1f"
    ends = "" if found.low is None else f" [{found.low:{form}}, {found.high:{form}}]"
    return f"{found.mean:{form}}{ends}"
