"""Domain and class information preservation, and its ablation. Equation numbers are the paper's."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from missdet.adapters.declaration import method
from missdet.adapters.imagesets import ImageSet
from missdet.adapters.methods.dcip.predictor_inputs import PredictorData, predictor_data
from missdet.adapters.run import Run
from missdet.adapters.settings import Schedule, Settings
from missdet.detectors.interface import PredictorDetector


@dataclass(frozen=True, kw_only=True)
class TwoStage(Settings):
    # The epochs take the place of the schedule's steps.
    schedule: Schedule = Schedule(rate=2.5e-5, decay="exponential", gamma=0.2)
    class_epochs: int = 2  # on S2
    domain_epochs: int = 10  # on T1
    wide: bool = False  # θ is the whole RoI head, not only the predictor
    store_gb: float = 2.0  # the most disk for one set's features; past it they are recomputed

    def __post_init__(self) -> None:
        if min(self.class_epochs, self.domain_epochs) < 1 or self.schedule.accumulate != 1:
            raise ValueError("each stage needs at least one epoch, and schedule.accumulate = 1")


@dataclass(frozen=True, kw_only=True)
class Dcip(TwoStage):
    lambda_: float = 0.1
    fisher: Literal["sum", "mean"] = "sum"  # over batches: Algorithm 1 sums, Eq. 13 is a mean

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lambda_ < 0:
            raise ValueError("lambda must not be negative")


@method(
    access="labelled",
    plugin=True,
    predictor=True,
    steps_of="dcip",
    paper="Qiu et al., DCIP (the ablation with λ = 0)",
)
def two_stage(run: Run, settings: TwoStage) -> None:
    """The predictor trains on S2 and then on T1: DCIP without its penalty."""
    dcip(run, Dcip(**vars(settings), lambda_=0.0))


@method(
    access="labelled",
    plugin=True,
    predictor=True,
    paper="Qiu et al., Cross-Domain Object Detection with Missing Classes in Target Domain",
)
def dcip(run: Run, settings: Dcip) -> None:
    """The predictor trains on S2, and then on T1 with a penalty on forgetting.

    This is Algorithm 1 from line 3; the base method was line 2.
    """
    predictor = run.detector_as(PredictorDetector).predictor(settings.wide)
    pivot = _theta(predictor).detach().clone()  # the base's parameters, not those after S2

    fisher = learn_classes(run, settings)
    if settings.fisher == "mean":
        fisher = fisher / max(1, _batches(run.data.s2, settings))

    t1 = _data(run, "T1 features", run.data.target, settings)

    def recall(batch: Any) -> dict[str, Tensor]:  # Eq. 12
        drift = (fisher * (_theta(predictor) - pivot) ** 2).sum()
        return {"detection": t1.losses(batch), "preservation": settings.lambda_ * drift}

    steps = settings.domain_epochs * _batches(run.data.target, settings)
    schedule = replace(settings.schedule, steps=steps)
    run.train("recall domain", schedule, recall, t1.stream, model=predictor, static=True)


def learn_classes(run: Run, settings: TwoStage) -> Tensor:
    """Lines 3 to 11: train the predictor on S2, and give the diagonal F of its last epoch."""
    predictor = run.detector_as(PredictorDetector).predictor(settings.wide)
    epoch = _batches(run.data.s2, settings)
    kept = nn.Module()
    kept.register_buffer("fisher", torch.zeros_like(_theta(predictor)))
    kept.register_buffer("images", torch.zeros((), device=run.hardware.device))
    fisher, images = kept.buffers()
    if not epoch:  # no class is missing
        return fisher
    s2 = _data(run, "S2 features", run.data.s2, settings)
    schedule = replace(settings.schedule, steps=settings.class_epochs * epoch)

    def learn(batch: Any) -> dict[str, Tensor]:  # Eq. 3
        losses = s2.losses(batch)
        images.fill_(len(losses))
        return {"detection": losses}

    def add_to_fisher(step: int) -> None:
        # Line 8. The loop takes the mean loss, so the summed loss's gradient is |B| times this.
        if step >= schedule.steps - epoch:
            grads = [p.grad.flatten() for p in predictor.parameters() if p.grad is not None]
            fisher.add_(images * torch.cat(grads) ** 2)

    # Without λ among this step's settings, a sweep over λ learns F once.
    shared = [getattr(settings, field.name) for field in fields(TwoStage)]
    run.train(
        "learn classes",
        schedule,
        learn,
        s2.stream,
        model=predictor,
        extras=kept,
        after_backward=add_to_fisher,
        settings=shared,
        static=True,
    )
    return fisher


def _theta(predictor: nn.Module) -> Tensor:
    return torch.cat([p.flatten() for p in predictor.parameters() if p.requires_grad])


def _batches(images: ImageSet, settings: TwoStage) -> int:
    return math.ceil(len(images) / settings.schedule.batch)


def _data(run: Run, name: str, images: ImageSet, settings: TwoStage) -> PredictorData:
    batch = settings.schedule.batch
    return predictor_data(run, name, images, batch, settings.wide, settings.store_gb)
