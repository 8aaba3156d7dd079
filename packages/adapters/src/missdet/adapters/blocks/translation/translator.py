"""A small network that redraws an image in the look of another.

It works pixel by pixel, on the image split into bands of detail. So it can smooth, sharpen,
recolour and draw outlines, but cannot move an object out of its box.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from missdet.adapters.blocks.cropping import windows
from missdet.detectors.batches import Images
from missdet.detectors.ops.geometry import constant

LOOK = 7  # numbers that describe an image's look
REACH = 14  # how many pixels away a band can see
_BANDS, _WIDTH = 14, 32
_BINOMIAL = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)


def look(images: Images) -> Tensor:
    """[B, LOOK] statistics of style, each scaled to a spread near 1. They hold no hue."""
    grey = images.pixels.mean(1, keepdim=True)
    colour = (images.pixels - grey).abs().mean(1, keepdim=True)
    edges = grey.diff(dim=2, prepend=grey[:, :, :1]).abs()
    edges += grey.diff(dim=3, prepend=grey[..., :1]).abs()
    maps = torch.cat([grey, grey**2, colour, edges, edges < 0.01, grey > 0.9, grey < 0.15], 1)
    means = (maps * images.inside()).sum((2, 3)) / images.sizes.prod(1, keepdim=True)
    light, squared, colour, edges, flat, white, black = means.unbind(1)
    contrast = (squared - light**2).clamp(min=0).sqrt()
    amounts = 4 * light - 2, 12 * contrast - 3, 8 * colour.sqrt() - 2, 12 * edges.sqrt() - 3
    return torch.stack([*amounts, 4 * flat - 1, 4 * white - 1, 4 * black - 1], 1)


def _blurred(pixels: Tensor, spacing: int) -> Tensor:
    taps = constant(_BINOMIAL, pixels.device).expand(3, 1, 1, 5)
    pixels = F.pad(pixels, (2 * spacing,) * 4, mode="replicate")
    for kernel in taps, taps.mT:
        pixels = F.conv2d(pixels, kernel, dilation=spacing, groups=3)
    return pixels


def bands(pixels: Tensor) -> Tensor:
    """[B, H, W, 14]: detail at three scales, the image without it, and edges at two scales."""
    levels = [pixels.contiguous(memory_format=torch.channels_last)]
    for spacing in 1, 2, 4:
        levels.append(_blurred(levels[-1], spacing))
    details = [16 * (fine - coarse) for fine, coarse in pairwise(levels)]
    slopes = (torch.gradient(level.mean(1, keepdim=True), dim=(2, 3)) for level in levels[1:3])
    edges = [24 * torch.hypot(*slope) for slope in slopes]
    return torch.cat([x.permute(0, 2, 3, 1) for x in (*details, 4 * levels[-1] - 2, *edges)], 3)


class Translator(nn.Module):
    """Two hidden layers, which the image's own look and the wanted one scale and shift.

    For each pixel it gives a change of colour, and how far to go towards white and towards black.
    """

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise((_BANDS, _WIDTH, _WIDTH)))
        self.direct, self.last = nn.Linear(_BANDS, 5, bias=False), nn.Linear(_WIDTH, 5)
        self.style = nn.Sequential(nn.Linear(2 * LOOK, 64), nn.ReLU(), nn.Linear(64, 4 * _WIDTH))
        for layer in self.hidden.children():
            nn.init.kaiming_normal_(layer.get_parameter("weight"), 0.2)
        for layer in self.direct, self.last, self.style[-1]:
            for parameter in layer.parameters():
                nn.init.zeros_(parameter)

    def forward(self, pixels: Tensor, detail: Tensor, own: Tensor, wanted: Tensor) -> Tensor:
        """[B, 3, H, W] pixels with their `bands`, redrawn, and not yet clipped to 0 to 1."""
        styles = self.style(torch.cat([own, wanted], 1)).view(len(pixels), 2, 2, 1, _WIDTH)
        x = flat = detail.flatten(1, 2)
        for layer, style in zip(self.hidden, styles.unbind(1), strict=True):
            (weight, bias), (scale, shift) = layer.parameters(), style.unbind(1)
            x = torch.baddbmm(bias + shift, x, weight.T * (1 + scale)).relu_()
        outputs = (self.direct(flat) + self.last(x)).mT.unflatten(2, pixels.shape[2:])
        black, white = torch.sigmoid(2 * outputs[:, 3:] - 3).split(1, 1)
        drawn = pixels + 0.05 * outputs[:, :3]
        return (drawn + white * (1 - drawn)) * (1 - black)

    def redraw(self, images: Images, models: Images) -> Images:
        """Each image in the look of the model at its place."""
        (count, _, height, width), device = images.pixels.shape, images.pixels.device
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            rows = torch.arange(count, device=device)
            pixels = windows(images, rows, rows.new_zeros(count, 2), width, height)
            drawn = self(pixels, bands(pixels), look(images), look(models))
            return images._replace(pixels=(drawn.clamp_(0, 1) * images.inside()).contiguous())
