"""A mean teacher whose confident detections label the target, with focal loss against its bias."""

from dataclasses import dataclass

from torch import Tensor

from missdet.adapters.blocks.teacher import Lesson, Teaching, hard_losses, hard_views, teach
from missdet.adapters.declaration import method
from missdet.adapters.run import Run


@dataclass(frozen=True, kw_only=True)
class UnbiasedTeacher(Teaching):
    threshold: float = 0.7
    target_weight: float = 2.0
    focal: float = 1.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.focal < 0:
            raise ValueError("focal must not be negative")


@method(access="unlabelled", batches=3.5, paper="Liu et al., Unbiased Teacher, ICLR 2021")
def unbiased_teacher(run: Run, settings: UnbiasedTeacher) -> None:
    def study(lesson: Lesson) -> dict[str, Tensor]:
        features = run.detector.features(hard_views(run, lesson))
        return hard_losses(run, lesson, features, settings.target_weight, settings.focal)

    teach(run, settings, study)
