"""Per-class AP and its means."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

import polars as pl

from missdet.evalkit.matching import Ranking, match
from missdet.evalkit.precision import average_precision, peaks
from missdet.evalkit.protocols import METRICS, levels_of, rules_of
from missdet.splits.dataset import Dataset


@dataclass(frozen=True)
class Scores:
    """AP50, AP75 and AP (IoU 0.50 to 0.95) in percent, for each class that has ground truth."""

    protocol: str
    per_class: dict[str, dict[str, float]]

    @classmethod
    def of(cls, rankings: dict[str, Ranking], protocol: str) -> "Scores":
        rules, per_class = rules_of(protocol), {}
        for name, ranking in rankings.items():
            if not (boxes := len(ranking.positives)):
                continue
            ap = [average_precision(*peaks(row), boxes, rules) for row in ranking.outcomes]
            per_class[name] = {key: fmean(ap[at] for at in levels_of(key)) for key in METRICS}
        return cls(protocol, per_class)

    def mean(self, metric: str = "AP50", classes: Iterable[str] | None = None) -> float | None:
        """The mean over those of `classes` (default: all) that have an AP; None if none has."""
        levels_of(metric)
        wanted = set(self.per_class if classes is None else classes)
        values = [row[metric] for name, row in self.per_class.items() if name in wanted]
        return fmean(values) if values else None

    def groups(self, missing: Iterable[str] = ()) -> dict[str, list[str]]:
        """The classes that have an AP: `all` of them, the `kept` ones and the `missing` ones."""
        missing = set(missing)
        return {
            "all": list(self.per_class),
            "kept": [name for name in self.per_class if name not in missing],
            "missing": [name for name in self.per_class if name in missing],
        }

    def headlines(self, missing: Iterable[str] = ()) -> dict[str, tuple[str, list[str]]]:
        """The metric and the classes behind each entry of `summary`."""
        groups = self.groups(missing)
        return {metric: (metric, groups["all"]) for metric in METRICS} | {
            f"AP50_{group}": ("AP50", groups[group]) for group in ("kept", "missing")
        }

    def summary(self, missing: Iterable[str] = ()) -> dict[str, float | None]:
        """Each metric over all classes, then AP50 over the kept and over the missing ones."""
        return {key: self.mean(*over) for key, over in self.headlines(missing).items()}


def score(truth: Dataset, detections: pl.DataFrame, protocol: str = "voc07") -> Scores:
    """Score a table of `image, label, score, x1, y1, x2, y2`, in the pixels of `truth`'s boxes.

    Crowd boxes need not be found, and a hit on one counts neither way. Except under `coco`, the
    same holds for difficult ones.
    """
    return Scores.of(match(truth, detections, rules_of(protocol)), protocol)
