"""D-adapt's box adaptor: a regressor on crops, adapted by disparity discrepancy."""

import copy
import logging
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from missdet.adapters.blocks.adversarial import ramp, reverse
from missdet.adapters.blocks.box_tables import BoxTable, rows
from missdet.adapters.methods.d_adapt.crops import CropBatch
from missdet.adapters.methods.d_adapt.proposals import Proposed
from missdet.adapters.run import Run
from missdet.adapters.settings import Schedule
from missdet.adapters.training.loop import Loss
from missdet.detectors.batches import Images, concat
from missdet.detectors.interface import FeatureExtractor
from missdet.detectors.ops.geometry import class_deltas, clip, decode, encode, wider_than

log = logging.getLogger(__name__)

_DELTA_WEIGHTS = (10.0, 10.0, 5.0, 5.0)


@dataclass(frozen=True, kw_only=True)
class BoxAdaptor:
    pretraining: Schedule = Schedule(steps=10_000, batch=32, optimiser="adam", rate=1e-3)
    schedule: Schedule = Schedule(steps=2000, batch=32, rate=4e-3)
    side: int = 224  # of a crop, in pixels
    context: float = 2.0  # a crop is this many times its box's width and height
    width: int = 1024  # of the convolutions after the backbone
    least_iou: float = 0.3  # of a source proposal with the truth
    margin: float = 4.0  # the weight of the source's disparity against the target's
    disparity_weight: float = 0.1
    reversal: float = 0.1  # the strength that the ramp rises to
    ramp: int = 1000  # its pace, in steps

    def __post_init__(self) -> None:
        if min(self.side, self.context, self.width, self.ramp) < 1:
            raise ValueError("side, context, width and ramp must be at least 1")
        if min(self.least_iou, self.margin, self.disparity_weight, self.reversal) < 0:
            raise ValueError("least_iou, margin, disparity_weight and reversal must be at least 0")


def _convolution(before: int, after: int) -> nn.Module:
    conv = nn.Conv2d(before, after, 3, padding=1, bias=False)
    layers = nn.Sequential(conv, nn.BatchNorm2d(after), nn.ReLU())
    return layers.to(memory_format=torch.channels_last)


class Head(nn.Module):
    def __init__(self, channels: int, width: int, classes: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(_convolution(channels, width), _convolution(width, width))
        self.output = nn.Linear(width, 4 * classes)
        nn.init.normal_(self.output.weight, std=0.01)
        nn.init.zeros_(self.output.bias)

    def forward(self, maps: Tensor, labels: Tensor) -> Tensor:
        """[B, 4] weighted deltas, each crop's for its own class."""
        deltas = self.output(self.hidden(maps).mean((2, 3))).float()
        return class_deltas(deltas.view(len(deltas), 1, -1, 4), labels[:, None])[:, 0]


class Regressor(nn.Module):
    def __init__(self, backbone: FeatureExtractor, shared: nn.Module, head: Head) -> None:
        super().__init__()
        self.backbone, self.shared, self.head = backbone, shared, head

    def forward(self, crops: Images, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The maps that a head reads, and the head's deltas."""
        maps = self.shared(self.backbone(crops)[-1])
        return maps, self.head(maps, labels)


def disparity_loss(first: Tensor, second: Tensor, margin: float) -> Tensor:
    """From two heads' deltas for the source and then the target: margin × d_source − d_target.

    The second head learns to agree with the first on the source only. Its gradient reaches the
    features reversed, so they learn to leave it no room to differ on the target.
    """
    source, target = (second - first.detach()).abs().chunk(2)
    return margin * source.mean() - target.mean()


def refine(
    run: Run,
    turn: int,
    settings: BoxAdaptor,
    backbone: FeatureExtractor,
    source: Proposed,
    target: Proposed,
) -> BoxTable:
    """Train the adaptor of round `turn`, and give the target's detections that still have a class,
    each moved by its deltas."""
    known = rows(
        source.boxes, source.boxes["detected"] & (source.boxes["iou"] > settings.least_iou)
    )
    foreground = target.boxes["detected"] & (target.boxes["label"] < run.detector.classes)
    unknown = rows(target.boxes, foreground)
    if not (len(known["image"]) and len(unknown["image"])):
        log.warning("Round %d has no detections to train on, so no box is refined.", turn)
        return rows(unknown, torch.arange(0))
    weights = torch.tensor(_DELTA_WEIGHTS)
    known |= {
        "label": known["true_label"],
        "deltas": encode(known["true_xyxy"], known["xyxy"]) * weights,
    }
    domains = source._replace(boxes=known), target._replace(boxes=unknown)
    regressor = _train(run, turn, settings, copy.deepcopy(backbone), *domains)

    def regress() -> dict[str, Tensor]:
        regressor.eval()
        batches = target.cutter.sweep(unknown, run.hardware, settings.side, settings.context)
        return {"deltas": torch.cat([regressor(b.images, b.columns["label"])[1] for b in batches])}

    moved = decode(run.step(f"refine {turn}", None, regress)["deltas"] / weights, unknown["xyxy"])
    frames = torch.tensor([picture.size for picture in run.data.target.pictures])
    xyxy = clip(moved[:, None], frames[unknown["image"]])[:, 0]
    return rows(unknown | {"xyxy": xyxy}, wider_than(xyxy, 1e-2))


def _train(
    run: Run,
    turn: int,
    settings: BoxAdaptor,
    backbone: FeatureExtractor,
    source: Proposed,
    target: Proposed,
) -> Regressor:
    channels, width, classes = backbone.channels[-1], settings.width, run.detector.classes

    def train(name: str, schedule: Schedule, loss: Loss, *domains: Proposed, **parts: Any) -> None:
        cutting = schedule.batch, settings.side, settings.context
        streams = (cutter.stream(boxes, *cutting) for boxes, cutter in domains)
        run.train(
            f"{name} {turn}", schedule, loss, *streams, settings=settings, static=True, **parts
        )

    first = Regressor(backbone, nn.Identity(), Head(channels, width, classes))

    def fit(batch: CropBatch) -> dict[str, Tensor]:
        _, deltas = first(batch.images, batch.columns["label"])
        return {"source": F.smooth_l1_loss(deltas, batch.columns["deltas"])}

    train("box pretraining", settings.pretraining, fit, source, model=first)

    regressor = Regressor(backbone, _convolution(channels, width), Head(width, width, classes))
    adversary = Head(width, width, classes)

    def adapt(known: CropBatch, unknown: CropBatch) -> dict[str, Tensor]:
        labels = torch.cat([known.columns["label"], unknown.columns["label"]])
        maps, deltas = regressor(concat(known.images, unknown.images), labels)
        strength = settings.reversal * ramp(run.iteration, settings.ramp)
        other = adversary(reverse(maps, strength), labels)
        return {
            "source": F.smooth_l1_loss(deltas[: len(known.raw)], known.columns["deltas"]),
            "disparity": settings.disparity_weight * disparity_loss(deltas, other, settings.margin),
        }

    train(
        "box adaptor", settings.schedule, adapt, source, target, model=regressor, extras=adversary
    )
    return regressor
