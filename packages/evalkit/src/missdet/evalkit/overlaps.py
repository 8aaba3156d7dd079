"""Boxes as arrays, and the overlaps between those of two tables."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from missdet.splits.dataset import CORNERS, Dataset

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class BoxArrays:
    """N boxes: `corners` [4, N], and the places of their images and classes in the ground truth.

    Only boxes with the same number in `groups` are compared.
    """

    corners: Floats
    images: Indices
    labels: Indices
    groups: Indices

    @classmethod
    def of(cls, table: pl.DataFrame, truth: Dataset) -> "BoxArrays":
        """A table's boxes, grouped by image and class."""
        known = {"image": pl.Enum(truth.images["id"]), "label": pl.Enum(truth.classes)}
        codes = table.select(
            pl.col(column).cast(names, strict=False).to_physical().cast(pl.Int64)
            for column, names in known.items()
        )
        if any(column.has_nulls() for column in codes):
            truth.require_known(table, "detections")
        images, labels = (column.to_numpy() for column in codes)
        corners = table.select(CORNERS).to_numpy(order="fortran").T
        return cls(corners, images, labels, images * len(truth.classes) + labels)


def overlaps(
    these: BoxArrays, those: BoxArrays, regions: Flags | None = None
) -> Iterator[tuple[Indices, Indices, Floats]]:
    """Every pair within a group, in rounds of (rows of `these`, rows of `those`, IoU).

    Round k tries the k-th of `those` in every group at once, so no row of `these` occurs twice in
    it, and memory stays linear however crowded an image is. With one of `those` that `regions`
    marks, the overlap is the share of the other box that lies inside it.
    """
    order = np.argsort(those.groups, kind="stable")
    ranked = np.append(those.groups[order], -1)  # the end belongs to no group
    rows = np.flatnonzero(np.isin(these.groups, ranked))
    cursors = np.searchsorted(ranked[:-1], these.groups[rows])
    while len(rows):
        others = order[cursors]
        a, b = these.corners.take(rows, axis=1), those.corners.take(others, axis=1)
        width, height = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(min=0)
        shared = width * height
        whole = area(a) + area(b) - shared
        if regions is not None:
            whole = np.where(regions[others], area(a), whole)
        # A box that is inverted or has no area shares nothing.
        yield rows, others, np.divide(shared, whole, out=np.zeros_like(shared), where=shared > 0)
        remaining = ranked[cursors + 1] == ranked[cursors]
        rows, cursors = rows[remaining], cursors[remaining] + 1


def best_overlaps(these: BoxArrays, those: BoxArrays) -> tuple[Indices, Floats]:
    """For each of `these`, the first of `those` in its group with the highest IoU, and that IoU."""
    best, highest = np.zeros(len(these.groups), np.int64), np.zeros(len(these.groups))
    for rows, others, iou in overlaps(these, those):
        better = iou > highest[rows]
        best[rows[better]], highest[rows[better]] = others[better], iou[better]
    return best, highest


def area(corners: Floats) -> Floats:
    return (corners[2] - corners[0]) * (corners[3] - corners[1])
