"""What describes a detector, and the named ones. This module does not import torch."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Sizing:
    """Images are scaled to a short side in pixels, unless the long side would pass `long`."""

    short: tuple[int, ...] = (800,)  # training draws one for each batch
    test_short: int = 800
    long: int = 1333
    pad: int = 32  # a batch's height and width are multiples of this

    def __post_init__(self) -> None:
        if not self.short or min(*self.short, self.test_short, self.long, self.pad) < 1:
            raise ValueError("sizes must be at least 1 pixel")


@dataclass(frozen=True, kw_only=True)
class DetectorSettings:
    """Every family's settings extend these."""

    weights: str = "none"  # or a safetensors file
    sizing: Sizing = Sizing()
    precision: Literal["auto", "float32"] = "auto"  # auto: bf16 where the hardware has it

    def pretraining(self) -> str:
        """What the weights start from, as a leaderboard entry names it."""
        return "none" if self.weights == "none" else "its own pretrained weights"


@dataclass(frozen=True, kw_only=True)
class BackboneSettings(DetectorSettings):
    """For a family that is built on `backbones.Backbone`."""

    backbone: str = "resnet50.tv_in1k"  # a timm name, or "plain"
    weights: str = "hub"  # "hub", "none", or a safetensors file
    stride: int = 32  # of the backbone's last stage in use
    frozen_stride: int = 4  # pretrained stages up to this stride do not train
    # A pretrained ViT is frozen, apart from these.
    first_blocks: int = 0  # with its patch embedding
    last_blocks: int = 0
    lora_rank: int = 0  # of low-rank adapters in the other blocks' attention

    @property
    def one_map(self) -> bool:
        """Whether only the last stage is used."""
        return False

    def pretraining(self) -> str:
        return {"none": "none", "hub": f"timm's {self.backbone}"}.get(self.weights, self.backbone)


@dataclass(frozen=True, kw_only=True)
class FasterRcnnSettings(BackboneSettings):
    """The defaults are those of `resnet50-fpn`."""

    neck: Literal["none", "single", "merged", "fpn"] = "fpn"
    channels: int = 256  # of the neck

    anchor_sizes: tuple[float, ...] = (32, 64, 128, 256, 512)  # with an FPN, one for each level
    anchor_ratios: tuple[float, ...] = (0.5, 1, 2)  # height over width
    anchor_samples: int = 256
    train_proposals: tuple[int, int] = (2000, 1000)  # before NMS (for each level), and after
    test_proposals: tuple[int, int] = (1000, 1000)

    head: Literal["mlp", "resnet", "vgg"] = "mlp"  # the last two are the backbone's own top
    hidden: int = 1024  # of the "mlp" head
    dropout: float = 0.0  # in training, after each layer of the "mlp" and "vgg" heads
    pool: int = 7
    roi_samples: int = 512
    agnostic: bool = False  # one box regression for all classes
    box_weight: float = 1.0  # of the RoI box loss, which crowds out the classes in a short schedule

    sizing: Sizing = Sizing(short=tuple(range(800, 1025, 32)))

    @property
    def one_map(self) -> bool:
        return self.neck in ("none", "single")

    def __post_init__(self) -> None:
        if min(self.first_blocks, self.last_blocks, self.lora_rank) < 0:
            raise ValueError("first_blocks, last_blocks and lora_rank must not be negative")
        counts = (self.channels, self.hidden, self.pool, *self.train_proposals)
        if min(*counts, *self.test_proposals) < 1 or min(self.anchor_samples, self.roi_samples) < 4:
            raise ValueError("counts must be at least 1, and sample sizes at least 4")
        if not 0 <= self.dropout < 1:
            raise ValueError("dropout goes from 0 to below 1")
        if min(self.anchor_sizes, default=0) <= 0 or min(self.anchor_ratios, default=0) <= 0:
            raise ValueError("anchors need at least one size and one ratio, all above 0")


@dataclass(frozen=True, kw_only=True)
class YoloSettings(DetectorSettings):
    model: str = "yolo11n"  # an architecture that ultralytics ships
    weights: str = "none"  # or a safetensors file of such a model's state
    sizing: Sizing = Sizing(short=(640,), test_short=640, long=640)

    def __post_init__(self) -> None:
        if self.sizing.pad % 32:
            raise ValueError("YOLO needs sizing.pad to be a multiple of 32")
        if self.weights == "hub":
            raise ValueError("YOLO's published weights are pickles; name a safetensors file")

    def pretraining(self) -> str:
        return "none" if self.weights == "none" else self.model


_C4 = FasterRcnnSettings(
    backbone="resnet101.tv_in1k",
    stride=16,
    neck="none",
    anchor_sizes=(64, 128, 256, 512),
    anchor_samples=128,
    train_proposals=(12000, 2000),
    test_proposals=(6000, 1000),
    head="resnet",
    pool=14,
    roi_samples=256,
    sizing=Sizing(short=tuple(range(480, 705, 32)), test_short=608, long=1166),
)

_S16 = FasterRcnnSettings(
    backbone="resnet18.tv_in1k",
    neck="merged",
    channels=192,
    anchor_sizes=(32, 64, 112, 192),
    anchor_samples=64,
    train_proposals=(400, 128),
    test_proposals=(400, 100),
    hidden=512,
    pool=5,
    roi_samples=64,
    agnostic=True,
    box_weight=0.5,
    sizing=Sizing(short=(256,), test_short=256, long=256),
)
_DINOV2 = replace(
    _S16,
    backbone="vit_small_patch14_dinov2.lvd142m",
    stride=16,
    neck="single",
    sizing=replace(_S16.sizing, pad=16),
)

DETECTORS: dict[str, DetectorSettings] = {
    "resnet50-fpn": FasterRcnnSettings(),
    "resnet101-c4": _C4,
    "vgg16": replace(
        _C4,
        backbone="vgg16.tv_in1k",
        frozen_stride=2,
        anchor_sizes=(128, 256, 512),
        anchor_samples=256,
        test_proposals=(6000, 300),
        head="vgg",
        dropout=0.5,
        pool=7,
        roi_samples=128,
        agnostic=True,
        sizing=Sizing(short=(600,), test_short=600, long=2400),  # published without a cap
    ),
    "resnet18-s8": FasterRcnnSettings(
        backbone="resnet18.tv_in1k",
        stride=16,
        frozen_stride=0,
        neck="merged",
        channels=96,
        anchor_sizes=(12, 18, 27),
        anchor_ratios=(1.5, 2.5),
        anchor_samples=48,
        train_proposals=(200, 64),
        test_proposals=(200, 48),
        hidden=256,
        pool=4,
        roi_samples=48,
        agnostic=True,
        box_weight=0.25,
        sizing=Sizing(short=(64,), test_short=64, long=160, pad=16),
    ),
    "resnet18-s16": _S16,
    "dinov2-s": _DINOV2,
    "dinov2-b": replace(_DINOV2, backbone="vit_base_patch14_dinov2.lvd142m"),
    "plain": FasterRcnnSettings(
        backbone="plain",
        weights="none",
        stride=8,
        frozen_stride=0,
        neck="none",
        anchor_sizes=(12, 17),
        anchor_ratios=(1.5,),
        anchor_samples=16,
        train_proposals=(48, 24),
        test_proposals=(48, 16),
        hidden=128,
        pool=3,
        roi_samples=16,
        agnostic=True,
        box_weight=0.25,
        sizing=Sizing(short=(32,), test_short=32, long=64, pad=8),
    ),
    **{f"yolo11{size}": YoloSettings(model=f"yolo11{size}") for size in "nsmlx"},
}


def named(name: str) -> DetectorSettings | None:
    """One of DETECTORS, or `BACKBONE-fpn` for any timm backbone."""
    if name not in DETECTORS and name.endswith("-fpn"):
        return FasterRcnnSettings(backbone=name.removesuffix("-fpn"))
    return DETECTORS.get(name)
