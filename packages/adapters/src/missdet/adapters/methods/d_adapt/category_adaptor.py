"""D-adapt's category adaptor: a classifier of crops, adapted with CDAN."""

import copy
import logging
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from missdet.adapters import augment
from missdet.adapters.blocks import adversarial
from missdet.adapters.blocks.box_tables import BoxTable, rows
from missdet.adapters.methods.d_adapt.crops import CropBatch
from missdet.adapters.methods.d_adapt.proposals import Proposed
from missdet.adapters.run import Run
from missdet.adapters.settings import Augment, Schedule
from missdet.detectors.batches import EMPTY, Images, concat
from missdet.detectors.interface import FeatureExtractor

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class CategoryAdaptor:
    schedule: Schedule = Schedule(
        steps=10_000,
        batch=64,
        optimiser="nesterov",
        rate=0.01,
        weight_decay=1e-3,
        decay="inverse",
        gamma=1e-3,
    )
    side: int = 112  # of a crop, in pixels
    view: Augment = Augment(jitter=0.7, hue=0.5, grey=0.1, blur=0, erase=0)
    width: int = 1024  # of the feature that is classified
    discriminator_widths: tuple[int, ...] = (1024, 1024)
    ramp: int = 1000  # the pace of the reversal's strength, in steps
    domain_weight: float = 1.0
    ignored_iou: tuple[float, float] = (0.4, 0.5)  # between background and a class, on the source
    ignored_scores: tuple[float, float] = (0.05, 0.3)  # such target proposals are not trained on
    per_image: int = 10  # from each of the two lists
    confident: tuple[float, ...] = (0.0, 0.1, 0.2)  # each round's share with pseudo-labels

    def __post_init__(self) -> None:
        adversarial.check_widths(self.discriminator_widths)
        if min(self.side, self.width, self.ramp, self.per_image) < 1 or self.domain_weight < 0:
            raise ValueError("sizes and counts must be at least 1, and domain_weight at least 0")
        if not self.confident or not all(0 <= share <= 1 for share in self.confident):
            raise ValueError("confident needs at least one share, each from 0 to 1")


class Classifier(nn.Module):
    def __init__(self, backbone: FeatureExtractor, width: int, classes: int) -> None:
        super().__init__()
        self.backbone = copy.deepcopy(backbone)
        narrow = nn.Linear(backbone.channels[-1], width)
        self.bottleneck = nn.Sequential(narrow, nn.BatchNorm1d(width), nn.ReLU())
        self.head = nn.Linear(width, classes + 1)

    def forward(self, crops: Images) -> tuple[Tensor, Tensor]:
        """Features [B, width] and logits [B, K + 1]."""
        features = self.bottleneck(self.backbone(crops)[-1].mean((2, 3)))
        return features, self.head(features).float()


def relabel(
    run: Run,
    turn: int,
    settings: CategoryAdaptor,
    backbone: FeatureExtractor,
    source: Proposed,
    target: Proposed,
) -> Tensor:
    """Train the adaptor of round `turn`, counted from 1, and give each target proposal's class."""
    classes, share = run.detector.classes, settings.confident[:turn][-1]
    tables = (
        source_rows(source.boxes, settings, classes),
        target_rows(target.boxes, settings, share),
    )
    if not all(len(table["image"]) for table in tables):
        log.warning("Round %d has no proposals to train on, so the detector's labels stay.", turn)
        return target.boxes["label"]
    classifier = Classifier(backbone, settings.width, classes)
    discriminator = adversarial.vector_discriminator(
        (classes + 1) * settings.width, settings.discriminator_widths, norm=True
    )
    view = replace(settings.view, flip=settings.view.flip and run.augment.flip)

    def loss(*batches: CropBatch) -> dict[str, Tensor]:
        features, logits = classifier(_viewed(concat(*(batch.images for batch in batches)), view))
        labels = torch.cat([batch.columns["label"] for batch in batches])
        known, guessed = F.cross_entropy(
            logits, labels, ignore_index=EMPTY, reduction="none"
        ).chunk(2)
        strength = adversarial.ramp(run.iteration, settings.ramp)
        domain = adversarial.domain_loss(discriminator(conditioned(features, logits, strength)))
        return {"source": known, "target": guessed, "domain": settings.domain_weight * domain}

    streams = (
        domain.cutter.stream(table, settings.schedule.batch, settings.side)
        for domain, table in zip((source, target), tables, strict=True)
    )
    run.train(
        f"category adaptor {turn}",
        settings.schedule,
        loss,
        *streams,
        model=classifier,
        extras=discriminator,
        settings=settings,
        static=True,
    )

    def classify() -> dict[str, Tensor]:
        classifier.eval()
        batches = target.cutter.sweep(target.boxes, run.hardware, settings.side)
        return {"label": torch.cat([classifier(batch.images)[1].argmax(1) for batch in batches])}

    return run.step(f"relabel {turn}", None, classify)["label"]


def conditioned(features: Tensor, logits: Tensor, strength: Tensor | float) -> Tensor:
    """CDAN's input: the outer product of the detached softmax and the reversed features."""
    reversed_ = adversarial.reverse(features, strength)
    return (logits.detach().softmax(1)[:, :, None] * reversed_[:, None]).flatten(1)


def source_rows(boxes: BoxTable, settings: CategoryAdaptor, background: int) -> BoxTable:
    """The source proposals to train on, labelled by their IoU with the truth."""
    low, high = settings.ignored_iou
    boxes = boxes | {"label": boxes["true_label"].where(boxes["iou"] > high, background)}
    return _first(rows(boxes, (boxes["iou"] <= low) | (boxes["iou"] > high)), settings.per_image)


def target_rows(boxes: BoxTable, settings: CategoryAdaptor, share: float) -> BoxTable:
    """The target proposals to train on. The best `share` of each class keep their label."""
    low, high = settings.ignored_scores
    boxes = rows(boxes, (boxes["score"] < low) | (boxes["score"] > high))
    labels = torch.full_like(boxes["label"], EMPTY)
    for label in boxes["label"].unique():
        members = (boxes["label"] == label).nonzero()[:, 0]
        labels[members[boxes["score"][members].topk(int(share * len(members))).indices]] = label
    return _first(boxes | {"label": labels}, settings.per_image)


def _first(boxes: BoxTable, count: int) -> BoxTable:
    """The first rows of each image's two lists."""
    lengths = (2 * boxes["image"] + boxes["detected"]).unique_consecutive(return_counts=True)[1]
    starts = (lengths.cumsum(0) - lengths).repeat_interleave(lengths)
    return rows(boxes, torch.arange(len(starts)) - starts < count)


def _viewed(crops: Images, view: Augment) -> Images:
    if view.flip:
        flipped = torch.rand(len(crops.pixels), 1, 1, 1, device=crops.pixels.device) < 0.5
        crops = crops._replace(pixels=crops.pixels.flip(3).where(flipped, crops.pixels))
    return augment.strong(crops, view)
