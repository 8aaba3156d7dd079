"""Padding a pass's batches to one of a few shapes, so that CUDA graphs can replay it.

A graph serves one shape, and real photos at several scales give thousands. The shapes to come
follow from the seed, so the buckets are fitted to them before training starts.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from missdet.adapters.batching import ImageStream, Shape, Stream

_MOST_BUCKETS = 32
_PASSES_PER_BUCKET = 50  # each bucket's first pass runs without a graph
_MOST_GROWTH = 1.15  # in pixels, beyond which graphs would not pay for their padding
_FORESEEN = 2000  # passes
_SLOTS_PER_IMAGE = 512  # roughly, as many box slots cost as much as the image itself


class Passes:
    """Draws each pass's batches: one from each stream, with that stream's seed."""

    def __init__(self, streams: Sequence[Stream], seeds: Sequence[int]) -> None:
        self.streams = list(zip(streams, seeds, strict=True))
        self.buckets: list[Shape] = []  # the cheapest first

    def __call__(self, position: int) -> list[Any]:
        shape = self.bucket(self.least_shape(position)) if self.buckets else None
        return [
            draw(seed, position, shape) if isinstance(draw, ImageStream) else draw(seed, position)
            for draw, seed in self.streams
        ]

    def least_shape(self, position: int) -> Shape:
        """That holds all of a pass's images. Methods join them on such a canvas in any case."""
        shapes = (
            draw.shape(seed, position)
            for draw, seed in self.streams
            if isinstance(draw, ImageStream)
        )
        return Shape(*map(max, zip(*shapes, strict=True)))

    def bucket(self, least: Shape) -> Shape:
        """The cheapest that holds a shape. One that was not foreseen may fit none, and stays."""
        holding = (b for b in self.buckets if all(x >= y for x, y in zip(b, least, strict=True)))
        return next(holding, least)

    def fit_buckets(self, passes: int) -> bool:
        """Gives whether graphs would replay most of so many passes. If not, nothing is padded."""
        if not any(isinstance(draw, ImageStream) for draw, _ in self.streams):
            return True
        if not passes:
            return False
        shapes = [self.least_shape(position) for position in range(min(passes, _FORESEEN))]
        count = min(_MOST_BUCKETS, max(1, passes // _PASSES_PER_BUCKET))
        self.buckets = _cheapest_cover(shapes, count)
        if pixels(list(map(self.bucket, shapes))) > _MOST_GROWTH * pixels(shapes):
            self.buckets = []
        return bool(self.buckets)


def pixels(shapes: Sequence[Shape]) -> int:
    return sum(shape.width * shape.height for shape in shapes)


def _cost(shapes: NDArray[Any]) -> NDArray[Any]:
    return shapes[..., 0] * shapes[..., 1] * (1 + shapes[..., 2] / _SLOTS_PER_IMAGE)


def _cheapest_cover(shapes: Sequence[Shape], count: int) -> list[Shape]:
    """A shape that holds them all, and then greedily whichever saves most, up to `count`."""
    distinct, often = np.unique(shapes, axis=0, return_counts=True)
    offered = np.vstack([distinct, distinct.max(0)])
    holds = (offered[:, None] >= distinct).all(2)
    costs = np.where(holds, _cost(offered)[:, None], np.inf).astype(np.float32)
    chosen = [len(distinct)]
    while len(chosen) < count:
        savings = (costs[chosen].min(0) - costs).clip(min=0) @ often
        if not savings.any():
            break
        chosen.append(savings.argmax())
    return [
        Shape(*shape)
        for shape in sorted(offered[chosen].tolist(), key=lambda s: _cost(np.array(s)))
    ]
