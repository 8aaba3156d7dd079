"""ALDI++: the student matches all of a mean teacher's outputs, on a view with blocks masked."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from missdet.adapters import augment
from missdet.adapters.blocks.loss_terms import of_domain
from missdet.adapters.blocks.teacher import Lesson, Teaching, teach
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.settings import Schedule
from missdet.detectors.batches import Features, Images, Losses, concat, part
from missdet.detectors.interface import TwoStageDetector
from missdet.detectors.ops.geometry import class_deltas
from missdet.detectors.ops.sampling import OBJECT, image_mean


@dataclass(frozen=True, kw_only=True)
class Aldi(Teaching):
    schedule: Schedule = Schedule(
        steps=15_000, batch=4, accumulate=6, rate=0.06, backbone_rate=1, warmup=100, average=0.9996
    )
    block: int = 32  # the side of a masked block, in pixels
    masked: float = 0.5  # the probability that a block is zeroed
    temperature: float = 1.0  # of the teacher's softmax; below 1, it sharpens

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.block < 1 or not 0 <= self.masked < 1:
            raise ValueError("block must be at least 1, and masked from 0 to below 1")
        if self.temperature <= 0:
            raise ValueError("temperature must be above 0")


@method(access="unlabelled", two_stage=True, paper="Kay et al., Align and Distill (ALDI++)")
def aldi(run: Run, settings: Aldi) -> None:
    student, unerased = run.detector_as(TwoStageDetector), replace(run.augment, erase=0)

    def study(lesson: Lesson) -> dict[str, Tensor]:
        count = len(lesson.source.sizes)
        target = mask(augment.strong(lesson.target, unerased), settings.block, settings.masked)
        features = student.features(concat(run.strong(lesson.source), target))
        distilled = distil(student, part(features, count), lesson, settings.temperature)
        supervised = student.losses(part(features, 0, count), lesson.truth)
        # The authors' learning rate is for the mean over both domains' images.
        on_target = of_domain("target", distilled, settings.target_weight / 2)
        return of_domain("source", supervised, 1 / 2) | on_target

    teach(run, settings, study)


def mask(images: Images, block: int, chance: float) -> Images:
    """Zero each square of a grid with this probability."""
    count, _, height, width = images.pixels.shape
    grid = count, 1, -(-height // block), -(-width // block)
    kept = torch.rand(grid, device=images.pixels.device) >= chance
    spread = kept[:, :, :, None, :, None].expand(-1, -1, -1, block, -1, block)
    spread = spread.flatten(4).flatten(2, 3)[..., :height, :width]
    return images._replace(pixels=images.pixels * spread)


def distil(
    student: TwoStageDetector, features: Features, lesson: Lesson, temperature: float = 1
) -> Losses:
    """The student's outputs against the teacher's, on the anchors and regions that it samples."""
    teacher = lesson.teacher
    assert isinstance(teacher, TwoStageDetector)
    anchors = student.rpn.sample(features, lesson.labels)
    regions = student.regions(features, lesson.labels)

    def outputs(detector: TwoStageDetector, seen: Features) -> tuple[Tensor, ...]:
        second = detector.predict(detector.box_features(seen, regions.xyxy))
        return *detector.rpn(seen, anchors.places), *second

    objectness, shifts, logits, deltas = outputs(student, features)
    with torch.no_grad():
        soft_objectness, soft_shifts, soft_logits, soft_deltas = outputs(teacher, lesson.seen)
    classes = soft_logits.argmax(-1)
    on_anchors = {
        "objectness": F.binary_cross_entropy_with_logits(
            objectness, soft_objectness.sigmoid(), reduction="none"
        ),
        "anchor_box": (shifts - soft_shifts).abs().sum(-1) * (anchors.labels == OBJECT),
    }
    distance = class_deltas(deltas - soft_deltas, classes).abs().sum(-1)
    on_regions = {
        "category": -((soft_logits / temperature).softmax(-1) * logits.log_softmax(-1)).sum(-1),
        "box": distance * (classes < student.classes) * student.box_weight,
    }
    terms = {
        name: image_mean(loss, sample.labels, sample.weights)
        for losses, sample in ((on_anchors, anchors), (on_regions, regions))
        for name, loss in losses.items()
    }
    return Losses(terms, regression=("anchor_box", "box"))
