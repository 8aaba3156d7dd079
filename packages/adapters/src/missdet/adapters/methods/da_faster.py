"""Alignment of the map's locations and of RoIs, with the two discriminators held to agree."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from missdet.adapters.batching import Batch
from missdet.adapters.blocks import adversarial
from missdet.adapters.blocks.adversarial import domain_loss, location_mean, middle, reverse
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.detectors.batches import EMPTY, concat, part
from missdet.detectors.interface import TwoStageDetector
from missdet.detectors.ops.sampling import image_mean


@dataclass(frozen=True, kw_only=True)
class DaFaster(adversarial.Aligning):
    reversal: float = 0.1
    consistency: float = 0.1  # the weight of the discriminators' disagreement
    image_widths: tuple[int, ...] = (512,)
    instance_widths: tuple[int, ...] = (1024, 1024)

    def __post_init__(self) -> None:
        super().__post_init__()
        adversarial.check_widths(self.image_widths, self.instance_widths)
        if self.consistency < 0:
            raise ValueError("consistency must not be negative")


@method(
    access="unlabelled",
    two_stage=True,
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

    def loss(source: Batch, target: Batch) -> dict[str, Tensor]:
        images, count = concat(source.images, target.images), len(source.raw)
        features = detector.features(run.strong(images) if settings.strong else images)
        # With no true box, a target image's regions are a random draw of its proposals.
        nothing = source.truth._replace(labels=torch.full_like(source.truth.labels, EMPTY))
        sample = detector.regions(features, concat(source.truth, nothing))
        hidden = detector.box_features(features, sample.xyxy)
        category, box = detector.region_losses(hidden, sample)
        objectness, anchor_box = detector.rpn.losses(part(features, 0, count), source.truth)

        locations = by_location(reverse(middle(features.maps), settings.reversal)).float()
        regions = by_region(reverse(hidden, settings.reversal).flatten(0, 1))
        regions = regions.float().view_as(sample.labels)
        gap = (regions.sigmoid() - location_mean(locations.sigmoid(), images)[:, None]).abs()
        return {
            "source": objectness + anchor_box + (category + box)[:count],
            "image": location_mean(domain_loss(locations), images),
            "instance": image_mean(domain_loss(regions), sample.labels, sample.labels != EMPTY),
            "consistency": image_mean(
                settings.consistency * gap, sample.labels, sample.labels != EMPTY
            ),
        }

    streams = run.stream(run.data.source), run.stream(run.data.target)
    extras = nn.ModuleList([by_location, by_region])
    run.train("align", settings.schedule, loss, *streams, extras=extras, static=True)
