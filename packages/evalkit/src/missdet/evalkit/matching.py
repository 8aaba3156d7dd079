"""Judge every detection against the ground truth by the VOC rules, at all IoU thresholds."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from missdet.evalkit.detections import SCHEMA
from missdet.evalkit.protocols import THRESHOLDS
from missdet.splits.dataset import CORNERS, Dataset, conform

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

FALSE, TRUE, IGNORED = 0, 1, 2


@dataclass(frozen=True)
class Matches:
    """N detections, ranked by class and then by falling score; equal scores keep their order.

    `outcomes` [thresholds, N] holds FALSE, TRUE or IGNORED. Class c has the columns from
    `starts[c]` to `starts[c + 1]`, and `positives[c]` boxes to find.
    """

    outcomes: NDArray[np.int8]
    starts: Indices
    positives: Indices


def match(truth: Dataset, detections: pl.DataFrame, strict: bool) -> Matches:
    """Match detections to boxes. With `strict`, an IoU equal to the threshold is a miss."""
    detections = conform(detections, SCHEMA, "detections")
    truth.require_known(detections, "detections")
    labels, groups = _codes(detections, truth)
    box_labels, box_groups = _codes(truth.boxes, truth)
    boxes, overlaps = _best_boxes(_corners(detections), groups, _corners(truth.boxes), box_groups)
    ignored = (truth.boxes["difficult"] | truth.boxes["crowd"]).to_numpy()

    keys = pl.DataFrame({"label": labels, "score": -detections["score"]})
    order = (
        keys.select(pl.arg_sort_by("label", "score", maintain_order=True)).to_series().to_numpy()
    )
    boxes, overlaps = boxes[order], overlaps[order]

    count = len(order)
    outcomes = np.full((len(THRESHOLDS), count), FALSE, np.int8)
    hits = np.arange(count)
    for outcome, threshold in zip(outcomes, THRESHOLDS, strict=True):
        # Thresholds rise, so each one's hits are among the previous one's.
        hits = hits[overlaps[hits] > threshold if strict else overlaps[hits] >= threshold]
        first = np.full(len(ignored), count)
        np.minimum.at(first, boxes[hits], hits)
        outcome[first[first < count]] = TRUE
        outcome[hits[ignored[boxes[hits]]]] = IGNORED

    classes = len(truth.classes)
    starts = np.concatenate([[0], np.bincount(labels, minlength=classes).cumsum()])
    return Matches(outcomes, starts, np.bincount(box_labels[~ignored], minlength=classes))


def _codes(table: pl.DataFrame, truth: Dataset) -> tuple[Indices, Indices]:
    """Each row's class index, and a number for its pair of image and class."""
    images, labels = (
        table[column].cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64)
        for column, names in (("image", truth.images["id"]), ("label", truth.classes))
    )
    return labels, images * len(truth.classes) + labels


def _corners(table: pl.DataFrame) -> Floats:
    """[4, rows]"""
    return table.select(CORNERS).to_numpy(order="fortran").T


def _best_boxes(
    corners: Floats, groups: Indices, box_corners: Floats, box_groups: Indices
) -> tuple[Indices, Floats]:
    """For each detection, the first box of its group with the highest IoU, and that IoU.

    Round k tries the k-th box of every group at once, so memory stays linear in the detections
    however crowded an image is.
    """
    order = np.argsort(box_groups, kind="stable")
    ranked = np.append(box_groups[order], -1)  # the end belongs to no group
    cursors = np.searchsorted(ranked[:-1], groups)
    best, overlaps = np.zeros(len(groups), np.int64), np.zeros(len(groups))
    active = np.arange(len(groups))
    while (remaining := ranked[cursors] == groups[active]).any():
        active, cursors = active[remaining], cursors[remaining]
        boxes = order[cursors]
        iou = _iou(corners.take(active, axis=1), box_corners.take(boxes, axis=1))
        better = iou > overlaps[active]
        best[active[better]], overlaps[active[better]] = boxes[better], iou[better]
        cursors += 1
    return best, overlaps


def _iou(a: Floats, b: Floats) -> Floats:
    """IoU [n] of paired boxes [4, n]; 0 for a box that is inverted or has no area."""
    width, height = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(min=0)
    shared = width * height
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0)
