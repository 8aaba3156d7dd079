"""Judge every detection against the ground truth, at all IoU thresholds."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from missdet.evalkit.overlaps import (
    BoxArrays,
    Flags,
    Floats,
    Indices,
    area,
    best_overlaps,
    overlaps,
)
from missdet.evalkit.protocols import THRESHOLDS, Protocol
from missdet.splits.dataset import CORNERS, Dataset, conform

Outcomes = NDArray[np.int8]
Verdicts = tuple[Outcomes, Indices]  # outcomes by rank, and by row the box hit at IoU 0.5

SCHEMA = pl.Schema(
    {"image": pl.String(), "label": pl.String()} | dict.fromkeys(("score", *CORNERS), pl.Float64())
)
FALSE, TRUE, IGNORED = 0, 1, 2

_COCO_THRESHOLDS = np.linspace(0.5, 0.95, 10)[:, None]  # its 0.9 is a little too small
_COCO_MOST = 100  # detections of one class in one image


@dataclass(frozen=True)
class Ranking:
    """One class's N detections by falling score, and its boxes to find.

    `outcomes` [thresholds, N] holds FALSE, TRUE or IGNORED, and `rows` [N] their places in the
    table of detections. `images` has the image of every row of that table, and `positives` that
    of each box to find. `found` has the rows of the boxes with a true positive at IoU 0.5.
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


def needless(rules: Protocol) -> pl.Expr:
    """Whether a ground-truth box need not be found. COCO's tools know of no difficult boxes."""
    return pl.col("crowd") if rules.coco else pl.col("crowd") | pl.col("difficult")


def match(truth: Dataset, detections: pl.DataFrame, rules: Protocol) -> dict[str, Ranking]:
    """The ranking of each class."""
    detections = conform(detections, SCHEMA, "detections")
    found, boxes = BoxArrays.of(detections, truth), BoxArrays.of(truth.boxes, truth)
    optional = truth.boxes.select(needless(rules)).to_series().to_numpy()

    scores = detections["score"].to_numpy()
    if rules.coco:  # pycocotools breaks ties by image, the devkit by the order of the file
        order = np.argsort(_coco_places(truth)[found.images], kind="stable")
        order = order[_ranked(found.labels[order], scores[order])]
        outcomes, taken = _judge_as_coco(found, boxes, optional, order)
    else:
        order = _ranked(found.labels, scores)
        outcomes, taken = _judge_as_voc(found, boxes, optional, order, rules.strict)

    ends = np.bincount(found.labels, minlength=len(truth.classes)).cumsum()
    rankings = {}
    for label, name in enumerate(truth.classes):
        own = slice(ends[label - 1] if label else 0, ends[label])
        positives = boxes.images[(boxes.labels == label) & ~optional]
        reached = taken[order[own][outcomes[0, own] == TRUE]]
        rankings[name] = Ranking(outcomes[:, own], order[own], found.images, positives, reached)
    return rankings


def _ranked(labels: Indices, scores: Floats) -> Indices:
    """The rows by class and then by falling score. Equal scores keep their order."""
    small = labels.astype(np.min_scalar_type(labels.max(initial=0)))  # which sorts by radix
    order = np.argsort(small, kind="stable")
    for rows in np.split(order, np.bincount(labels).cumsum()[:-1]):
        # NumPy's stable sort of floats takes several times a plain one and a repair of the ties.
        ranks = np.argsort(own := -scores[rows])
        if not (new := np.diff(own[ranks], prepend=-np.inf) != 0).all():
            runs = new.cumsum() * len(rows)
            ranks = np.sort(runs + ranks) - runs
        rows[:] = rows[ranks]
    return order


def _judge_as_voc(
    found: BoxArrays, boxes: BoxArrays, optional: Flags, order: Indices, strict: bool
) -> Verdicts:
    """A detection has one box, the one that it overlaps most. The first hit on a box is true."""
    best, iou = best_overlaps(found, boxes)
    outcomes = np.full((len(THRESHOLDS), len(order)), FALSE, np.int8)
    ranks = np.flatnonzero((iou >= THRESHOLDS[0])[order])
    box, iou = best[order[ranks]], iou[order[ranks]]
    for outcome, threshold in zip(outcomes, THRESHOLDS, strict=True):
        # Thresholds rise, so each one's hits are among the previous one's.
        hits = np.flatnonzero(iou > threshold if strict else iou >= threshold)
        ranks, box, iou = ranks[hits], box[hits], iou[hits]
        first = np.full(len(optional), len(order))
        np.minimum.at(first, box, ranks)
        outcome[first[first < len(order)]] = TRUE
        outcome[ranks[optional[box]]] = IGNORED
    return outcomes, best


def _judge_as_coco(found: BoxArrays, boxes: BoxArrays, optional: Flags, order: Indices) -> Verdicts:
    """A detection takes the free box that it overlaps most, the last on a tie.

    Failing that, it is ignored if it lies in a crowd.
    """
    turns = np.empty_like(order)  # each detection's place within its image and class
    earlier = pl.int_range(pl.len()).over("group")
    turns[order] = pl.DataFrame({"group": found.groups[order]}).select(earlier).to_series()

    outcomes = np.full((len(THRESHOLDS), len(order)), FALSE, np.int8)
    outcomes[:, (turns >= _COCO_MOST) | (area(found.corners) < 0)] = IGNORED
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
    return outcomes[:, order], taken


def _coco_places(truth: Dataset) -> Indices:
    """Each image's place in the order of the COCO ids."""
    ids = np.array(list(truth.coco_ids()[0].values()), object)  # text, or numbers of any size
    return ids.argsort().argsort()
