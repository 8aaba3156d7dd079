"""Per-class AP and its means."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from missdet.splits.errors import InputError

METRICS = ("AP50", "AP75", "AP")


@dataclass(frozen=True)
class Scores:
    """AP50, AP75 and AP (IoU 0.50 to 0.95) in percent, for each class that has ground truth."""

    protocol: str
    per_class: dict[str, dict[str, float]]

    def mean(self, metric: str = "AP50", classes: Iterable[str] | None = None) -> float | None:
        """The mean over those of `classes` (default: all) that have an AP; None if none has."""
        if metric not in METRICS:
            raise InputError(f"Unknown metric {metric!r}. Choose from {', '.join(METRICS)}.")
        wanted = set(self.per_class if classes is None else classes)
        values = [row[metric] for name, row in self.per_class.items() if name in wanted]
        return fmean(values) if values else None

    def summary(self, missing: Iterable[str] = ()) -> dict[str, float | None]:
        """Each metric over all classes, then AP50 over the kept and over the missing ones."""
        missing = set(missing)
        return {metric: self.mean(metric) for metric in METRICS} | {
            "AP50_kept": self.mean("AP50", self.per_class.keys() - missing),
            "AP50_missing": self.mean("AP50", missing),
        }
