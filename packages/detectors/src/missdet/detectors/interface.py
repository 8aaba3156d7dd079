"""What every detector offers to a method."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from missdet.detectors.batches import Boxes, Detections, Features, Images, Losses


class Detector(nn.Module, ABC):
    """Calls mean the same in training and evaluation mode, and take whole batches."""

    classes: int
    backbone: nn.Module  # trains at a rate of its own
    stage_strides: tuple[int, ...]  # of Features.stages
    stage_channels: tuple[int, ...]
    map_channels: tuple[int, ...]  # of Features.maps
    static = False  # true if no call reads a value from the device, so CUDA graphs can replay it

    @abstractmethod
    def features(self, images: Images) -> Features: ...

    @abstractmethod
    def losses(
        self, features: Features, truth: Boxes, *, focal: float = 0, smoothing: float = 0
    ) -> Losses:
        """`focal` is the focal loss's γ, and `smoothing` the label smoothing, of the class loss."""

    @abstractmethod
    def detect(self, features: Features, *, above: float = 0.05, count: int = 100) -> Detections:
        """Each image's best `count` detections with a score over `above`, without gradients."""

    @abstractmethod
    def predictor(self, wide: bool = False) -> nn.Module:
        """The last layers, which give classes and boxes; with `wide`, the whole head."""

    @abstractmethod
    def predictor_inputs(self, images: Images, truth: Boxes, wide: bool) -> dict[str, Tensor]:
        """All that `predictor_losses` needs from the rest of the detector, each [B, ...]."""

    @abstractmethod
    def predictor_losses(self, inputs: dict[str, Tensor], wide: bool) -> Tensor:
        """[B]: the sum of each image's class and box losses."""
