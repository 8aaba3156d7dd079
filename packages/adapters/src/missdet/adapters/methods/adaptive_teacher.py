"""A mean teacher whose student also hides the domain from a discriminator."""

from dataclasses import dataclass

from torch import Tensor

from missdet.adapters.blocks import adversarial
from missdet.adapters.blocks.adversarial import domain_loss, location_mean, middle, reverse
from missdet.adapters.blocks.cropping import equal_crops
from missdet.adapters.blocks.teacher import Lesson, Teaching, hard_losses, hard_views, teach
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.detectors.batches import concat, part


@dataclass(frozen=True, kw_only=True)
class AdaptiveTeacher(Teaching):
    domain_weight: float = 0.1  # of the discriminator's loss in each domain
    widths: tuple[int, ...] = (256, 128, 128)

    def __post_init__(self) -> None:
        super().__post_init__()
        adversarial.check_widths(self.widths)
        if self.domain_weight < 0:
            raise ValueError("domain_weight must not be negative")


@method(access="unlabelled", batches=5, paper="Li et al., Cross-Domain Adaptive Teacher, CVPR 2022")
def adaptive_teacher(run: Run, settings: AdaptiveTeacher) -> None:
    channels = middle(run.detector.map_channels)
    discriminator = adversarial.location_discriminator(channels, settings.widths, 3, leak=0.2)

    def study(lesson: Lesson) -> dict[str, Tensor]:
        judged = equal_crops(lesson.source, lesson.target)  # of the weak views
        count = len(judged.sizes)
        features = run.detector.features(concat(hard_views(run, lesson), judged))
        losses = hard_losses(run, lesson, part(features, 0, -count), settings.target_weight)
        logits = discriminator(reverse(middle(features.maps)[-count:]))
        domain = location_mean(domain_loss(logits), judged)
        return losses | {"domain": 2 * settings.domain_weight * domain}

    teach(run, settings, study, extras=discriminator)
