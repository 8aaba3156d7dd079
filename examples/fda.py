"""Fourier domain adaptation: train on source images with the target's low frequencies."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from missdet.adapters.batching import Batch
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.settings import Settings
from missdet.detectors.batches import Images


@dataclass(frozen=True, kw_only=True)
class Fda(Settings):
    beta: float = 0.09  # half the side of the swapped square, as a share of the short side
    strong: bool = True  # then take the track's strong view


def restyle(image: Tensor, style: Tensor, beta: float) -> Tensor:
    """[3, H, W]: the image's phase, with the style's amplitude at the lowest frequencies."""
    height, width = image.shape[1:]
    style = F.interpolate(style[None], (height, width), mode="bilinear", antialias=True)[0]
    rows, columns = (torch.fft.fftfreq(n, 1 / n, device=image.device) for n in (height, width))
    low = torch.maximum(rows[:, None].abs(), columns.abs()).round() <= beta * min(height, width)
    spectrum = torch.fft.fft2(image)
    amplitude = torch.where(low, torch.fft.fft2(style).abs(), spectrum.abs())
    return torch.fft.ifft2(torch.polar(amplitude, spectrum.angle())).real.clamp(0, 1)


def unpadded(images: Images) -> list[Tensor]:
    """Each image without its padding, as a view of the batch."""
    sizes = images.sizes.long().tolist()
    return [pixels[:, :h, :w] for pixels, (w, h) in zip(images.pixels, sizes, strict=True)]


@method(access="unlabelled", paper="Yang and Soatto, FDA, CVPR 2020")
def fda(run: Run, settings: Fda) -> None:
    def loss(source: Batch, target: Batch) -> dict[str, Tensor]:
        images = source.images
        for image, style in zip(unpadded(images), unpadded(target.images), strict=True):
            image.copy_(restyle(image, style, settings.beta))
        features = run.detector.features(run.strong(images) if settings.strong else images)
        return run.detector.losses(features, source.truth)._asdict()

    streams = run.stream(run.data.source), run.stream(run.data.target)
    run.train("restyled", settings.schedule, loss, *streams)
