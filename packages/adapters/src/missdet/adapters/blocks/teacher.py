"""The mean teacher: the student's moving average labels the target's weak view, and is scored."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from missdet.adapters.batching import Batch
from missdet.adapters.blocks.loss_terms import of_domain
from missdet.adapters.run import Run
from missdet.adapters.settings import Schedule, Settings
from missdet.detectors.batches import EMPTY, Boxes, Features, Images, concat, part
from missdet.detectors.interface import Detector


@dataclass(frozen=True, kw_only=True)
class Teaching(Settings):
    schedule: Schedule = Schedule(
        steps=40_000, batch=4, accumulate=4, rate=0.01, backbone_rate=1, warmup=1000, average=0.9996
    )
    threshold: float = 0.8  # the least score of a pseudo-label
    target_weight: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.threshold < 1 or self.target_weight < 0:
            raise ValueError("threshold must be from 0 to below 1, and target_weight at least 0")


class Lesson(NamedTuple):
    """One pass's weak views, on one canvas, and what the teacher makes of the target's."""

    source: Images
    truth: Boxes
    target: Images
    labels: Boxes  # the teacher's confident detections
    teacher: Detector
    seen: Features  # the teacher's


def teach(
    run: Run, settings: Teaching, study: Callable[[Lesson], Mapping[str, Tensor]], **options: Any
) -> None:
    """Train the detector on the losses that `study` gives. `options` are those of `run.train`."""
    teacher = copy.deepcopy(run.detector).eval()

    def loss(source: Batch, target: Batch) -> Mapping[str, Tensor]:
        both, count = concat(source.images, target.images), len(source.raw)
        weak = part(both, count)
        with torch.no_grad():
            seen = teacher.features(weak)
            labels = teacher.detect(seen, above=settings.threshold).as_truth()
        run.log("pseudo-labels per image", (labels.labels != EMPTY).sum(1).float())
        run.log_images("pseudo-labels", weak, labels)
        return study(Lesson(part(both, 0, count), source.truth, weak, labels, teacher, seen))

    streams = run.stream(run.data.source), run.stream(run.data.target)
    run.train("teach", settings.schedule, loss, *streams, teacher=teacher, static=True, **options)


def hard_views(run: Run, lesson: Lesson) -> Images:
    """The source in the weak and the strong view, then the target in the strong view."""
    return concat(lesson.source, run.strong(concat(lesson.source, lesson.target)))


def hard_losses(
    run: Run, lesson: Lesson, features: Features, target_weight: float, focal: float = 0
) -> dict[str, Tensor]:
    """The losses of the student's features of `hard_views`, with detections as labels."""
    truth, count = concat(lesson.truth, lesson.truth, lesson.labels), len(lesson.target.sizes)
    losses = run.detector.losses(features, truth, focal=focal)
    # A score says nothing of how well a box fits, so pseudo-labels train no regression.
    on_source = {name: term[:-count] for name, term in losses.items()}
    on_target = {name: term[-count:] for name, term in losses.classification().items()}
    return of_domain("source", on_source) | of_domain("target", on_target, target_weight)
