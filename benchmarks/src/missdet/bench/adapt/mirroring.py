"""Finding out from the labelled objects whether a mirror would change their class.

Each object becomes a small map of its edges' directions. If a class faces either way, an object's
nearest neighbour is as often a mirrored object as a real one. Characters and arrows are not like
that, and the mirror image of one may be the nearest thing to another class.
"""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from missdet.bench.data.samples import Samples
from missdet.splits.images import load_image

_SIDE, _CELL, _DIRECTIONS = 24, 6, 8  # of an object's crop, and of its map of edges
_FEWEST, _MOST = 8, 30  # objects of a class that are looked at
_MOST_OBJECTS = 3000
_ONE_WAY = 0.9  # of a class's objects are nearest to a real one, and not to a mirrored one
_MOSTLY = (
    0.25  # of the classes: so many face one way only in text, and not by a photographer's habit
)

Maps = NDArray[np.float32]


def reason_not_to_flip(images: Samples, classes: tuple[str, ...]) -> str | None:
    """None if flips are safe. With too few objects to tell, they are not."""
    boxes = _chosen_boxes(images)
    if not len(boxes):
        return "there are too few objects to tell whether a mirror changes their class"
    labels, crops = boxes[:, 1].astype(int), _crops(images, boxes)
    maps, mirrored = _edge_maps(crops), _edge_maps(crops[:, :, ::-1])
    to_real, to_mirrored = maps @ maps.T, mirrored @ maps.T
    for similarity in to_real, to_mirrored:
        similarity[boxes[:, :1] == boxes[:, 0]] = -np.inf  # an image's objects share its look
    one_way = []
    for label in np.unique(labels):
        own = labels == label
        real, flipped = (each[own][:, own].max(1) for each in (to_real, to_mirrored))
        if np.mean(real > flipped) < _ONE_WAY:
            continue
        one_way.append(classes[label])
        nearest, likeness = to_mirrored[own].argmax(1), to_mirrored[own].max(1)
        # As like another class's objects as those are like each other.
        convincing = likeness >= to_real.max(1)[nearest] - 0.02
        for other, count in Counter(labels[nearest[convincing]]).most_common(1):
            if other != label and count >= own.sum() / 2:
                return f"a mirrored '{classes[label]}' looks like '{classes[other]}'"
    if len(one_way) >= _MOSTLY * len(np.unique(labels)):
        return (
            f"{len(one_way)} of {len(classes)} classes always face one way, as '{one_way[0]}' does"
        )
    return None


def _chosen_boxes(images: Samples) -> NDArray[np.float32]:
    """Rows of `images.boxes`: each class's first, for the classes that have enough."""
    assert images.boxes is not None
    labels = images.boxes[:, 1]
    most = int(np.clip(_MOST_OBJECTS // max(1, len(np.unique(labels))), _FEWEST, _MOST))
    groups = [np.flatnonzero(labels == label)[:most] for label in np.unique(labels)]
    rows = [row for group in groups if len(group) >= _FEWEST for row in group]
    return images.boxes[sorted(rows[: 2 * _MOST_OBJECTS])]


def _crops(images: Samples, boxes: NDArray[np.float32]) -> Maps:
    """[N, side, side] in grey, for boxes that are sorted by image."""

    def cut(row: int, corners: list[NDArray[np.float32]]) -> list[Image.Image]:
        grey = load_image(images.paths[row], least_side=256).convert("L")
        scale = np.tile(grey.size / images.sizes[row], 2)
        inside = np.minimum(corners * scale, np.tile(grey.size, 2))
        return [
            grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR, tuple(box)) for box in inside
        ]

    by_image = {row: [box[2:] for box in own] for row, own in groupby(boxes, lambda b: int(b[0]))}
    with ThreadPoolExecutor(4) as pool:
        crops = [crop for each in pool.map(cut, by_image, by_image.values()) for crop in each]
    return np.array(crops, np.float32)


def _edge_maps(crops: Maps) -> Maps:
    """[N, D] of unit length: how strong the edges of each direction are in each cell."""
    down, across = np.gradient(crops, axis=(1, 2))
    strength, angle = np.hypot(down, across), np.arctan2(down, across)
    directions = np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS
    edges = strength[..., None] * np.cos(angle[..., None] - directions) ** 8
    cells = edges.reshape(len(crops), _SIDE // _CELL, _CELL, _SIDE // _CELL, _CELL, -1).sum((2, 4))
    maps = np.sqrt(cells).reshape(len(crops), -1)
    maps -= maps.mean(1, keepdims=True)
    return (maps / (np.linalg.norm(maps, axis=1, keepdims=True) + 1e-6)).astype(np.float32)
