"""Alignment of the map's locations and of RoIs, with the two discriminators held to agree."""

from dataclasses import dataclass

from torch import Tensor

from missdet.adapters.blocks import adversarial
from missdet.adapters.blocks.adversarial import (
    domain_loss,
    location_mean,
    middle,
    region_mean,
    reverse,
)
from missdet.adapters.blocks.alignment import Aligning, align
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.detectors.batches import Features, Images
from missdet.detectors.interface import TwoStageDetector


@dataclass(frozen=True, kw_only=True)
class DaFaster(Aligning):
    reversal: float = 0.1
    consistency: float = 0.1  # the weight of the discriminators' disagreement
    proposals: int = 300  # of each image, for the per-RoI discriminator
    image_widths: tuple[int, ...] = (512,)
    instance_widths: tuple[int, ...] = (1024, 1024)

    def __post_init__(self) -> None:
        super().__post_init__()
        adversarial.check_widths(self.image_widths, self.instance_widths)
        if self.consistency < 0 or self.proposals < 1:
            raise ValueError("consistency must not be negative, and proposals must be at least 1")


@method(
    access="unlabelled",
    two_stage=True,
    batches=3,
    paper="Chen et al., Domain Adaptive Faster R-CNN, CVPR 2018",
)
def da_faster(run: Run, settings: DaFaster) -> None:
    detector = run.detector_as(TwoStageDetector)
    by_location = adversarial.location_discriminator(
        middle(detector.map_channels), settings.image_widths
    )
    by_region = adversarial.vector_discriminator(
        detector.width, settings.instance_widths, settings.dropout
    )

    def domain_losses(features: Features, images: Images) -> dict[str, Tensor]:
        boxes, valid = detector.proposals(features, settings.proposals)
        hidden = reverse(detector.box_features(features, boxes), settings.reversal)
        regions = by_region(hidden.flatten(0, 1)).float().view_as(valid)
        locations = by_location(reverse(middle(features.maps), settings.reversal)).float()
        gap = (regions.sigmoid() - location_mean(locations.sigmoid(), images)[:, None]).abs()
        return {
            "image": location_mean(domain_loss(locations), images),
            "instance": region_mean(domain_loss(regions), valid),
            "consistency": settings.consistency * region_mean(gap, valid),
        }

    align(run, settings, domain_losses, by_location, by_region)
