"""Entries arranged for showing: a board for each track and detector, a row for each entry."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from missdet.adapters.declaration import ACCESS, Access
from missdet.bench.leaderboard.entry import MEANS, SCORES, Entry, EntryRun, SplitFacts
from missdet.bench.leaderboard.intervals import SeedMean, estimate, gain, with_parents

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
class Result:
    """An entry at one ratio."""

    n: int  # scored seeds
    trouble: str  # such as "1 diverged"
    scores: dict[str, SeedMean | None]
    gains: dict[str, SeedMean | None]
    paired: bool
    gain_n: int  # the seeds behind the gains, on the side with fewer
    per_class: list[float | None]
    seconds: float | None  # for one run


@dataclass(frozen=True)
class Row:
    entry: Entry
    base: Entry | None
    results: dict[int, Result]  # by ratio

    @property
    def label(self) -> str:
        return label(self.entry)


@dataclass(frozen=True)
class Board:
    rows: list[Row]  # by access, then by name
    namesake: bool = False  # another experiment has the same track, detector and set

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

    def ratio_name(self, ratio: int) -> str:
        """Ratios that remove the same classes are one experiment, and are marked so."""
        gone = self.splits[ratio].missing_classes
        first = next(at for at, split in self.splits.items() if split.missing_classes == gone)
        return f"miss{ratio}" if first == ratio else f"miss{ratio} = miss{first}"

    def missing_text(self, ratio: int) -> str:
        """The missing classes, apart from those that have no box to find."""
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

    def ranked(self, ratio: int) -> list[tuple[Row, Result]]:
        """By access, then by falling AP50."""

        def rank(row: Row) -> tuple[int, float]:
            overall = row.results[ratio].scores["AP50"]
            return ACCESS.index(row.entry.access), -overall.mean if overall else 1

        rows = sorted((row for row in self.rows if ratio in row.results), key=rank)
        return [(row, row.results[ratio]) for row in rows]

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
        bases = _Bases(group)
        boards.append(Board([_row(entry, bases.of(entry)) for entry in group], titles[key[:3]] > 1))
    return boards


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


def _scored(entry: Entry | None, ratio: int) -> list[EntryRun]:
    return [run for run in entry.runs if run.missing == ratio and run.scores] if entry else []


def _boxes(entry: Entry, split: SplitFacts) -> dict[str, list[int]]:
    """For each of MEANS, the boxes to find of each class in it."""
    counts = dict(zip(entry.classes, entry.boxes_to_find or entry.test.boxes, strict=False))
    kept = [n for name, n in counts.items() if n > 0 and name not in split.missing_classes]
    missing = [n for name, n in counts.items() if n > 0 and name in split.missing_classes]
    return dict(zip(MEANS, (kept + missing, kept, missing), strict=True))


def _row(entry: Entry, base: Entry | None) -> Row:
    results = {}
    paired = entry.trained == "missdet"
    for split in entry.splits:
        ratio, boxes = split.missing, _boxes(entry, split)
        runs, others = _scored(entry, ratio), _scored(base, ratio)
        grown, others = with_parents(runs, others) if paired else (runs, others)
        lost = Counter(run.status for run in entry.runs if run.missing == ratio and not run.scores)
        times = [run.seconds for run in runs if run.seconds is not None]
        columns = zip(*(run.per_class for run in runs), strict=True)
        results[ratio] = Result(
            n=len(runs),
            trouble=", ".join(f"{count} {status}" for status, count in sorted(lost.items())),
            scores={score: estimate(runs, score, boxes.get(score, ())) for score in SCORES},
            gains={score: gain(grown, others, score, boxes[score], paired) for score in MEANS},
            paired=paired,
            gain_n=min(len(grown), len(others)),
            per_class=[None if None in column else fmean(column) for column in columns],
            seconds=fmean(times) if times else None,
        )
    return Row(entry, base, results)
