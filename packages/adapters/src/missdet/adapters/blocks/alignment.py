"""Training on the source's labels, and on losses that make the two domains' features alike."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from missdet.adapters.batching import Batch
from missdet.adapters.blocks.cropping import equal_crops
from missdet.adapters.blocks.loss_terms import of_domain
from missdet.adapters.run import Run
from missdet.adapters.settings import Schedule
from missdet.adapters.supervised import Supervised
from missdet.detectors.batches import Features, Images, concat, part


@dataclass(frozen=True, kw_only=True)
class Aligning(Supervised):
    """What the methods with discriminators share."""

    schedule: Schedule = Schedule(
        steps=70_000, batch=1, rate=1e-3, backbone_rate=1, weight_decay=5e-4, milestones=(5 / 7,)
    )
    reversal: float = 1.0  # the strength of the reversed gradient
    dropout: float = 0.5

    def __post_init__(self) -> None:
        if self.reversal < 0 or not 0 <= self.dropout < 1:
            raise ValueError("reversal must not be negative, and dropout goes from 0 to below 1")


Viewing = Callable[[Images, Images], Images]


def aligned_views(run: Run, settings: Supervised) -> Viewing:
    """From a batch of each domain, B images each, to the images of one pass.

    Its first B are the source's, whole. Its last 2B are the two domains' at equal sizes, for the
    discriminators. Where all images have one size, no crops are needed and the parts overlap.
    """
    pictures = [*run.data.source.pictures, *run.data.target.pictures]
    alike = len({picture.size for picture in pictures}) == 1 == len(run.sizing.short)

    def views(source: Images, target: Images) -> Images:
        images = concat(source, target if alike else equal_crops(source, target))
        return run.strong(images) if settings.strong else images

    return views


def align(
    run: Run,
    settings: Aligning,
    domain_losses: Callable[[Features, Images], Mapping[str, Tensor]],
    *discriminators: nn.Module,
) -> None:
    """`domain_losses` gets the source's images and then the target's, with their features."""
    views = aligned_views(run, settings)

    def loss(source: Batch, target: Batch) -> dict[str, Tensor]:
        images, count = views(source.images, target.images), len(source.raw)
        features = run.detector.features(images)
        known = of_domain("source", run.detector.losses(part(features, 0, count), source.truth))
        return {**known, **domain_losses(part(features, -2 * count), part(images, -2 * count))}

    streams = run.stream(run.data.source), run.stream(run.data.target)
    extras = nn.ModuleList(discriminators)
    run.train("align", settings.schedule, loss, *streams, extras=extras, static=True)


def early_stage(run: Run, stride: int) -> int:
    """The backbone's first stage from this stride on. A frozen one cannot be aligned."""
    blank = run.hardware.move(Images(torch.zeros(1, 3, 64, 64), torch.full((1, 2), 64.0)))
    stages, strides = run.detector.eval().features(blank).stages, run.detector.stage_strides
    fitting = (
        at for at, stage in enumerate(stages) if stage.requires_grad and strides[at] >= stride
    )
    return next(fitting, len(stages) - 1)
