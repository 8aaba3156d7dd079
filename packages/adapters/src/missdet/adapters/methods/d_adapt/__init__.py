"""Decoupled adaptation: two separate networks relabel and refine the detector's proposals."""

import logging
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from missdet.adapters import augment
from missdet.adapters.batching import Batch
from missdet.adapters.blocks.box_tables import BoxTable, joined, labelled_by, rows
from missdet.adapters.blocks.loss_terms import of_domain
from missdet.adapters.blocks.pseudo_labels import log_labels
from missdet.adapters.declaration import method
from missdet.adapters.imagesets import ImageSet
from missdet.adapters.methods.d_adapt.box_adaptor import BoxAdaptor, refine
from missdet.adapters.methods.d_adapt.category_adaptor import CategoryAdaptor, relabel
from missdet.adapters.methods.d_adapt.crops import Cutter
from missdet.adapters.methods.d_adapt.proposals import (
    Proposed,
    Proposing,
    propose,
)
from missdet.adapters.run import Run
from missdet.adapters.settings import Augment, Schedule
from missdet.adapters.supervised import Supervised
from missdet.detectors.batches import EMPTY, Boxes, concat, part
from missdet.detectors.interface import TwoStageDetector
from missdet.detectors.ops.sampling import Sample, draw, label

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class DAdapt(Supervised):
    schedule: Schedule = Schedule(decay="exponential")  # the detector's, in each round
    rounds: int = 3
    proposals: Proposing = Proposing()
    stride: int = 32  # of the last stage of the adaptors' backbones
    category: CategoryAdaptor = CategoryAdaptor()
    box: BoxAdaptor = BoxAdaptor()
    regions: int = 256  # the most stored boxes of a target image in one step
    smoothing: float = 0.1
    target_weight: float = 1.0
    target_view: Augment = Augment(blur=0, erase=0)  # unless `strong` is set

    def __post_init__(self) -> None:
        if self.rounds < 1 or min(self.regions, self.stride) < 4:
            raise ValueError("rounds must be at least 1, and regions and stride at least 4")
        if not 0 <= self.smoothing < 1 or self.target_weight < 0:
            raise ValueError("smoothing must be from 0 to below 1, and target_weight at least 0")


@method(
    access="unlabelled",
    two_stage=True,
    batches=40,  # over three rounds, with the adaptors
    paper="Jiang et al., Decoupled Adaptation for Cross-Domain Object Detection, ICLR 2022",
)
def d_adapt(run: Run, settings: DAdapt) -> None:
    backbone = run.detector_as(TwoStageDetector).starting_backbone(settings.stride)
    sets = {"source": run.data.source, "target": run.data.target}
    cutters = {name: Cutter(images) for name, images in sets.items()}

    def proposed(name: str, turn: int) -> Proposed:
        def boxes() -> BoxTable:
            return propose(run, sets[name], settings.proposals)

        read = settings.proposals, settings.stride
        return Proposed(run.step(f"propose on the {name} {turn}", read, boxes), cutters[name])

    for turn in range(1, settings.rounds + 1):
        source, target = proposed("source", turn), proposed("target", turn)
        target.boxes["label"] = relabel(run, turn, settings.category, backbone, source, target)
        refined = refine(run, turn, settings.box, backbone, source, target)
        stored = labelled_by(joined([target.boxes, refined]), run.data.target)
        log_labels(run, rows(target.boxes, target.boxes["label"] < run.detector.classes))
        if len(stored):
            _train_detector(run, turn, settings, stored)
        else:
            log.warning("Round %d has no proposal on the target, so the detector stays.", turn)


def _train_detector(run: Run, turn: int, settings: DAdapt, stored: ImageSet) -> None:
    detector, smoothing = run.detector_as(TwoStageDetector), settings.smoothing

    def loss(source: Batch, target: Batch) -> dict[str, Tensor]:
        count = len(source.raw)
        if settings.strong:
            images = run.strong(concat(source.images, target.images))
        else:
            images = concat(source.images, augment.strong(target.images, settings.target_view))
        features = detector.features(images)
        known = detector.losses(part(features, 0, count), source.truth, smoothing=smoothing)
        sample = stored_regions(target.truth, settings.regions, detector.classes)
        hidden = detector.box_features(part(features, count), sample.xyxy)
        category, _ = detector.region_losses(hidden, sample, smoothing=smoothing)
        return of_domain("source", known) | {"target category": settings.target_weight * category}

    # Without `rounds` among a step's settings, a longer run carries on from a shorter one.
    read = replace(settings, rounds=1)
    streams = run.stream(run.data.source), run.stream(stored)
    run.train(f"detector {turn}", settings.schedule, loss, *streams, settings=read, static=True)


def stored_regions(stored: Boxes, count: int, background: int) -> Sample:
    """Up to `count` of each image's stored boxes as RoIs, at most a quarter of them foreground."""
    labels = stored.labels
    drawn = draw((labels != EMPTY) & (labels != background), labels == background, count, 0.25)
    itself = torch.arange(labels.shape[1], device=labels.device).expand_as(labels)
    return label(stored.xyxy, stored, itself, drawn, background)
