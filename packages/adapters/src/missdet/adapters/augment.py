"""The strong view, for a whole batch on its device. Geometry stays, so boxes still hold."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from missdet.adapters.settings import Augment
from missdet.detectors.batches import Images
from missdet.detectors.ops.geometry import constant

_LUMA = (0.299, 0.587, 0.114)
# A quarter turn of hue, about the grey axis.
_QUARTER_TURN = tuple(value / 3**0.5 for value in (0, -1, 1, 1, 0, -1, -1, 1, 0))
# Each erasing's probability, least area as a share of the largest, and most extreme aspect ratio.
_ERASINGS = ((0.7, 0.25, 3.3), (0.5, 0.1, 6.0), (0.3, 0.1, 8.0))


def strong(images: Images, settings: Augment) -> Images:
    """Colour jitter (p = 0.8), grey, blur (p = 0.5) and three erasings, drawn for each image."""
    with torch.autocast(images.pixels.device.type, enabled=False):
        recoloured = settings.jitter or settings.hue or settings.grey
        pixels = _recolour(images, settings) if recoloured else images.pixels
        if settings.blur:
            pixels = _blur(pixels, settings.blur)
        if settings.erase:
            pixels = _erase(pixels, images.sizes, settings.erase)
    return Images(pixels, images.sizes)


def _recolour(images: Images, settings: Augment) -> Tensor:
    """Brightness, contrast, saturation and hue, composed into one affine map of RGB."""
    flat, device = images.pixels.flatten(2), images.pixels.device
    draws = torch.rand(6, len(flat), 1, 1, device=device)
    change = (2 * draws[:4] - 1) * (draws[4] < 0.8)
    brightness, contrast, saturation = 1 + settings.jitter * change[:3]
    angle = 2 * math.pi * settings.hue * change[3]
    luma, same = constant(_LUMA, device).expand(3, 3), torch.eye(3, device=device)
    turn = constant(_QUARTER_TURN, device).view(3, 3)
    hue = angle.cos() * same + (1 - angle.cos()) / 3 + angle.sin() * turn
    mix = luma + hue @ (same - luma) * saturation * (draws[5] >= settings.grey)
    mean = luma @ flat.sum(2, keepdim=True) / images.sizes.prod(1)[:, None, None]
    mapped = torch.baddbmm(brightness * (1 - contrast) * mean, brightness * contrast * mix, flat)
    return mapped.clamp_(0, 1).view_as(images.pixels)


def _blur(pixels: Tensor, largest: float) -> Tensor:
    radius = math.ceil(2 * largest)
    size, chance = torch.rand(2, len(pixels), 1, device=pixels.device)
    sigma = (largest * size * (chance < 0.5)).clamp(min=0.1)  # at 0.1, a pixel stays itself
    offsets = torch.arange(-radius, radius + 1, device=pixels.device)
    # The floor keeps the tails from turning denormal, which CPUs multiply very slowly.
    kernel = (-0.5 * (offsets / sigma) ** 2).clamp(min=-20).softmax(1)
    kernel = kernel[:, None].expand(-1, 3, -1).flatten(0, 1)
    planes = F.pad(pixels.flatten(0, 1)[None], (radius,) * 4, mode="replicate")
    planes = F.conv2d(planes, kernel[:, None, None, :], groups=len(kernel))
    return F.conv2d(planes, kernel[:, None, :, None], groups=len(kernel)).view_as(pixels)


def _erase(pixels: Tensor, sizes: Tensor, largest: float) -> Tensor:
    """Fill random rectangles with noise."""
    device = pixels.device
    chance, least, extreme = constant(sum(_ERASINGS, ()), device).view(3, 3).T
    draws = torch.rand(5, len(pixels), 3, device=device)
    area = (least + (1 - least) * draws[0]) * largest * sizes.prod(1, keepdim=True)
    area, ratio = area * (draws[1] < chance), extreme ** (2 * draws[2] - 1)
    spans = []
    for axis, squared in enumerate((area / ratio, area * ratio)):
        side = sizes[:, axis, None]
        length = torch.minimum(squared.sqrt(), side)
        start = draws[3 + axis] * (side - length)
        places = torch.arange(pixels.shape[3 - axis], device=device) - start[..., None]
        spans.append(((places >= 0) & (places < length[..., None])).float())
    covered = spans[1].mT @ spans[0] > 0
    return torch.where(covered[:, None], torch.rand_like(pixels[:1]), pixels)
