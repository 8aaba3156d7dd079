"""Category dictionary guided self-training. Equation numbers are the paper's."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Literal

import torch
from torch import Tensor

from missdet.adapters.blocks.box_tables import BoxTable, joined, rows, tabulate
from missdet.adapters.blocks.pseudo_labels import Staged, train_in_stages
from missdet.adapters.declaration import method
from missdet.adapters.devices import Hardware
from missdet.adapters.imagesets import ImageSet
from missdet.adapters.inference import sweep
from missdet.adapters.methods.cdg.box_samples import candidates, source_features
from missdet.adapters.methods.cdg.dictionaries import Coder, learn_dictionary
from missdet.adapters.run import Run
from missdet.detectors.interface import Detector, TwoStageDetector
from missdet.detectors.settings import Sizing


@dataclass(frozen=True, kw_only=True)
class Cdg(Staged):
    atoms: int = 192  # m, in each class's dictionary
    lambda1: float = 0.01
    lambda2: float = 0.1
    alternations: int = 25  # the most, between codes and atoms
    backgrounds: int = 2  # boxes from each source image
    # The paper's are random boxes; the authors' code takes the best proposals that touch no object.
    background: Literal["random", "proposals"] = "random"
    proposals: int = 300  # for each target image
    overlap: float = 0.4  # of the candidates' NMS
    rescore: bool = False  # NMS ranks by the regressed box's score, as in the authors' code
    squared: bool = True  # the residual is squared in the paper, and not in the authors' code
    theta: float = 0.1
    class_theta: dict[str, float] = field(default_factory=dict)  # by name, in place of `theta`
    s: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if min(self.atoms, self.alternations, self.backgrounds, self.proposals) < 1:
            raise ValueError("atoms, alternations, backgrounds and proposals must be at least 1")
        if min(self.lambda1, self.theta, *self.class_theta.values()) < 0 or self.lambda2 <= 0:
            raise ValueError("lambda1 and theta must not be negative, and lambda2 must be above 0")
        if not (0 <= self.s <= 1 and 0 <= self.overlap <= 1):
            raise ValueError("s and overlap go from 0 to 1")

    def check_classes(self, classes: Sequence[str]) -> None:
        if unknown := sorted(set(self.class_theta) - set(classes)):
            raise ValueError(f"class_theta: '{unknown[0]}' is not among {', '.join(classes)}")


@method(
    access="unlabelled",
    after="strong-weak",
    two_stage=True,
    paper="Li et al., Category Dictionary Guided Unsupervised Domain Adaptation, AAAI 2021",
)
def cdg(run: Run, settings: Cdg) -> None:
    def label() -> BoxTable:
        sets = run.data.source, run.data.target
        judged = judge(run.detector, *sets, run.sizing, run.hardware, settings, run.classes)
        boxes = rows(judged, judged["kept"])
        return boxes | {"weight": residual_weights(boxes["residual"], settings.s)}

    own = [getattr(settings, each.name) for each in fields(Cdg)[len(fields(Staged)) :]]
    train_in_stages(run, settings, label, own)


@torch.no_grad()
def judge(
    detector: Detector,
    source: ImageSet,
    images: ImageSet,
    sizing: Sizing,
    hardware: Hardware,
    settings: Cdg,
    classes: Sequence[str] = (),
) -> BoxTable:
    """Learn dictionaries on the labelled source, and judge every candidate box in `images`.

    The columns are `image`, `xyxy`, `label`, that class's softmax `score` and `residual`, the
    `margin` by which the residual is below all others (negative if it is not), and `kept`.
    `classes` names the classes, for `class_theta`. Seed with `hardware.seed` to repeat a result.
    """
    if not isinstance(detector, TwoStageDetector):
        raise ValueError("CDG needs the features of any box, so it needs a TwoStageDetector")
    settings.check_classes(classes)
    thetas = [settings.class_theta.get(name, settings.theta) for name in classes]
    theta = torch.tensor(thetas or [settings.theta] * detector.classes)
    detector.to(hardware.device).eval()

    with torch.autocast(hardware.device.type, enabled=False):
        learning = settings.atoms, settings.lambda1, settings.alternations
        drawing = settings.backgrounds, settings.background
        samples = source_features(detector, source, sizing, hardware, *drawing)
        dictionaries = [
            learn_dictionary(x.to(hardware.device), *learning) for x in samples
        ]  # Eq. 1
        coder = Coder(dictionaries, settings.lambda2)  # Eq. 2

    parts = []
    for visit in sweep(images, sizing, hardware):
        with hardware.autocast():
            features = detector.features(visit.batch.images)
            xyxy, label, score, filled, residuals = candidates(
                detector,
                features,
                settings.proposals,
                settings.overlap,
                coder.residuals,
                settings.rescore,
            )
        residual, margin = margins(residuals if settings.squared else residuals.sqrt(), label)
        columns = {"label": label, "score": score, "residual": residual, "margin": margin}
        parts.append(tabulate(visit, filled, xyxy, **columns))
    judged = joined(parts)
    return judged | {"kept": judged["margin"] > theta[judged["label"]]}  # Eq. 3


def margins(residuals: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """From [..., K + 1] residuals: each label's own, and how far the next best lies above it."""
    own = residuals.gather(-1, labels[..., None])[..., 0]
    return own, residuals.scatter(-1, labels[..., None], torch.inf).amin(-1) - own


def residual_weights(residuals: Tensor, s: float) -> Tensor:
    """Eq. 5, over all pseudo boxes. Equal residuals all weigh 1."""
    if not len(residuals):
        return residuals
    above = residuals - residuals.min()
    return 1 - s * above / above.max().clamp(min=1e-12)
