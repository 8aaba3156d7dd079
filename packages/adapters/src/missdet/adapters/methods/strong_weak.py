"""Strong alignment of early features at every location, and weak alignment of whole images."""

from dataclasses import dataclass

from torch import Tensor

from missdet.adapters.blocks import adversarial
from missdet.adapters.blocks.adversarial import (
    domain_loss,
    least_squares_loss,
    location_mean,
    middle,
    reverse,
)
from missdet.adapters.blocks.alignment import Aligning, align, early_stage
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.detectors.batches import Features, Images


@dataclass(frozen=True, kw_only=True)
class StrongWeak(Aligning):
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


@method(
    access="unlabelled",
    batches=2.5,
    paper="Saito et al., Strong-Weak Distribution Alignment, CVPR 2019",
)
def strong_weak(run: Run, settings: StrongWeak) -> None:
    detector, early = run.detector, early_stage(run, settings.local_stride)
    local = adversarial.location_discriminator(
        detector.stage_channels[early], settings.local_widths
    )
    whole = adversarial.image_discriminator(
        middle(detector.map_channels), settings.global_widths, settings.dropout
    )

    def domain_losses(features: Features, images: Images) -> dict[str, Tensor]:
        locations = local(reverse(features.stages[early], settings.reversal))
        logits = whole(reverse(middle(features.maps), settings.reversal))
        return {
            "local": settings.weight * location_mean(least_squares_loss(locations), images),
            "global": settings.weight * domain_loss(logits, settings.focal),
        }

    align(run, settings, domain_losses, local, whole)
