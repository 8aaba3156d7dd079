"""An entry's figures at one ratio, or as the mean over several."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean

from missdet.bench.leaderboard.commands import command_at
from missdet.bench.leaderboard.entry import MEANS, SCORES, Entry, EntryRun, SplitFacts
from missdet.bench.leaderboard.intervals import (
    SeedMean,
    estimate,
    gain,
    mean_ends,
    over_ratios,
    with_parents,
)


@dataclass(frozen=True)
class Result:
    n: int  # scored seeds
    trouble: str  # such as "1 diverged"
    scores: dict[str, SeedMean | None]
    gains: dict[str, SeedMean | None]
    paired: bool
    gain_n: int  # the seeds behind the gains, on the side with fewer
    per_class: list[float | None]
    seconds: float | None  # for one run
    command: str  # that gives these runs and no others


def result_at(entry: Entry, base: Entry | None, ratios: Collection[int]) -> Result:
    """Over several ratios, only the seeds that were scored at all of them count."""
    paired = entry.trained == "missdet"
    boxes = [_boxes(entry, split) for split in entry.splits if split.missing in ratios]
    runs, others = _scored(entry, ratios), _scored(base, ratios)
    grown, others = with_parents(runs, others) if paired else (runs, others)
    lost = Counter(run.status for run in entry.runs if run.missing in ratios and not run.scores)
    times = [run.seconds for run in runs if run.seconds is not None]
    columns = zip(*(run.per_class for run in runs), strict=True)
    return Result(
        n=len(runs),
        trouble=", ".join(f"{count} {status}" for status, count in sorted(lost.items())),
        scores={
            score: mean_ends([estimate(runs, score, each.get(score, ())) for each in boxes])
            for score in SCORES
        },
        gains={
            score: mean_ends([gain(grown, others, score, each[score], paired) for each in boxes])
            for score in MEANS
        },
        paired=paired,
        gain_n=min(len(grown), len(others)),
        per_class=[None if None in column else fmean(column) for column in columns],
        seconds=fmean(times) if times else None,
        command=command_at(entry, ratios),
    )


def _scored(entry: Entry | None, ratios: Collection[int]) -> list[EntryRun]:
    return over_ratios([run for run in entry.runs if run.scores], ratios) if entry else []


def _boxes(entry: Entry, split: SplitFacts) -> dict[str, list[int]]:
    """For each of MEANS, the boxes to find of each class in it."""
    counts = dict(zip(entry.classes, entry.boxes_to_find or entry.test.boxes, strict=False))
    kept = [n for name, n in counts.items() if n > 0 and name not in split.missing_classes]
    missing = [n for name, n in counts.items() if n > 0 and name in split.missing_classes]
    return dict(zip(MEANS, (kept + missing, kept, missing), strict=True))
