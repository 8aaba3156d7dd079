"""Self-training in stages: label the target, then train on both domains (CDG's Eq. 4)."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from missdet.adapters.batching import Batch
from missdet.adapters.blocks.box_tables import BoxTable, labelled_by
from missdet.adapters.blocks.loss_terms import of_domain
from missdet.adapters.run import Run
from missdet.adapters.settings import Schedule
from missdet.adapters.supervised import Supervised, image_losses

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Staged(Supervised):
    schedule: Schedule = Schedule(
        batch=1, rate=1e-3, backbone_rate=1, weight_decay=5e-4, milestones=(0.5, 0.75)
    )
    stages: int = 2
    epochs: int = 20  # of the smaller set, in each stage; with 0, a stage is `schedule.steps`
    mu: float = 2.0  # the weight of the source's losses

    def __post_init__(self) -> None:
        if self.stages < 1 or min(self.epochs, self.mu) < 0:
            raise ValueError("stages must be at least 1, and epochs and mu at least 0")


def train_in_stages(
    run: Run, settings: Staged, label: Callable[[], BoxTable], labelling: object
) -> None:
    """`label` gives the current detector's pseudo boxes; `labelling` is the settings it reads."""
    source, schedule = run.data.source, settings.schedule

    def loss(*batches: Batch) -> dict[str, Tensor]:
        losses = image_losses(run, settings, *((b.images, b.truth) for b in batches))
        named: dict[str, Tensor] = {}
        for at, (domain, weight) in enumerate((("source", settings.mu), ("target", 1))):
            if at < len(batches):
                own = {name: term.chunk(len(batches))[at] for name, term in losses.items()}
                named |= of_domain(domain, own, weight)
        return named

    for stage in range(1, settings.stages + 1):
        labels = run.step(f"label {stage}", labelling, label)
        log_labels(run, labels)
        target = labelled_by(labels, run.data.target)
        if not len(target):
            log.warning("Stage %d has no pseudo box, so it trains on the source alone.", stage)
        sets = [images for images in (source, target) if len(images)]
        if settings.epochs:
            epoch = math.ceil(min(map(len, sets)) / (schedule.batch * schedule.accumulate))
            schedule = replace(schedule, steps=settings.epochs * epoch)
        # Without `stages` among a step's settings, a run of two carries on from a run of one.
        read = settings.mu, settings.strong
        streams = map(run.stream, sets)
        run.train(f"stage {stage}", schedule, loss, *streams, settings=read, static=True)


def log_labels(run: Run, labels: BoxTable) -> None:
    """Of a table of the target's pseudo boxes."""
    run.log("pseudo-labels per image", len(labels["label"]) / len(run.data.target))
