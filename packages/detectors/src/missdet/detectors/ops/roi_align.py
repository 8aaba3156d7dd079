"""Reading a batch's feature maps at chosen places: RoIAlign, and the patches around cells.

Both are sparse linear maps of the cells, so both run as `embedding_bag`, forward and backward,
on channels-last features in any precision.
"""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
import torchvision  # noqa: F401 (it registers its operators)
from torch import Tensor

from missdet.detectors.batches import Features
from missdet.detectors.ops.geometry import area, constant

_POINTS = 2  # sampling points along each side of a bin
# On one map up to this size a dense product beats the sparse one, and by far on tensor cores.
_DENSE_CELLS, _TENSOR_CORE_CELLS = 400, 4096
_SEPARABLE_VALUES = 2**17  # for each column of the map, between an export's two products
_GATHERED_VALUES, _MOST_GATHERS = 2**21, 100  # each look-up adds nodes to an export's graph


class _Mix(torch.autograd.Function):
    """out[i] = sum over t of weights[i, t] * rows[index[i, t]]."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(index, weights)
        ctx.rows = len(rows)
        return F.embedding_bag(index, rows.detach(), per_sample_weights=weights, mode="sum")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        # The transposed map is a set of bags too: no atomic additions, so it repeats exactly.
        index, weights = ctx.saved_tensors
        rows, order = index.flatten().sort(stable=True)
        starts = torch.searchsorted(rows, torch.arange(ctx.rows, device=rows.device))
        summed = F.embedding_bag(
            order // index.shape[1],
            gradient.contiguous(),
            starts,
            per_sample_weights=weights.flatten()[order],
            mode="sum",
        )
        return summed, None, None


def _mix(cells: Tensor, index: Tensor, weights: Tensor) -> Tensor:
    """From [B, cells, C], the weighted sums of the cells at [B, ..., taps], as [B, ..., C]."""
    images, count, channels = cells.shape
    first = torch.arange(0, images * count, count, device=cells.device)
    taps = index.shape[-1]
    rows = (index.flatten(1) + first[:, None]).int().view(-1, taps)
    mixed = _Mix.apply(cells.flatten(0, 1), rows, weights.to(cells.dtype).reshape(-1, taps))
    return mixed.view(*index.shape[:-1], channels)


def _layout(features: Features) -> tuple[Tensor, Tensor, Tensor]:
    """Each map's height, its width, and the index of its first cell."""
    heights, widths = zip(*(level.shape[2:] for level in features.maps), strict=True)
    starts = (0, *accumulate(h * w for h, w in zip(heights, widths, strict=True)))
    device = features.sizes.device
    return constant(heights, device), constant(widths, device), constant(starts[:-1], device)


def patches(features: Features, cell: Tensor) -> Tensor:
    """[B, S, 9, C]: the 3x3 cells around each of [B, S], zero past a map's edge."""
    heights, widths, starts = _layout(features)
    level = torch.bucketize(cell, starts, right=True)[..., None] - 1
    height, width, within = heights[level], widths[level], cell[..., None] - starts[level]
    tap = torch.arange(9, device=cell.device)
    y, x = within // width + tap // 3 - 1, within % width + tap % 3 - 1
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    index = (starts[level] + y * width + x).where(inside, cell[..., None])
    return _mix(features.cells, index[..., None], inside[..., None])


def _taps(low: Tensor, high: Tensor, cells: Tensor | int, bins: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the cells that each bin reads and their weights: [B, R, bins, taps]."""
    steps = (torch.arange(bins * _POINTS, device=low.device) + 0.5) / (bins * _POINTS)
    points = low - 0.5 + steps * (high - low)
    share = ((points >= -1) & (points <= cells)) / _POINTS
    points = points.clamp(min=0).clamp(max=cells - 1).nan_to_num()
    before = points.long()
    past = (points - before) * share
    index = torch.stack([before, (before + 1).clamp(max=cells - 1)], -1)
    shape = (*low.shape[:2], bins, 2 * _POINTS)
    return index.view(shape), torch.stack([share - past, past], -1).view(shape)


def roi_align(features: Features, boxes: Tensor, strides: tuple[int, ...], bins: int) -> Tensor:
    """Aligned RoIAlign of [B, R, 4] boxes, as [B, R, bins, bins, C].

    `strides` are those of the first maps. With several, a box's size picks its map (FPN's Eq. 1).
    """
    if torch.compiler.is_exporting():
        return _exported_roi_align(features.maps, boxes, strides, bins)
    cells = features.cells
    most = _TENSOR_CORE_CELLS if cells.is_cuda and cells.dtype == torch.bfloat16 else _DENSE_CELLS
    if len(strides) == 1 and cells.shape[1] <= most:
        return _dense_roi_align(cells, boxes / strides[0], features.maps[0].shape[2:], bins)
    return _mix(cells, *_bags(boxes, strides, _layout(features), bins))


def _bags(
    boxes: Tensor, strides: tuple[int, ...], layout: Iterable[Tensor], bins: int
) -> tuple[Tensor, Tensor]:
    """The cells that each bin reads and their weights: [B, R, bins, bins, taps]."""
    level = _levels(boxes, strides)[..., None]
    height, width, start = (values[level] for values in layout)
    x1, y1, x2, y2 = (boxes / constant(strides, boxes.device)[level]).split(1, -1)
    (y, down), (x, across) = _taps(y1, y2, height, bins), _taps(x1, x2, width, bins)
    row = start[..., None] + y * width[..., None]
    index = row[:, :, :, None, :, None] + x[:, :, None, :, None, :]
    return index.flatten(-2), _outer(down, across)


def _levels(boxes: Tensor, strides: tuple[int, ...]) -> Tensor:
    octave = (area(boxes).sqrt() / (14 * strides[0])).log2().add(1e-6).nan_to_num()
    return octave.clamp(0, len(strides) - 1).long()


def _exported_roi_align(
    maps: list[Tensor], boxes: Tensor, strides: tuple[int, ...], bins: int
) -> Tensor:
    """For one image. Every runtime has torchvision's operator, but runs it slowly."""
    if len(strides) > 1:
        return _gathered_roi_align(maps[: len(strides)], boxes, strides, bins)
    if boxes.shape[1] * bins * maps[0].shape[1] <= _SEPARABLE_VALUES:
        return _separable_roi_align(maps[0][0], boxes / strides[0], bins)
    pooled = torch.ops.torchvision.roi_align(
        maps[0].contiguous(), F.pad(boxes[0], (1, 0)), 1 / strides[0], bins, bins, _POINTS, True
    )
    return pooled.permute(0, 2, 3, 1)[None]


def _gathered_roi_align(
    maps: list[Tensor], boxes: Tensor, strides: tuple[int, ...], bins: int
) -> Tensor:
    """`embedding_bag` as look-ups and products, on as many bins at once as a cache holds."""
    cells = torch.cat([level.permute(0, 2, 3, 1).flatten(0, 2) for level in maps])
    heights, widths = (  # in a way that leaves them symbolic
        torch.cat([boxes.new_full((1,), level.shape[axis], dtype=torch.long) for level in maps])
        for axis in (2, 3)
    )
    starts = (heights * widths).cumsum(0) - heights * widths
    index, weights = _bags(boxes, strides, (heights, widths, starts), bins)
    taps, channels = index.shape[-1], cells.shape[1]
    step = max(_GATHERED_VALUES // (taps * channels), index.numel() // (taps * _MOST_GATHERS))
    parts = zip(
        index.view(-1, taps).split(step), weights.view(-1, 1, taps).split(step), strict=True
    )
    pooled = torch.cat([torch.bmm(shares, F.embedding(rows, cells)) for rows, shares in parts])
    return pooled.view(*boxes.shape[:2], bins, bins, channels)


def _outer(down: Tensor, across: Tensor) -> Tensor:
    """[B, R, bins, Y] and [B, R, bins, X] give [B, R, bins, bins, Y * X]."""
    return (down[:, :, :, None, :, None] * across[:, :, None, :, None, :]).flatten(-2)


def _cell_weights(boxes: Tensor, shape: torch.Size, bins: int) -> Iterator[Tensor]:
    """Each row's weight in each bin, [B, R, bins, H], and then each column's."""
    x1, y1, x2, y2 = boxes.split(1, -1)
    for low, high, size in (y1, y2, shape[0]), (x1, x2, shape[1]):
        index, weights = _taps(low, high, size, bins)
        yield weights.new_zeros(*index.shape[:3], size).scatter_add_(3, index, weights)


def _dense_roi_align(cells: Tensor, boxes: Tensor, shape: torch.Size, bins: int) -> Tensor:
    down, across = (axis.to(cells.dtype) for axis in _cell_weights(boxes, shape, bins))
    return (_outer(down, across).flatten(1, 3) @ cells).view(*boxes.shape[:2], bins, bins, -1)


def _separable_roi_align(level: Tensor, boxes: Tensor, bins: int) -> Tensor:
    """On one [C, H, W] map: a product over its rows, then one over its columns."""
    down, across = _cell_weights(boxes, level.shape[1:], bins)
    rows = down.flatten(0, 2) @ level.permute(1, 2, 0).flatten(1)
    return (across[0, :, None] @ rows.view(boxes.shape[1], bins, -1, len(level)))[None]
