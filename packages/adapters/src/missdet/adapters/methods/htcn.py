"""Hierarchical Transferability Calibration: alignment of locations, images and instances, with
the features weighted by how unsure the discriminators are."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from missdet.adapters.batching import Batch
from missdet.adapters.blocks import adversarial
from missdet.adapters.blocks.adversarial import (
    domain_loss,
    least_squares_loss,
    location_mean,
    middle,
    region_mean,
    reverse,
)
from missdet.adapters.blocks.alignment import Aligning, aligned_views, early_stage
from missdet.adapters.blocks.loss_terms import of_domain
from missdet.adapters.blocks.translation.training import Translating, learn_translator
from missdet.adapters.blocks.translation.translator import Translator
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.detectors.batches import Features, Images, part
from missdet.detectors.interface import TwoStageDetector


@dataclass(frozen=True, kw_only=True)
class Htcn(Aligning, Translating):
    interpolate: bool = True  # half of each domain's images are redrawn in the other's look
    weight: float = 1.0  # of all discriminators' losses
    middle_weight: float = 0.15
    instance_weight: float = 0.5
    focal: float = 3.0  # γ of the whole-image and instance losses
    proposals: int = 256  # of each image
    fused: int = 2048  # the width of an instance's features with their context
    local_widths: tuple[int, ...] = (256, 128)
    global_widths: tuple[int, ...] = (512, 128, 128)
    instance_widths: tuple[int, ...] = (100, 100)

    def __post_init__(self) -> None:
        Aligning.__post_init__(self)
        Translating.__post_init__(self)
        adversarial.check_widths(self.local_widths, self.global_widths, self.instance_widths)
        if min(self.weight, self.middle_weight, self.instance_weight, self.focal) < 0:
            raise ValueError("the weights and focal must not be negative")
        if min(self.proposals, self.fused) < 1:
            raise ValueError("proposals and fused must be at least 1")


@method(
    access="unlabelled",
    two_stage=True,
    batches=3.5,
    paper="Chen et al., Harmonizing Transferability and Discriminability, CVPR 2020",
)
def htcn(run: Run, settings: Htcn) -> None:
    detector, sets = run.detector_as(TwoStageDetector), (run.data.source, run.data.target)
    if settings.interpolate:
        there = learn_translator(run, settings, *sets)
        back = learn_translator(run, settings, *sets[::-1], name="translator back")
    early = early_stage(run, 4)
    later = min(early + 1, len(detector.stage_channels) - 1)
    local = adversarial.location_discriminator(
        detector.stage_channels[early], settings.local_widths
    )
    midway, whole = (
        adversarial.image_discriminator(channels, settings.global_widths, settings.dropout)
        for channels in (detector.stage_channels[later], middle(detector.map_channels))
    )
    context_width = settings.local_widths[-1] + 2 * settings.global_widths[-1]
    fuse = RandomFusion(detector.width, context_width, settings.fused)
    by_region = adversarial.vector_discriminator(
        settings.fused, settings.instance_widths, settings.dropout, norm=True
    )
    views = aligned_views(run, settings)

    def judged(discriminator: nn.Sequential, level: Tensor, top: int) -> tuple[Tensor, Tensor]:
        """Its logits, and what its `top` last layers make them from."""
        hidden = discriminator[:-top](reverse(level, settings.reversal))
        return discriminator[-top:](hidden).float(), hidden.detach().float()

    def loss(source: Batch, target: Batch) -> dict[str, Tensor]:
        plain, foreign, count = source.images, target.images, len(source.raw)
        if settings.interpolate:
            plain, foreign = half_redrawn(there, plain, foreign), half_redrawn(back, foreign, plain)
        images, pairs = views(plain, foreign), slice(-2 * count, None)
        features = detector.features(images)

        locations, local_context = judged(local, features.stages[early], 1)
        halfway, middle_context = judged(midway, features.stages[later], 2)
        features = calibrated(features, locations.detach(), halfway.detach())
        logits, global_context = judged(whole, middle(features.maps), 2)

        context = torch.cat([local_context.mean((2, 3)), middle_context, global_context], 1)
        both = part(features, pairs.start)
        boxes, valid = detector.proposals(both, settings.proposals)
        fused = fuse(detector.box_features(both, boxes), context[pairs])
        regions = by_region(reverse(fused, settings.reversal).flatten(0, 1)).view_as(valid)

        instance = region_mean(domain_loss(regions, settings.focal), valid)
        domain = {
            "local": location_mean(least_squares_loss(locations[pairs]), part(images, pairs.start)),
            "middle": settings.middle_weight * domain_loss(halfway[pairs]),
            "global": domain_loss(logits[pairs], settings.focal),
            "instance": settings.instance_weight * instance,
        }
        known = detector.losses(part(features, 0, count), source.truth)
        return of_domain("source", known) | {k: settings.weight * x for k, x in domain.items()}

    extras = nn.ModuleList([local, midway, whole, fuse, by_region])
    run.train("align", settings.schedule, loss, *map(run.stream, sets), extras=extras, static=True)


def half_redrawn(translator: Translator, images: Images, models: Images) -> Images:
    chosen = torch.rand_like(images.pixels[:, :1, :1, :1]) < 0.5
    redrawn = translator.redraw(images, models).pixels
    return images._replace(pixels=torch.where(chosen, redrawn, images.pixels))


def entropy(logits: Tensor) -> Tensor:
    return F.softplus(logits) - logits * logits.sigmoid()


def calibrated(features: Features, locations: Tensor, images: Tensor) -> Features:
    """Maps times 2 − H at each location, and times 1 + H for each image.

    H is the entropy of a discriminator's [B, 1, H, W] or [B] logits. Both factors are relative to
    their values at chance, so the detector is scored without them.
    """
    chance = math.log(2)
    local = (2 - entropy(locations)) / (2 - chance)
    weights = local * ((1 + entropy(images)) / (1 + chance))[:, None, None, None]
    maps = [
        level * F.interpolate(weights, level.shape[2:], mode="area").to(level.dtype)
        for level in features.maps
    ]
    return Features(features.stages, maps, features.sizes)


class RandomFusion(nn.Module):
    """Stands in for the outer product of two vectors: that of their fixed random projections."""

    of_regions: Tensor
    of_context: Tensor

    def __init__(self, regions: int, context: int, width: int) -> None:
        super().__init__()
        self.register_buffer("of_regions", torch.rand(regions, width) / width**0.5)
        self.register_buffer("of_context", torch.rand(context, width))

    def forward(self, regions: Tensor, context: Tensor) -> Tensor:
        """[B, R, regions] and [B, context] give [B, R, width]."""
        with torch.autocast(regions.device.type, enabled=False):
            return (regions.float() @ self.of_regions) * (context @ self.of_context)[:, None]
