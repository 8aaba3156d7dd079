"""Cutting windows out of a batch's images, on its device."""

import torch
from torch import Tensor

from missdet.detectors.batches import Images, concat

# A frozen backbone stores the maps of whole grey levels alone, and a random crop never recurs.
_OFF_WHOLE_LEVELS = 0.999


def windows(images: Images, rows: Tensor, corners: Tensor, width: int, height: int) -> Tensor:
    """[N, 3, height, width] from the images at [N] rows, from [N, 2] top left corners on.

    Past an image's edge its last pixels repeat: padding would be drawn as an outline.
    """
    last, device = images.sizes[rows].long() - 1, rows.device
    x, y = (
        (corners[:, axis, None] + torch.arange(side, device=device))
        .clamp(min=0)
        .minimum(last[:, axis, None])
        for axis, side in enumerate((width, height))
    )
    return images.pixels[rows[:, None, None], :, y[:, :, None], x[:, None, :]].permute(0, 3, 1, 2)


def equal_crops(source: Images, target: Images) -> Images:
    """Both batches as one, each pair of images cut at random to the size that they have in common.

    A network sees where an image ends. Were the domains padded differently, a discriminator could
    tell them apart by that alone, even from locations far inside.
    """
    both = concat(source, target)
    count, _, height, width = both.pixels.shape
    sizes = torch.minimum(source.sizes, target.sizes).repeat(2, 1)
    corners = ((both.sizes - sizes + 1) * torch.rand_like(sizes)).long()
    cut = windows(both, torch.arange(count, device=sizes.device), corners, width, height)
    return Images((cut * Images(cut, sizes).inside()).contiguous() * _OFF_WHOLE_LEVELS, sizes)
