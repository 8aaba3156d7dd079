"""A mean teacher whose confident detections label the target, with focal loss against its bias."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from missdet.adapters.batching import Batch
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.settings import Schedule, Settings
from missdet.detectors.batches import concat


@dataclass(frozen=True, kw_only=True)
class UnbiasedTeacher(Settings):
    schedule: Schedule = Schedule(
        steps=40_000, batch=4, accumulate=4, rate=0.01, backbone_rate=1, average=0.9996
    )
    threshold: float = 0.7
    target_weight: float = 2.0
    focal: float = 1.5


@method(access="unlabelled", paper="Liu et al., Unbiased Teacher, ICLR 2021")
def unbiased_teacher(run: Run, settings: UnbiasedTeacher) -> None:
    student, teacher = run.detector, copy.deepcopy(run.detector).eval()

    def loss(source: Batch, target: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            found = teacher.detect(teacher.features(target.images), above=settings.threshold)
        strong = run.strong(concat(source.images, target.images))
        truth = concat(source.truth, source.truth, found.as_truth())
        features = student.features(concat(source.images, strong))
        losses = student.losses(features, truth, focal=settings.focal)
        # A score says nothing of how well a box fits, so pseudo-labels train no regression.
        on_target = (losses.objectness + losses.category)[-len(target.raw) :]
        return {
            "source": losses.total()[: -len(target.raw)],
            "target": settings.target_weight * on_target,
        }

    streams = run.stream(run.data.source), run.stream(run.data.target)
    run.train("teach", settings.schedule, loss, *streams, teacher=teacher, static=True)
