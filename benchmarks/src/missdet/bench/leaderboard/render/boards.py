"""Entries arranged for showing: a board for each track and detector, a row for each entry."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Final, Literal

from missdet.adapters.declaration import ACCESS, Access
from missdet.bench.leaderboard.commands import matrix_text
from missdet.bench.leaderboard.entry import Entry, SplitFacts
from missdet.bench.leaderboard.render.results import Result, result_at

MEAN: Final = "mean"
View = int | Literal["mean"]
"""What a ranking shows: one ratio, or the mean over several."""

GROUPS: dict[Access, str] = {
    "source": "Source only",
    "unlabelled": "With T1's images, without their labels",
    "labelled": "With T1's labels",
    "oracle": "With T2 as well: an upper bound",
}
SEES: dict[Access, str] = {
    "source": "source",
    "unlabelled": "T1 images",
    "labelled": "T1 labels",
    "oracle": "T1 and T2 labels",
}


@dataclass(frozen=True)
class Row:
    entry: Entry
    base: Entry | None
    results: dict[int, Result]  # by ratio
    mean: Result | None = None  # if it has all the ratios of its board's mean

    @property
    def label(self) -> str:
        return label(self.entry)

    @property
    def shared_device(self) -> bool:
        """Whether other workers used the device while any of its times was measured."""
        return any(re.search(r"shared by \d+ workers", each) for each in self.entry.hardware)

    def at(self, view: View) -> Result | None:
        return self.mean if view == MEAN else self.results.get(view)


@dataclass(frozen=True)
class Board:
    rows: list[Row]  # by access, then by name
    namesake: bool = False  # another experiment has the same track, detector and set
    mean_ratios: tuple[int, ...] = ()  # none where no row has two

    @property
    def first(self) -> Entry:
        """Stands for all in track, set, protocol, classes and detector."""
        return self.rows[0].entry

    @property
    def title(self) -> str:
        on = "" if self.first.on == "test" else f", on {self.first.on}"
        experiment = f", experiment {self.first.experiment}" if self.namesake else ""
        return f"{self.first.track}, {self.first.detector}{on}{experiment}"

    @cached_property
    def pretraining(self) -> str:
        """The least that a row has, which is the detector's own."""
        return min(filter(None, (row.entry.pretraining for row in self.rows)), key=len, default="")

    def other_pretraining(self, row: Row) -> str:
        """A row's pretraining, unless it is the board's."""
        return "" if row.entry.pretraining == self.pretraining else row.entry.pretraining

    @cached_property
    def splits(self) -> dict[int, SplitFacts]:
        found = {split.missing: split for row in self.rows for split in row.entry.splits}
        return dict(sorted(found.items()))

    @property
    def views(self) -> list[View]:
        return [*self.splits, MEAN] if self.mean_ratios else [*self.splits]

    def ratios_of(self, view: View) -> tuple[int, ...]:
        return self.mean_ratios if view == MEAN else (view,)

    def ratio_name(self, ratio: View) -> str:
        """Ratios that remove the same classes are one experiment, and are marked so."""
        if ratio == MEAN:
            return f"mean over {matrix_text(self.mean_ratios).replace(',', ', ')}"
        gone = self.splits[ratio].missing_classes
        first = next(at for at, split in self.splits.items() if split.missing_classes == gone)
        return f"miss{ratio}" if first == ratio else f"miss{ratio} = miss{first}"

    def missing_text(self, ratio: View) -> str:
        """The missing classes, apart from those that have no box to find."""
        if ratio == MEAN:
            return "each ratio has its own"
        gone = self.splits[ratio].missing_classes
        results = [row.results[ratio] for row in self.rows if ratio in row.results]
        per_class = next((result.per_class for result in results if result.n), None)
        scored = [
            c for c, ap in zip(self.first.classes, per_class or (), strict=False) if ap is not None
        ]
        unscored = [name for name in gone if per_class and name not in scored]
        text = ", ".join(name for name in gone if name not in unscored) or "none"
        if unscored:
            text += f"; and in no mean, with no box to find: {', '.join(unscored)}"
        return text

    def ranked(self, ratio: View) -> list[tuple[Row, Result]]:
        """By access, then by falling AP50."""

        def rank(pair: tuple[Row, Result]) -> tuple[int, float]:
            overall = pair[1].scores["AP50"]
            return ACCESS.index(pair[0].entry.access), -overall.mean if overall else 1

        return sorted(((row, found) for row in self.rows if (found := row.at(ratio))), key=rank)

    @cached_property
    def leaders(self) -> list[Row]:
        """Eight rows for a plot: both bounds, the base with the most plug-ins and those, then
        the best of the rest on the missing classes. Rows with more ratios come first."""

        def merit(row: Row) -> tuple[int, float]:
            found = [r.scores["AP50_missing"] or r.scores["AP50"] for r in row.results.values()]
            means = [each.mean for each in found if each]
            return len(means), fmean(means or [0])

        order = sorted(self.rows, key=merit, reverse=True)
        best = {row.entry.access: row for row in reversed(order)}
        bounds = [row for access, row in best.items() if access in ("source", "oracle")]
        plugged = [row for row in order if row.base and "+" in row.entry.method]
        busiest = dict(Counter(id(row.base) for row in plugged).most_common(1))
        family = [row for row in order if id(row.entry) in busiest]
        family += [row for row in plugged if id(row.base) in busiest]
        chosen = list(dict.fromkeys(map(id, [*bounds, *family, *order])))[:8]
        return [row for row in self.rows if id(row) in chosen]


def label(entry: Entry) -> str:
    return f"{entry.name} ({entry.changes})" if entry.changes else entry.name


def arrange(entries: Iterable[Entry]) -> list[Board]:
    """Test before dev, and within a track the detector with the most entries first."""
    groups: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
    for each in entries:
        data = each.protocol, each.test.fingerprint, each.experiment
        groups[each.track, each.on, each.detector, *data].append(each)
    boards, titles = [], Counter(key[:3] for key in groups)
    for key in sorted(groups, key=lambda key: (key[1] != "test", key[0], -len(groups[key]), key)):
        group = sorted(groups[key], key=lambda entry: (ACCESS.index(entry.access), label(entry)))
        bases, ratios = _Bases(group), _mean_ratios(group)
        rows = [_row(entry, bases.of(entry), ratios) for entry in group]
        boards.append(Board(rows, titles[key[:3]] > 1, ratios))
    return boards


def _mean_ratios(entries: Sequence[Entry]) -> tuple[int, ...]:
    """Means compare only over the same ratios: of the entries' own, those that cover most results.

    miss0 has no missing classes to score, and ratios that remove the same classes count once.
    """

    def distinct(entry: Entry) -> tuple[int, ...]:
        first = {split.missing_classes: split.missing for split in reversed(entry.splits)}
        return tuple(sorted(ratio for gone, ratio in first.items() if gone))

    had = [{split.missing for split in entry.splits} for entry in entries]
    return max(
        sorted(ratios for ratios in set(map(distinct, entries)) if len(ratios) > 1),
        key=lambda ratios: len(ratios) * sum(own.issuperset(ratios) for own in had),
        default=(),
    )


class _Bases:
    def __init__(self, entries: Sequence[Entry]) -> None:
        # Among entries of one method, the one with the fewest changes stands for it.
        plain_last = sorted(entries, key=lambda e: (e.name == e.method, -len(e.changes)))
        self.by_method = {entry.method: entry for entry in plain_last}
        self.by_training = {
            run.stages[-1]: entry for entry in plain_last for run in entry.runs if run.stages
        }

    def of(self, entry: Entry) -> Entry | None:
        """The base's entry that this one grew from. One trained elsewhere names its base."""
        if entry.trained == "elsewhere":
            return self.by_method.get(entry.base or "")
        grown = (self.by_training.get(stage) for run in entry.runs for stage in run.stages[:-1])
        return next((each for each in grown if each and each.method == entry.base), None)


def _row(entry: Entry, base: Entry | None, mean_ratios: tuple[int, ...]) -> Row:
    results = {split.missing: result_at(entry, base, [split.missing]) for split in entry.splits}
    whole = mean_ratios and results.keys() >= set(mean_ratios)
    return Row(entry, base, results, result_at(entry, base, mean_ratios) if whole else None)
