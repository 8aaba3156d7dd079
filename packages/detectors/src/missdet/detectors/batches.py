"""The tensors that detectors exchange: B images, each with M slots for boxes."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

EMPTY = -1
"""The label of a slot that holds no box."""


class Images(NamedTuple):
    """Images padded on the right and below to one size."""

    pixels: Tensor  # [B, 3, H, W] RGB from 0 to 1
    sizes: Tensor  # [B, 2] width and height before padding, as floats

    def inside(self) -> Tensor:
        """[B, 1, H, W], true where a pixel is not padding."""
        height, width = self.pixels.shape[2:]
        columns = torch.arange(width, device=self.sizes.device) < self.sizes[:, :1]
        rows = torch.arange(height, device=self.sizes.device) < self.sizes[:, 1:]
        return rows[:, None, :, None] & columns[:, None, None, :]


class Boxes(NamedTuple):
    """What a detector is trained to find."""

    xyxy: Tensor  # [B, M, 4] pixels, float32
    labels: Tensor  # [B, M] class index, or EMPTY
    weights: Tensor  # [B, M] each box's factor in the losses


class Detections(NamedTuple):
    """What a detector found, best first."""

    xyxy: Tensor  # [B, M, 4] pixels, float32
    labels: Tensor  # [B, M] class index, or EMPTY
    scores: Tensor  # [B, M]

    def as_truth(self) -> Boxes:
        """These detections as pseudo-labels of weight 1."""
        return Boxes(self.xyxy, self.labels, torch.ones_like(self.scores))


class Proposals(NamedTuple):
    """The regions that a two-stage detector looks at."""

    xyxy: Tensor  # [B, P, 4], best first
    valid: Tensor  # [B, P], false where there were too few


class Losses(Mapping[str, Tensor]):
    """A detector's loss terms, each [B], under its family's names. They are attributes too.

    `regression` names the terms that fit boxes. The others decide what is an object, and which.
    """

    def __init__(self, terms: Mapping[str, Tensor], regression: Collection[str]) -> None:
        if unknown := set(regression) - set(terms):
            raise ValueError(f"the regression term {min(unknown)!r} is not among {list(terms)}")
        self._terms, self.regression = dict(terms), tuple(regression)

    def __getitem__(self, name: str) -> Tensor:
        return self._terms[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._terms)

    def __len__(self) -> int:
        return len(self._terms)

    def __getattr__(self, name: str) -> Tensor:
        if name not in (terms := vars(self).get("_terms", {})):
            raise AttributeError(f"this detector has no loss {name!r}, only {', '.join(terms)}")
        return terms[name]

    def __repr__(self) -> str:
        return f"Losses({self._terms}, regression={self.regression})"

    def _asdict(self) -> dict[str, Tensor]:
        return dict(self._terms)

    def total(self) -> Tensor:
        """[B]: the sum of the terms."""
        return reduce(torch.add, self.values())

    def classification(self) -> "Losses":
        """The terms that do not fit boxes, which are all that a pseudo-label should train."""
        return Losses({name: x for name, x in self.items() if name not in self.regression}, ())


@dataclass(frozen=True)
class Features:
    """A batch after the backbone and the neck. Maps are [B, C, H, W], finest first."""

    stages: list[Tensor]  # the backbone's
    maps: list[Tensor]  # the neck's, from which boxes are predicted
    sizes: Tensor  # as in Images

    @cached_property
    def cells(self) -> Tensor:
        """[B, cells, C]: every map's cells, row by row and map after map."""
        with torch.enable_grad():  # the first reader may be under no_grad, and a later one not
            flat = [level.permute(0, 2, 3, 1).flatten(1, 2) for level in self.maps]
            return torch.cat(flat, 1) if len(flat) > 1 else flat[0].contiguous()


def part[Parted: (Images, Features)](whole: Parted, start: int, stop: int | None = None) -> Parted:
    """Some of a batch's images, on the same canvas."""
    chosen = slice(start, stop)
    if isinstance(whole, Images):
        return Images(whole.pixels[chosen], whole.sizes[chosen])
    stages, maps = ([level[chosen] for level in levels] for levels in (whole.stages, whole.maps))
    return Features(stages, maps, whole.sizes[chosen])


def concat[Batched: (Images, Boxes)](*batches: Batched) -> Batched:
    """Several batches as one, padded to the largest, so that one pass serves them all."""
    fields = []
    for name, tensors in zip(batches[0]._fields, zip(*batches, strict=True), strict=True):
        shape = [
            max(sizes) for sizes in zip(*(tensor.shape[1:] for tensor in tensors), strict=True)
        ]
        fill = EMPTY if name == "labels" else 0
        fields.append(torch.cat([_grown(tensor, shape, fill) for tensor in tensors]))
    return type(batches[0])(*fields)


def _grown(tensor: Tensor, shape: list[int], fill: int) -> Tensor:
    lacking = [size - now for size, now in zip(shape, tensor.shape[1:], strict=True)]
    if not any(lacking):
        return tensor
    return F.pad(tensor, [side for count in reversed(lacking) for side in (0, count)], value=fill)
