"""Training a translator against a discriminator of small patches, with least-squares losses."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.utils.parametrizations import spectral_norm

from missdet.adapters.batching import Epochs, Stream
from missdet.adapters.blocks.cropping import windows
from missdet.adapters.blocks.translation.translator import (
    LOOK,
    REACH,
    Translator,
    bands,
    look,
)
from missdet.adapters.devices import derive
from missdet.adapters.imagesets import ImageSet
from missdet.adapters.run import Run
from missdet.adapters.settings import Schedule
from missdet.adapters.supervised import Supervised

_SIDE = 16  # of a patch
_MOST_IMAGES, _PATCHES = 512, 8192  # of each domain
_CLEAR_EDGE = 0.1  # a redrawn edge need not be stronger than this


@dataclass(frozen=True, kw_only=True)
class Translating(Supervised):
    """What the methods with a translator share."""

    translation: Schedule = Schedule(
        steps=1000,
        batch=64,
        optimiser="adam",
        rate=2e-3,
        momentum=0.5,
        weight_decay=0,
        decay="cosine",
        average=0.98,
    )
    keep_colours: float = 0.15  # the weight of the L1 loss on the blurred change
    keep_edges: float = 4.0  # and of the loss on edges that fade

    def __post_init__(self) -> None:
        if min(self.keep_colours, self.keep_edges) < 0:
            raise ValueError("keep_colours and keep_edges must not be negative")


class Patches(NamedTuple):
    pixels: Tensor  # [N, 3, side, side]
    bands: Tensor
    looks: Tensor  # of their whole images


def _patch_stream(run: Run, images: ImageSet, batch: int, seed: int) -> Stream:
    """Patches are cut once. A batch of many images' patches keeps their content from misleading."""
    whole, parts = run.stream(images, 8), []
    batches = -(-min(len(images), _MOST_IMAGES) // 8)
    rows = torch.arange(8).repeat(min(_PATCHES // (8 * batches), 64))
    random, side = torch.Generator().manual_seed(seed), _SIDE + 2 * REACH
    for position in range(batches):
        drawn = whole(seed, position).images
        room = (drawn.sizes[rows] - _SIDE + 1).clamp(min=1)
        corners = (torch.rand(room.shape, generator=random) * room).long()
        wide, inner = windows(drawn, rows, corners - REACH, side, side), slice(REACH, -REACH)
        cut = wide[..., inner, inner].clone(), bands(wide)[:, inner, inner].clone()
        parts.append((*cut, look(drawn)[rows]))
    patches = [torch.cat(column) for column in zip(*parts, strict=True)]
    epochs = Epochs([0] * len(patches[0]), batch)
    return lambda seed, position: Patches(*(each[epochs(seed, position)] for each in patches))


class Discriminator(nn.Module):
    """Near 1 for a patch of a target image with the given look, and near 0 for a redrawn one."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for conv in nn.Conv2d(6, 32, 4, 2), nn.Conv2d(32, 32, 3), nn.Conv2d(32, 64, 3):
            nn.init.kaiming_normal_(conv.weight, 0.2)
            self.body.extend([spectral_norm(conv), nn.LeakyReLU(0.2)])
        self.direction = nn.Linear(LOOK, 64)
        nn.init.zeros_(self.direction.weight)
        nn.init.normal_(self.direction.bias, std=0.1)

    def forward(self, pixels: Tensor, looks: Tensor) -> Tensor:
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        # Fine detail is faint beside the colours, so it gets channels of its own.
        detail = pixels - F.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False)
        hidden = self.body(torch.cat([4 * pixels - 2, (32 * detail).asinh()], 1))
        return 0.5 + (hidden * self.direction(looks)[..., None, None]).sum(1)


def _edges(pixels: Tensor) -> Tensor:
    """[B, 1, H / 4, W / 4]: the strongest slope nearby, blind to the finest texture."""
    down, across = torch.gradient(F.avg_pool2d(pixels, 2), dim=(2, 3))
    return F.max_pool2d((down.abs() + across.abs()).mean(1, keepdim=True), 2)


def learn_translator(
    run: Run, settings: Translating, source: ImageSet, target: ImageSet, name: str = "translator"
) -> Translator:
    """From `source`'s look to `target`'s. It reads no label."""
    translator, discriminator = Translator(), Discriminator()

    def loss(plain: Patches, real: Patches) -> dict[str, Tensor]:
        with torch.autocast(plain.pixels.device.type, enabled=False):
            drawn = translator(*plain, real.looks)
            # Clipped, yet with a little gradient, so that a pixel can come back into range.
            leaky = drawn.clamp(0, 1).lerp(drawn, 0.1)
            shown = leaky + (drawn.clamp(0, 1) - leaky).detach()
            both = torch.cat([real.pixels, shown.detach()])
            of_real, of_drawn = discriminator(both, real.looks.repeat(2, 1)).chunk(2)
            fixed = {name: value.detach() for name, value in discriminator.named_parameters()}
            faded = _edges(plain.pixels).clamp(max=_CLEAR_EDGE) - _edges(shown)
            return {
                "discriminator": (of_real - 1) ** 2 + of_drawn**2,
                "translator": (functional_call(discriminator, fixed, (shown, real.looks)) - 1) ** 2,
                "colours": settings.keep_colours * F.avg_pool2d(drawn - plain.pixels, 8).abs(),
                "edges": settings.keep_edges * faded.relu(),
            }

    streams = (
        _patch_stream(run, images, settings.translation.batch, derive(run.seed, "patches", domain))
        for domain, images in enumerate((source, target))
    )
    run.train(
        name,
        settings.translation,
        loss,
        *streams,
        model=translator,
        settings=(settings.keep_colours, settings.keep_edges),
        extras=discriminator,
    )
    return translator.eval()
