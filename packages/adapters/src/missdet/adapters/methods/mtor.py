"""Mean Teacher with Object Relations: on the teacher's regions, the student repeats its classes
and the graph of their similarities."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from missdet.adapters.blocks.loss_terms import of_domain
from missdet.adapters.blocks.teacher import Lesson, Teaching, teach
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.settings import Schedule
from missdet.detectors.batches import concat, part
from missdet.detectors.interface import TwoStageDetector


@dataclass(frozen=True, kw_only=True)
class Mtor(Teaching):
    schedule: Schedule = Schedule(
        steps=7500, rate=1e-4, backbone_rate=1, warmup=100, milestones=(0.6, 0.8), average=0.99
    )
    threshold: float = 0.98  # the least probability of a region's best class
    proposals: int = 300  # of each target image
    inter_weight: float = 0.1
    intra_weight: float = 0.1
    margin: float = 5.0  # in mean squared distance, between regions of different classes

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.proposals < 1 or min(self.inter_weight, self.intra_weight, self.margin) < 0:
            raise ValueError("proposals must be at least 1, the weights and margin at least 0")


@method(
    access="unlabelled",
    two_stage=True,
    batches=2.5,
    paper="Cai et al., Exploring Object Relation in Mean Teacher, CVPR 2019",
)
def mtor(run: Run, settings: Mtor) -> None:
    student = run.detector_as(TwoStageDetector)

    def study(lesson: Lesson) -> dict[str, Tensor]:
        teacher, count = lesson.teacher, len(lesson.source.sizes)
        assert isinstance(teacher, TwoStageDetector)
        with torch.no_grad():
            boxes, valid = teacher.proposals(lesson.seen, settings.proposals)
            taught = teacher.box_features(lesson.seen, boxes)
            soft = teacher.predict(taught)[0].softmax(-1)
            best, labels = soft[..., :-1].max(-1)
            confident = valid & (best > settings.threshold)

        features = student.features(run.strong(concat(lesson.source, lesson.target)))
        hidden = student.box_features(part(features, count), boxes)
        disagreement = (student.predict(hidden)[0].softmax(-1) - soft).square().sum(-1)
        with torch.autocast(hidden.device.type, enabled=False):
            inter = (affinities(hidden.float()) - affinities(taught.float())).square()
            intra = class_contrast(hidden.float(), labels, settings.margin)

        pairs = confident[:, :, None] & confident[:, None]
        consistency = {
            "region": confident_mean(disagreement, confident),
            "inter-graph": settings.inter_weight * confident_mean(inter, pairs),
            "intra-graph": settings.intra_weight * confident_mean(intra, pairs),
        }
        known = student.losses(part(features, 0, count), lesson.truth)
        return of_domain("source", known) | of_domain("target", consistency, settings.target_weight)

    teach(run, settings, study)


def affinities(hidden: Tensor) -> Tensor:
    """[B, R, R] cosine similarities of [B, R, D] features: each image's graph."""
    units = F.normalize(hidden, dim=-1)
    return units @ units.mT


def class_contrast(hidden: Tensor, labels: Tensor, margin: float) -> Tensor:
    """[B, R, R]: a pair's mean squared distance, or for two classes what it lacks of `margin`."""
    squares = hidden.square().sum(-1, keepdim=True)
    distances = (squares + squares.mT - 2 * hidden @ hidden.mT) / hidden.shape[-1]
    alike = labels[:, :, None] == labels[:, None]
    return torch.where(alike, distances, (margin - distances).relu())


def confident_mean(losses: Tensor, confident: Tensor) -> Tensor:
    """[B]: over each image's confident regions or pairs. One more in the count makes none 0."""
    return (losses * confident).flatten(1).sum(1) / (confident.flatten(1).sum(1) + 1)
