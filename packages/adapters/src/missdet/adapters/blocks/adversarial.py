"""Gradient reversal, and the discriminators that tell the two domains apart behind it.

A batch holds the source's images and then as many of the target's. A logit is for the target.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from missdet.detectors.batches import Images


class _Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, strength: Tensor | float) -> Tensor:
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * -ctx.strength, None


def reverse(x: Tensor, strength: Tensor | float = 1.0) -> Tensor:
    """`x` itself, with its gradient multiplied by −`strength` (Ganin and Lempitsky, 2015)."""
    return _Reversal.apply(x, strength)


def ramp(iteration: Tensor, steps: int) -> Tensor:
    """2 / (1 + e^(−i / steps)) − 1, which rises from 0 towards 1."""
    return torch.tanh(iteration / (2 * steps))


def middle[Level](levels: Sequence[Level]) -> Level:
    """The level that is aligned: a detector's only map, or the one at stride 16 of a pyramid."""
    return levels[len(levels) // 2]


def check_widths(*layers: Sequence[int]) -> None:
    if any(min(widths, default=0) < 1 for widths in layers):
        raise ValueError("a discriminator needs at least one hidden width, and each at least 1")


def location_discriminator(
    channels: int, widths: Sequence[int], kernel: int = 1, leak: float = 0
) -> nn.Sequential:
    """From [B, channels, H, W] to [B, 1, H, W] logits."""
    layers: list[nn.Module] = []
    for before, after in pairwise((channels, *widths, 1)):
        layers += nn.Conv2d(before, after, kernel, padding=kernel // 2), nn.LeakyReLU(leak)
    return nn.Sequential(*layers[:-1]).to(memory_format=torch.channels_last)


def image_discriminator(channels: int, widths: Sequence[int], dropout: float) -> nn.Sequential:
    """From [B, channels, H, W] to [B] logits, halving the map at each width."""
    layers: list[nn.Module] = []
    for before, after in pairwise((channels, *widths)):
        # Padded apart: on a CPU in bf16, a strided convolution that pads a map one cell wide gives
        # a wrong gradient for its weight.
        layers += nn.ZeroPad2d(1), nn.Conv2d(before, after, 3, 2, bias=False)
        layers += nn.BatchNorm2d(after), nn.ReLU(), nn.Dropout(dropout)
    layers += nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], 1), nn.Flatten(0)
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def vector_discriminator(
    features: int, widths: Sequence[int], dropout: float = 0, norm: bool = False
) -> nn.Module:
    """From [N, features] to [N] logits."""
    layers: list[nn.Module] = []
    for before, after in pairwise((features, *widths)):
        normed = nn.BatchNorm1d(after) if norm else nn.Identity()
        layers += nn.Linear(before, after), normed, nn.ReLU(), nn.Dropout(dropout)
    return nn.Sequential(*layers, nn.Linear(widths[-1], 1), nn.Flatten(0))


def domain_errors(logits: Tensor) -> Tensor:
    """The logits of the wrong domain, in float32."""
    source, target = logits.float().chunk(2)
    return torch.cat([source, -target])


def domain_loss(logits: Tensor, focal: float = 0) -> Tensor:
    """The cross-entropy of each logit, or with `focal` as γ, its focal loss."""
    wrong = domain_errors(logits)
    return F.softplus(wrong) * (focal * F.logsigmoid(wrong)).exp() if focal else F.softplus(wrong)


def least_squares_loss(logits: Tensor) -> Tensor:
    """The squared probability of the wrong domain."""
    return domain_errors(logits).sigmoid() ** 2


def location_mean(values: Tensor, images: Images) -> Tensor:
    """[B] means of a [B, 1, H, W] map, leaving out padding."""
    inside = Images(values, images.sizes * (values.shape[3] / images.pixels.shape[3])).inside()
    return (values * inside).sum((1, 2, 3)) / inside.sum((1, 2, 3))


def region_mean(values: Tensor, valid: Tensor) -> Tensor:
    """[B] means of [B, R] values, over the slots that hold a proposal."""
    return (values * valid).sum(1) / valid.sum(1).clamp(min=1)
