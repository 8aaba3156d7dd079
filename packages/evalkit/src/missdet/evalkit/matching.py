"""Judge every detection against the ground truth, at all IoU thresholds."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from missdet.evalkit.overlaps import Boxes, Flags, Indices, best_overlaps, overlaps
from missdet.evalkit.protocols import THRESHOLDS, Protocol
from missdet.splits.dataset import CORNERS, Dataset, conform

Outcomes = NDArray[np.int8]
Verdicts = tuple[Outcomes, Indices]  # in ranked order, with the box of each hit at IoU 0.5

SCHEMA = pl.Schema(
    {"image": pl.String(), "label": pl.String()} | dict.fromkeys(("score", *CORNERS), pl.Float64())
)
OPTIONAL = pl.col("difficult") | pl.col("crowd")  # the boxes that need not be found
FALSE, TRUE, IGNORED = 0, 1, 2

_COCO_THRESHOLDS = np.linspace(0.5, 0.95, 10)[:, None]  # its 0.9 is a little too small
_COCO_MOST = 100  # detections of one class in one image


@dataclass(frozen=True)
class Ranking:
    """One class's N detections by falling score, and its boxes to find.

    `outcomes` [thresholds, N] holds FALSE, TRUE or IGNORED. `rows` [N] are places in the table of
    detections. `images` [N] and `positives` [boxes to find] are places in the table of images.
    `found` are the places in the table of boxes of those with a true positive at IoU 0.5.
    """

    outcomes: Outcomes
    rows: Indices
    images: Indices
    positives: Indices
    found: Indices


def checked(truth: Dataset, detections: pl.DataFrame, name: str = "detections") -> pl.DataFrame:
    """The table as SCHEMA has it, unless it has a gap, a NaN or an unknown image or class."""
    detections = conform(detections, SCHEMA, name)
    truth.require_known(detections, name)
    return detections


def match(truth: Dataset, detections: pl.DataFrame, rules: Protocol) -> dict[str, Ranking]:
    """The ranking of each class."""
    detections = checked(truth, detections)
    found, boxes = Boxes.of(detections, truth), Boxes.of(truth.boxes, truth)
    optional = truth.boxes.select(OPTIONAL).to_series().to_numpy()

    keys = {"label": found.labels, "score": -detections["score"].to_numpy()}
    if rules.coco:  # pycocotools breaks ties by image, the devkit by the order of the file
        keys["image"] = _coco_places(truth)[found.images]
    ranks = pl.DataFrame(keys).select(pl.arg_sort_by(*keys, maintain_order=True))
    order = ranks.to_series().to_numpy().astype(np.int64)
    if rules.coco:
        outcomes, taken = _judge_as_coco(found, boxes, optional, order)
    else:
        outcomes, taken = _judge_as_voc(found, boxes, optional, order, rules.strict)

    ends = np.bincount(found.labels, minlength=len(truth.classes)).cumsum()
    rankings = {}
    for label, name in enumerate(truth.classes):
        own = slice(ends[label - 1] if label else 0, ends[label])
        positives = boxes.images[(boxes.labels == label) & ~optional]
        rows, reached = order[own], taken[own][outcomes[0, own] == TRUE]
        rankings[name] = Ranking(outcomes[:, own], rows, found.images[rows], positives, reached)
    return rankings


def _judge_as_voc(
    found: Boxes, boxes: Boxes, optional: Flags, order: Indices, strict: bool
) -> Verdicts:
    """A detection has one box, the one that it overlaps most. The first hit on a box is true."""
    best, iou = best_overlaps(found, boxes)
    best, iou, count = best[order], iou[order], len(order)
    outcomes = np.full((len(THRESHOLDS), count), FALSE, np.int8)
    hits = np.arange(count)
    for outcome, threshold in zip(outcomes, THRESHOLDS, strict=True):
        # Thresholds rise, so each one's hits are among the previous one's.
        hits = hits[iou[hits] > threshold if strict else iou[hits] >= threshold]
        first = np.full(len(optional), count)
        np.minimum.at(first, best[hits], hits)
        outcome[first[first < count]] = TRUE
        outcome[hits[optional[best[hits]]]] = IGNORED
    return outcomes, best


def _judge_as_coco(found: Boxes, boxes: Boxes, optional: Flags, order: Indices) -> Verdicts:
    """A detection takes the free box that it overlaps most, the last on a tie.

    Failing that, it is ignored if it lies in a crowd, which is what a difficult box counts as.
    """
    turns = np.empty_like(order)  # each detection's place within its image and class
    earlier = pl.int_range(pl.len()).over("group")
    turns[order] = pl.DataFrame({"group": found.groups[order]}).select(earlier).to_series()

    outcomes = np.full((len(THRESHOLDS), len(order)), FALSE, np.int8)
    outcomes[:, turns >= _COCO_MOST] = IGNORED
    pairs = [(order[:0], order[:0], np.zeros(0))]
    for rows, others, iou in overlaps(found, boxes, regions=optional):
        near = (iou >= THRESHOLDS[0]) & (turns[rows] < _COCO_MOST)
        pairs.append((rows[near], others[near], iou[near]))
    rows, others, iou = map(np.concatenate, zip(*pairs, strict=True))

    # Detections that share a turn are in different groups, so they can choose together.
    free = np.ones((len(THRESHOLDS), len(optional)), bool)
    taken = np.zeros_like(order)
    wishes = np.lexsort((-others, -iou, optional[others], rows, turns[rows]))
    for turn in np.split(wishes, np.flatnonzero(np.diff(turns[rows[wishes]])) + 1):
        level, pair = np.nonzero((iou[turn] >= _COCO_THRESHOLDS) & free[:, others[turn]])
        row, box = rows[turn[pair]], others[turn[pair]]
        first = np.diff(level * len(order) + row, prepend=-1) != 0
        level, row, box = level[first], row[first], box[first]
        outcomes[level, row] = np.where(optional[box], IGNORED, TRUE)
        free[level, box] = optional[box]
        taken[row[level == 0]] = box[level == 0]
    return outcomes[:, order], taken[order]


def _coco_places(truth: Dataset) -> Indices:
    """Each image's place in the order of the COCO ids."""
    return pl.Series(truth.coco_ids()[0].values()).rank("ordinal").to_numpy()
