"""Multi-adversarial Faster R-CNN: a discriminator on each late stage, and one on proposals."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from missdet.adapters.blocks import adversarial
from missdet.adapters.blocks.adversarial import (
    domain_errors,
    domain_loss,
    location_mean,
    region_mean,
    reverse,
)
from missdet.adapters.blocks.alignment import Aligning, align
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.settings import Schedule
from missdet.detectors.batches import Features, Images
from missdet.detectors.interface import TwoStageDetector


@dataclass(frozen=True, kw_only=True)
class Maf(Aligning):
    schedule: Schedule = Schedule(
        steps=70_000, batch=1, rate=1e-3, backbone_rate=1, weight_decay=5e-4, milestones=(4 / 7,)
    )
    reversal: float = 0.1  # before the stages' discriminators
    stages: int = 3  # the backbone's last ones are aligned
    stage_widths: tuple[int, ...] = (512,)
    proposals: int = 300  # of each image
    instance_reversal: float = 0.3
    instance_weight: float = 0.1
    instance_widths: tuple[int, ...] = (1024, 1024)

    def __post_init__(self) -> None:
        super().__post_init__()
        adversarial.check_widths(self.stage_widths, self.instance_widths)
        if min(self.stages, self.proposals) < 1:
            raise ValueError("stages and proposals must be at least 1")
        if min(self.instance_reversal, self.instance_weight) < 0:
            raise ValueError("instance_reversal and instance_weight must not be negative")


@method(
    access="unlabelled",
    two_stage=True,
    batches=3,
    paper="He and Zhang, Multi-adversarial Faster-RCNN, ICCV 2019",
)
def maf(run: Run, settings: Maf) -> None:
    detector = run.detector_as(TwoStageDetector)
    strides = detector.stage_strides[-settings.stages :]
    by_stage = [
        stage_discriminator(channels, strides[-1] // stride, settings.stage_widths)
        for channels, stride in zip(detector.stage_channels[-len(strides) :], strides, strict=True)
    ]
    outputs = detector.classes + 1 + 4 * (1 if detector.agnostic else detector.classes)
    by_region = adversarial.vector_discriminator(
        detector.width + outputs, settings.instance_widths, settings.dropout
    )

    def domain_losses(features: Features, images: Images) -> dict[str, Tensor]:
        losses, stages = {}, features.stages[-len(strides) :]
        for stride, stage, discriminator in zip(strides, stages, by_stage, strict=True):
            logits = discriminator(reverse(stage, settings.reversal))
            losses[f"stride {stride}"] = location_mean(domain_loss(logits), images)

        # A proposal is its features, its class probabilities and its box deltas together.
        boxes, valid = detector.proposals(features, settings.proposals)
        hidden = detector.box_features(features, boxes)
        scores, deltas = detector.predict(hidden)
        aggregated = torch.cat([hidden.float(), scores.softmax(-1), deltas.flatten(2)], -1)
        logits = weighted_reversal(by_region, aggregated, settings.instance_reversal)
        instance = settings.instance_weight * region_mean(domain_loss(logits), valid)
        return losses | {"instance": instance}

    align(run, settings, domain_losses, *by_stage, by_region)


class ScaleReduction(nn.Module):
    """Shrinks a map and loses none of its places: fewer channels, then neighbours as channels."""

    def __init__(self, channels: int, factor: int) -> None:
        super().__init__()
        self.factor, self.narrow = factor, nn.Conv2d(channels, max(1, channels // factor), 1)
        self.channels = self.narrow.out_channels * factor**2

    def forward(self, level: Tensor) -> Tensor:
        down, across = (-side % self.factor for side in level.shape[2:])
        return F.pixel_unshuffle(
            F.pad(self.narrow(level).relu(), (0, across, 0, down)), self.factor
        )


def stage_discriminator(channels: int, factor: int, widths: tuple[int, ...]) -> nn.Module:
    """Judges each location of a stage, once that is `factor` times as coarse."""
    if factor == 1:
        return adversarial.location_discriminator(channels, widths)
    reduction = ScaleReduction(channels, factor)
    return nn.Sequential(reduction, adversarial.location_discriminator(reduction.channels, widths))


def weighted_reversal(discriminator: nn.Module, regions: Tensor, strength: float) -> Tensor:
    """[B, R] logits of [B, R, D]. The surer of a region's domain, the stronger its reversal."""
    weights = torch.empty_like(regions[..., :1])  # the backward pass reads what is put in below
    logits = discriminator(reverse(regions, weights).flatten(0, 1)).view(regions.shape[:2])
    weights.copy_(strength * (-domain_errors(logits.detach())).sigmoid()[..., None])
    return logits
