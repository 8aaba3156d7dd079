"""Which anchors and regions a step trains on, and what each should predict."""

from typing import NamedTuple

import torch
from torch import Tensor

from missdet.detectors.batches import EMPTY, Boxes
from missdet.detectors.ops.geometry import encode, iou, take

OBJECT, BACKGROUND = 0, 1
"""The labels of sampled anchors."""


class Sample(NamedTuple):
    """S anchors or regions for each image, foreground first."""

    places: Tensor  # [B, S] indices into the candidates
    xyxy: Tensor  # [B, S, 4]
    labels: Tensor  # [B, S] class index, the background's, or EMPTY where candidates ran out
    deltas: Tensor  # [B, S, 4] onto the matched box
    weights: Tensor  # [B, S] that box's weight, 1 for background and 0 for an empty slot


def image_mean(losses: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """[B, S] losses, weighted, and averaged over each image's filled slots."""
    return (losses * weights).sum(1) / (labels != EMPTY).sum(1).clamp(min=1)


def overlaps(truth: Boxes, candidates: Tensor) -> Tensor:
    """[B, M, N] IoU of each true box with each candidate; 0 for empty slots."""
    return iou(truth.xyxy * (truth.labels != EMPTY)[..., None], candidates)


def draw(foreground: Tensor, background: Tensor, count: int, share: float) -> tuple[Tensor, Tensor]:
    """Draw `count` of [B, N] candidates at random, at most `share` of them foreground.

    Returns their indices and ranks: from 2 for foreground, from 0 for background, else negative.
    """
    noise = torch.rand(foreground.shape, device=foreground.device)
    candidates = noise.shape[1]
    quota = min(int(count * share), candidates)
    least = noise.where(foreground, -1).topk(quota, sorted=False).values.amin(1, keepdim=True)
    rank = torch.where(foreground & (noise >= least), noise + 2, noise.where(background, -1))
    rank, index = rank.topk(min(count, candidates))
    return index, rank


def label(
    candidates: Tensor, truth: Boxes, match: Tensor, drawn: tuple[Tensor, Tensor], background: int
) -> Sample:
    """The targets of drawn [B, N, 4] candidates, given the [B, N] true box that each matches."""
    index, rank = drawn
    xyxy, match = take(candidates, index), match.gather(1, index)
    foreground, filled = rank >= 2, rank >= 0
    return Sample(
        index,
        xyxy,
        truth.labels.gather(1, match).where(foreground, background).where(filled, EMPTY),
        encode(take(truth.xyxy, match), xyxy),
        truth.weights.gather(1, match).where(foreground, filled),
    )
