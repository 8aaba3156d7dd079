"""From image sets to padded batches, in an order that follows from a seed and a position."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from missdet.adapters.errors import AccessError
from missdet.adapters.imagesets import ImageSet, Objects, Picture
from missdet.detectors.batches import EMPTY, Boxes, Images
from missdet.detectors.ops.resizing import padded, scaled_size
from missdet.detectors.settings import Sizing

Stream = Callable[[int, int], Any]
"""Gives the batch, any nest of tensors, for a seed and a position. It keeps no state, so
training can resume anywhere and threads can work ahead."""

_SWEEP_PIXELS = 2**19  # in one batch outside training, on a CPU


class Batch(NamedTuple):
    """The weak view of some images."""

    raw: Tensor  # [B, 3, H, W] uint8
    sizes: Tensor  # [B, 2] width and height before padding
    boxes: Boxes | None

    @property
    def images(self) -> Images:
        return Images(self.raw.float().div_(255), self.sizes)

    @property
    def truth(self) -> Boxes:
        if self.boxes is None:
            raise AccessError("this batch comes from a set that has no labels")
        return self.boxes


class Shape(NamedTuple):
    """What a batch is padded to."""

    width: int
    height: int
    slots: int  # for each image's boxes


def _scaled(picture: Picture, short: int, sizing: Sizing) -> tuple[int, int]:
    return scaled_size(*picture.size, short, sizing.long)


def _canvas(size: Sequence[int], sizing: Sizing) -> tuple[int, int]:
    width, height = (padded(side, sizing.pad) for side in size)
    return width, height


def _least_shape(images: ImageSet, short: int, sizing: Sizing) -> Shape:
    widths, heights = zip(*(_scaled(p, short, sizing) for p in images.pictures), strict=True)
    boxes = max(len(found.labels) for found in images.objects) if images.labelled else 0
    # Slots come in powers of two, so that batches have few different shapes.
    slots = 1 << max(2, (boxes - 1).bit_length())
    return Shape(*_canvas((max(widths), max(heights)), sizing), slots)


def _padded_boxes(
    objects: Sequence[Objects], slots: int, scales: NDArray[Any], mirrors: NDArray[Any]
) -> Boxes:
    xyxy = np.zeros((len(objects), slots, 4), np.float32)
    labels = np.full((len(objects), slots), EMPTY)
    weights = np.zeros((len(objects), slots), np.float32)
    for row, found in enumerate(objects):
        count = len(found.labels)
        xyxy[row, :count], labels[row, :count], weights[row, :count] = found
    xyxy *= np.tile(scales, 2)[:, None]
    flipped = mirrors > 0
    xyxy[flipped, :, ::2] = mirrors[flipped, None, None] - xyxy[flipped, :, 2::-2]
    return Boxes(*map(torch.from_numpy, (xyxy, labels, weights)))


def collate(
    images: ImageSet,
    short: int,
    sizing: Sizing,
    flips: NDArray[np.bool_],
    shape: Shape | None = None,
) -> Batch:
    """A whole set as one batch, scaled to a short side and mirrored where `flips` says."""
    sizes = [_scaled(picture, short, sizing) for picture in images.pictures]
    frames = np.array(sizes, np.float32)
    width, height, slots = shape or _least_shape(images, short, sizing)
    raw = np.zeros((len(images), 3, height, width), np.uint8)
    for row, (picture, size) in enumerate(zip(images.pictures, sizes, strict=True)):
        raw[row, :, : size[1], : size[0]] = picture.pixels(size)[:, :, :: -1 if flips[row] else 1]
    boxes = None
    if images.labelled:
        scales = frames / [picture.size for picture in images.pictures]
        boxes = _padded_boxes(images.objects, slots, scales, frames[:, 0] * flips)
    return Batch(torch.from_numpy(raw), torch.from_numpy(frames), boxes)


class Epochs:
    """Index batches that visit every item once an epoch, keeping items of one kind together.

    With `fill`, an epoch's short batch is filled up with items from its other batches.
    """

    def __init__(self, kinds: Sequence[int] | NDArray[Any], batch: int, fill: bool = True) -> None:
        if not len(kinds):
            raise ValueError("cannot draw batches from an empty set")
        self.kinds, self.batch, self.fill = np.asarray(kinds), batch, fill
        self.length = -(-len(kinds) // batch)
        self._epoch = lru_cache(2)(self._shuffled)

    def _shuffled(self, seed: int, epoch: int) -> list[NDArray[np.int64]]:
        random = np.random.default_rng([seed, epoch])
        order = random.permutation(len(self.kinds))
        if self.fill:
            order = np.resize(order, self.length * self.batch)
        order = order[np.argsort(self.kinds[order], kind="stable")]
        return [order[at * self.batch :][: self.batch] for at in random.permutation(self.length)]

    def __call__(self, seed: int, position: int) -> NDArray[np.int64]:
        epoch, within = divmod(position, self.length)
        return self._epoch(seed, epoch)[within]


class ImageStream:
    """Training batches of like-shaped images, each at one of the short sides, flipped at random."""

    def __init__(
        self, images: ImageSet, batch: int, sizing: Sizing, flip: bool, fill: bool = True
    ) -> None:
        self.images, self.sizing, self.flip = images, sizing, flip
        shapes = [_canvas(_scaled(p, sizing.short[0], sizing), sizing) for p in images.pictures]
        self.epochs = Epochs([width - height for width, height in shapes], batch, fill)

    def _choose(self, seed: int, position: int) -> tuple[ImageSet, int, NDArray[np.bool_]]:
        chosen = self.images.select(self.epochs(seed, position))
        random = np.random.default_rng([seed, position, 1])
        short = self.sizing.short[random.integers(len(self.sizing.short))]
        return chosen, short, (random.random(len(chosen)) < 0.5) & self.flip

    def shape(self, seed: int, position: int) -> Shape:
        """The least that holds a batch. No image is opened."""
        chosen, short, _ = self._choose(seed, position)
        return _least_shape(chosen, short, self.sizing)

    def __call__(self, seed: int, position: int, shape: Shape | None = None) -> Batch:
        chosen, short, flips = self._choose(seed, position)
        return collate(chosen, short, self.sizing, flips, shape)


def sweep_order(images: ImageSet, sizing: Sizing, device: torch.device) -> Iterator[list[int]]:
    """Every index once, in batches of one padded size: no result depends on another image."""
    shapes = [_canvas(_scaled(p, sizing.test_short, sizing), sizing) for p in images.pictures]
    pixels = _SWEEP_PIXELS * (4 if device.type == "cuda" else 1)
    by_shape = sorted(range(len(images)), key=shapes.__getitem__)
    for (width, height), group in groupby(by_shape, shapes.__getitem__):
        indices, batch = list(group), max(1, pixels // (width * height))
        yield from (indices[start : start + batch] for start in range(0, len(indices), batch))
