"""Strong alignment of early features at every location, and weak alignment of whole images."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from missdet.adapters.batching import Batch
from missdet.adapters.blocks import adversarial
from missdet.adapters.blocks.adversarial import (
    domain_errors,
    domain_loss,
    location_mean,
    middle,
    reverse,
)
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.detectors.batches import Images, concat, part


@dataclass(frozen=True, kw_only=True)
class StrongWeak(adversarial.Aligning):
    weight: float = 1.0  # of both discriminators' losses
    focal: float = 5.0  # γ of the whole-image loss
    local_stride: int = 4  # the early features are the first stage from this stride that trains
    local_widths: tuple[int, ...] = (256, 128)
    global_widths: tuple[int, ...] = (512, 128, 128)

    def __post_init__(self) -> None:
        super().__post_init__()
        adversarial.check_widths(self.local_widths, self.global_widths)
        if min(self.weight, self.focal) < 0:
            raise ValueError("weight and focal must not be negative")


@method(access="unlabelled", paper="Saito et al., Strong-Weak Distribution Alignment, CVPR 2019")
def strong_weak(run: Run, settings: StrongWeak) -> None:
    detector, early = run.detector, _early_stage(run, settings.local_stride)
    local = adversarial.location_discriminator(
        detector.stage_channels[early], settings.local_widths
    )
    whole = adversarial.image_discriminator(
        middle(detector.map_channels), settings.global_widths, settings.dropout
    )

    def loss(source: Batch, target: Batch) -> dict[str, Tensor]:
        images = concat(source.images, target.images)
        features = detector.features(run.strong(images) if settings.strong else images)
        locations = local(reverse(features.stages[early], settings.reversal))
        logits = whole(reverse(middle(features.maps), settings.reversal))
        return {
            "source": detector.losses(part(features, 0, len(source.raw)), source.truth).total(),
            "local": settings.weight
            * location_mean(domain_errors(locations).sigmoid() ** 2, images),
            "global": settings.weight * domain_loss(logits, settings.focal),
        }

    streams = run.stream(run.data.source), run.stream(run.data.target)
    extras = nn.ModuleList([local, whole])
    run.train("align", settings.schedule, loss, *streams, extras=extras, static=True)


def _early_stage(run: Run, stride: int) -> int:
    """A frozen stage cannot be aligned, so those are passed over."""
    blank = run.hardware.move(Images(torch.zeros(1, 3, 64, 64), torch.full((1, 2), 64.0)))
    stages, strides = run.detector.eval().features(blank).stages, run.detector.stage_strides
    fitting = (
        at for at, stage in enumerate(stages) if stage.requires_grad and strides[at] >= stride
    )
    return next(fitting, len(stages) - 1)
