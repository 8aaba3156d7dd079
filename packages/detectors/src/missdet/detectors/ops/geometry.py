"""Box arithmetic on x1, y1, x2, y2 in float32, for any leading dimensions."""

import math
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch
from torch import Tensor

_MAX_LOG_SCALE = math.log(1000 / 16)


def cached[**Inputs](make: Callable[Inputs, Tensor]) -> Callable[Inputs, Tensor]:
    """Without a bound, because CUDA graphs point into it; and not while an export traces."""
    stored: Any = cache(torch.inference_mode(False)(make))

    @wraps(make)
    def get(*inputs: Inputs.args, **named: Inputs.kwargs) -> Tensor:
        return (make if torch.compiler.is_exporting() else stored)(*inputs, **named)

    return get


@cached
def constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """A small tensor, copied to the device only once: a CUDA graph cannot hold such a copy."""
    return torch.tensor(values, device=device)


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def iou(a: Tensor, b: Tensor) -> Tensor:
    """[..., M, 4] and [..., N, 4] give [..., M, N]. Boxes with no area overlap nothing."""
    ax1, ay1, ax2, ay2 = a[..., None, :].unbind(-1)
    bx1, by1, bx2, by2 = b.movedim(-1, 0).contiguous()[..., None, :]
    width = torch.minimum(ax2, bx2).sub_(torch.maximum(ax1, bx1)).clamp_(min=0)
    height = torch.minimum(ay2, by2).sub_(torch.maximum(ay1, by1)).clamp_(min=0)
    shared = width.mul_(height)
    union = (area(a)[..., None] + area(b)[..., None, :]).sub_(shared)
    return shared.div_(union.clamp_(min=1e-6))


def _centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    size = boxes[..., 2:] - boxes[..., :2]
    return boxes[..., :2] + size / 2, size


def encode(boxes: Tensor, references: Tensor) -> Tensor:
    """The deltas that move `references` onto `boxes`; finite for empty slots too."""
    centre, size = _centre_and_size(boxes)
    origin, unit = _centre_and_size(references)
    unit = unit.clamp(min=1e-3)
    return torch.cat([(centre - origin) / unit, (size.clamp(min=1e-3) / unit).log()], -1)


def decode(deltas: Tensor, references: Tensor) -> Tensor:
    origin, unit = _centre_and_size(references)
    centre = origin + deltas[..., :2] * unit
    half = deltas[..., 2:].clamp(max=_MAX_LOG_SCALE).exp() * unit / 2
    return torch.cat([centre - half, centre + half], -1)


def clip(boxes: Tensor, sizes: Tensor) -> Tensor:
    """[B, N, 4] boxes, cut to images of [B, 2] width and height."""
    return torch.minimum(boxes.clamp(min=0), sizes.repeat(1, 2)[:, None])


def wider_than(boxes: Tensor, least: float) -> Tensor:
    """True where both sides reach `least` pixels."""
    return (boxes[..., 2] - boxes[..., 0] >= least) & (boxes[..., 3] - boxes[..., 1] >= least)


def take(rows: Tensor, index: Tensor) -> Tensor:
    """From [B, N, D], the rows at [B, M]."""
    return rows.gather(1, index[..., None].expand(-1, -1, rows.shape[-1]))


def best(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Of [B, N] scores, the `count` highest or else all, and their places."""
    return scores.topk(torch.sym_min(count, scores.shape[1]))


def class_deltas(deltas: Tensor, labels: Tensor) -> Tensor:
    """From a predictor's deltas, [B, R, ..., 4] for [B, R, ...] labels; any for background."""
    index = labels.clamp(0, deltas.shape[2] - 1).view(*labels.shape[:2], -1, 1)
    return deltas.gather(2, index.expand(-1, -1, -1, 4)).view(*labels.shape, 4)
