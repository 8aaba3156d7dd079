"""What every detector offers to a method, and two further interfaces that a method may need."""

import copy
import math
from abc import ABC, abstractmethod
from pathlib import Path

from torch import Tensor, nn

from missdet.detectors.batches import Boxes, Detections, Features, Images, Losses, Proposals
from missdet.detectors.ops.sampling import Sample


class Detector(nn.Module, ABC):
    """Calls mean the same in training and evaluation mode, and take whole batches.

    A family's class is built as `Class(settings, classes, load)`. With `load` false it reads no
    pretrained weights, because a stored state is about to be loaded.
    """

    classes: int
    backbone: nn.Module  # has a learning rate of its own
    stage_strides: tuple[int, ...]  # of Features.stages
    stage_channels: tuple[int, ...]
    map_channels: tuple[int, ...]  # of Features.maps
    static = False  # true if no call reads a value from the device, so CUDA graphs can replay it

    @abstractmethod
    def features(self, images: Images) -> Features: ...

    @abstractmethod
    def losses(self, features: Features, truth: Boxes, *, focal: float = 0) -> Losses:
        """`focal` asks for a focal class loss with this γ. One that is focal already may stay."""

    @abstractmethod
    def detect(self, features: Features, *, above: float = 0.05, count: int = 100) -> Detections:
        """Each image's best `count` detections with a score over `above`, without gradients."""


class PredictorDetector(Detector):
    """Its last layers can be trained alone. A method asks for one with `predictor=True`."""

    @abstractmethod
    def predictor(self, wide: bool = False) -> nn.Module:
        """The last layers, which give classes and boxes; with `wide`, the whole head."""

    @abstractmethod
    def predictor_inputs(self, images: Images, truth: Boxes, wide: bool) -> dict[str, Tensor]:
        """All that `predictor_losses` needs from the rest of the detector, each [B, ...]."""

    @abstractmethod
    def predictor_losses(self, inputs: dict[str, Tensor], wide: bool) -> Tensor:
        """[B]: the sum of each image's class and box losses."""

    def predictor_input_bytes(self, wide: bool) -> float:
        """For one image. Infinite unless all images' inputs have one shape, and can be stored."""
        return math.inf


class FeatureExtractor(nn.Module, ABC):
    """A backbone that also works outside its detector."""

    channels: tuple[int, ...]  # of each map
    strides: tuple[int, ...]

    @abstractmethod
    def forward(self, images: Images) -> list[Tensor]:
        """[B, C, H, W] maps, finest first."""


class StoresMaps(nn.Module, ABC):
    """A part of a detector whose maps, while it is frozen, need be computed only once."""

    @abstractmethod
    def store_maps(self, folder: Path, code: str) -> bool:
        """Gives whether it will, from now on. `code` stands for the version of its detector."""


class ProposalNetwork(nn.Module, ABC):
    """The first stage of a TwoStageDetector."""

    @abstractmethod
    def sample(self, features: Features, truth: Boxes) -> Sample:
        """The anchors that a step trains on, labelled OBJECT or BACKGROUND."""

    @abstractmethod
    def forward(self, features: Features, index: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [B, S] and deltas [B, S, 4] of the anchors at [B, S]."""

    @abstractmethod
    def losses(self, features: Features, truth: Boxes) -> tuple[Tensor, Tensor]:
        """Objectness and box losses, each [B]."""


class TwoStageDetector(Detector):
    """It gives proposals and the features of any boxes. A method asks with `two_stage=True`.

    The background's label is `classes`.
    """

    backbone: FeatureExtractor
    rpn: ProposalNetwork
    predict: nn.Module  # box features to logits [B, R, K + 1] and deltas [B, R, K or 1, 4]
    width: int  # of a box's features
    agnostic = False  # true if all classes share one box regression
    box_weight = 1.0  # of the regions' box loss

    @abstractmethod
    def losses(
        self, features: Features, truth: Boxes, *, focal: float = 0, smoothing: float = 0
    ) -> Losses:
        """`smoothing` is the label smoothing of the class loss."""

    @abstractmethod
    def proposals(self, features: Features, count: int | None = None) -> Proposals:
        """The regions that detection looks at, or the best `count` by the same rule."""

    @abstractmethod
    def regions(self, features: Features, truth: Boxes) -> Sample:
        """The regions that a step trains on."""

    @abstractmethod
    def box_features(self, features: Features, boxes: Tensor) -> Tensor:
        """[B, R, width]: the head's last hidden layer for [B, R, 4] boxes."""

    @abstractmethod
    def region_losses(
        self, hidden: Tensor, sample: Sample, *, focal: float = 0, smoothing: float = 0
    ) -> tuple[Tensor, Tensor]:
        """Class and box losses, each [B], from the box features of sampled regions."""

    @abstractmethod
    def regress(self, boxes: Tensor, deltas: Tensor, labels: Tensor, sizes: Tensor) -> Tensor:
        """[B, R * k, 4]: each of [B, R, 4] boxes moved by its deltas for [B, R, k] labels."""

    def starting_backbone(self, stride: int) -> FeatureExtractor:
        """For a separate network to start from: the pretrained one up to `stride`, or a copy."""
        return copy.deepcopy(self.backbone)
