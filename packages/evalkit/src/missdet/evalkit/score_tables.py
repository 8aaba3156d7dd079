"""Scores laid out for people and for programs."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from missdet.evalkit.counts import boxes_to_find
from missdet.evalkit.intervals import Draws, Estimate
from missdet.evalkit.protocols import METRICS
from missdet.evalkit.scores import Scores
from missdet.splits.dataset import Dataset


def score_table(
    truth: Dataset, result: Scores | Draws, missing: Iterable[str] = (), *, numeric: bool = False
) -> pl.DataFrame:
    """A row for each class and for each mean, with its boxes to find and its metrics.

    `Draws` add intervals: as text, `72.2 [71.1, 73.4]`, or with `numeric` as further columns,
    `AP50 low` and `AP50 high`.
    """
    scores = result.scores if isinstance(result, Draws) else result
    boxes, groups = boxes_to_find(truth, scores.protocol), scores.groups(missing)
    rows = [(name, [name]) for name in groups["all"]]
    means = groups if groups["missing"] else ["all"]
    rows += [(f"mean ({group})", groups[group]) for group in means if groups[group]]
    columns: dict[str, list[Any]] = {
        "class": [name for name, _ in rows],
        "boxes": [sum(boxes[name] for name in classes) for _, classes in rows],
    }
    for metric in METRICS:
        if not isinstance(result, Draws) or metric not in result.per_class:
            columns[metric] = [scores.mean(metric, classes) for _, classes in rows]
            continue
        estimates = [e for _, classes in rows if (e := result.estimate(metric, classes))]
        if numeric:
            for place, name in enumerate((metric, f"{metric} low", f"{metric} high")):
                columns[name] = [estimate[place] for estimate in estimates]
        else:
            columns[metric] = list(map(str, estimates))
    return pl.DataFrame(columns)


def score_record(
    truth: Dataset, result: Scores | Draws, missing: Iterable[str] = ()
) -> dict[str, Any]:
    """What `--json` prints. `Draws` add `intervals`, shaped as the scores, each [low, high]."""
    missing = list(missing)
    scores = result.scores if isinstance(result, Draws) else result
    record: dict[str, Any] = {
        "protocol": scores.protocol,
        **scores.summary(missing),
        "per_class": scores.per_class,
        "boxes": boxes_to_find(truth, scores.protocol),
        "missing_classes": missing,
    }
    if isinstance(result, Draws):
        per_class = {
            name: {metric: _ends(result.estimate(metric, [name])) for metric in result.per_class}
            for name in result.classes
        }
        means = {key: _ends(estimate) for key, estimate in result.summary(missing).items()}
        record["intervals"] = {**means, "per_class": per_class}
    return record


def _ends(estimate: Estimate | None) -> list[float] | None:
    return None if estimate is None else [estimate.low, estimate.high]
