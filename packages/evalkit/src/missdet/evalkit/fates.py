"""What became of each ground-truth box: found, confused with another class, misplaced or missed."""

import logging
from dataclasses import replace

import numpy as np
import polars as pl

from missdet.evalkit.matching import FALSE, checked, match, needless
from missdet.evalkit.overlaps import BoxArrays, best_overlaps
from missdet.evalkit.protocols import rules_of
from missdet.splits.dataset import CORNERS, Dataset

log = logging.getLogger(__name__)

FATES = ("found", "confused", "misplaced", "missed")
_HIT, _NEAR = 0.5, 0.1  # IoU


def box_fates(
    truth: Dataset, detections: pl.DataFrame, protocol: str = "voc07", *, min_score: float = 0.5
) -> pl.DataFrame:
    """Each box to find, with its `fate` among the detections that score `min_score` or more.

    The fate is the first of these that holds:

    - `found`: it has a true positive at IoU 0.5;
    - `confused`: a false positive of another class, `taken_for`, has an IoU of 0.5 or more with it;
    - `misplaced`: a false positive of its own class has an IoU of 0.1 or more with it;
    - `missed`.

    A false positive speaks only of the box that it overlaps most, so a neighbour's duplicate does
    not excuse a miss. Of several other classes, the one with the highest score counts.
    """
    rules, detections = rules_of(protocol), checked(truth, detections)
    confident = detections.filter(pl.col("score") >= min_score)
    if confident.is_empty() and not detections.is_empty():
        log.warning("No detection scores %g or more, so every box is missed.", min_score)
    rankings = match(truth, confident, rules).values()
    wrong = np.zeros(confident.height, bool)
    fates = np.full(truth.boxes.height, FATES.index("missed"))
    for ranking in rankings:
        wrong[ranking.rows] = ranking.outcomes[0] == FALSE
    false = confident.filter(wrong).sort("score", descending=True, maintain_order=True)
    strays, boxes = BoxArrays.of(false, truth), BoxArrays.of(truth.boxes, truth)

    own, iou = best_overlaps(strays, boxes)
    fates[own[iou >= _NEAR]] = FATES.index("misplaced")
    near, closest = best_overlaps(*(replace(side, groups=side.images) for side in (strays, boxes)))
    mistakes = np.flatnonzero((closest >= _HIT) & (closest > iou))
    confused, first = np.unique(near[mistakes], return_index=True)
    fates[confused] = FATES.index("confused")
    for ranking in rankings:
        fates[ranking.found] = FATES.index("found")

    taken_for = pl.repeat(None, len(fates), dtype=pl.String, eager=True)
    taken_for.scatter(confused, false["label"].gather(mistakes[first]))
    table = truth.boxes.with_columns(fate=pl.Series(FATES).gather(fates))
    table = table.with_columns(taken_for=pl.when(pl.col("fate") == "confused").then(taken_for))
    return table.filter(~needless(rules)).select("image", "label", *CORNERS, "fate", "taken_for")


def fate_counts(fates: pl.DataFrame) -> pl.DataFrame:
    """For each `class` in `box_fates`: its boxes, how many met each fate, and top confusions."""
    confusions = (
        fates.drop_nulls("taken_for")
        .group_by("label", "taken_for")
        .len()
        .sort("len", "taken_for", descending=[True, False])
        .group_by("label")
        .agg(pl.format("{} ({})", "taken_for", "len").head(3).str.join(", ").alias("taken for"))
    )
    counts = fates.group_by("label").agg(
        boxes=pl.len(), **{fate: (pl.col("fate") == fate).sum() for fate in FATES}
    )
    table = counts.join(confusions, on="label", how="left").rename({"label": "class"})
    return table.sort(pl.col("class").str.to_lowercase(), "class")
