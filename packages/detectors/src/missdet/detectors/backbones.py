"""Networks that turn pixels into maps: any of timm's, or a small one that trains from scratch."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from missdet.detectors.batches import Images
from missdet.detectors.interface import FeatureExtractor
from missdet.detectors.ops.fusing import fuse
from missdet.detectors.pretrained import timm_model
from missdet.detectors.settings import BackboneSettings


class _Plain(nn.ModuleList):
    """Five convolutions with group norm, in three stages that each halve the size."""

    channels = (16, 32, 64)
    strides = (2, 4, 8)

    def __init__(self) -> None:
        super().__init__()
        for before, width in pairwise((3, *self.channels)):
            again = self._layer(width, width, 1) if before > 3 else []
            self.append(nn.Sequential(*self._layer(before, width, 2), *again))

    @staticmethod
    def _layer(before: int, width: int, stride: int) -> list[nn.Module]:
        conv = nn.Conv2d(before, width, 3, stride, 1, bias=False)
        return [conv, nn.GroupNorm(4, width), nn.ReLU(inplace=True)]

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x := stage(x) for stage in self]


class Backbone(FeatureExtractor):
    """Gives a map for each stage up to `settings.stride`.

    With `freeze`, pretrained batch norms and first stages do not train. That changes neither
    what the network computes nor the keys of its state.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, settings: BackboneSettings, load: bool, freeze: bool = True) -> None:
        super().__init__()
        self.body: nn.Module
        if settings.backbone == "plain":
            if load and settings.weights != "none":
                raise ValueError('the backbone "plain" takes no weights; set weights = "none"')
            self.body, colours = _Plain(), {"mean": (0.5,) * 3, "std": (0.25,) * 3}
            self.channels, self.strides = _Plain.channels, _Plain.strides
        else:
            with torch.device("meta"):
                whole: Any = timm_model(settings.backbone, "none", features_only=True)
            stages = whole.feature_info.reduction()
            used = [index for index, stride in enumerate(stages) if stride <= settings.stride]
            weights = settings.weights if load else "none"
            body: Any = timm_model(settings.backbone, weights, features_only=True, out_indices=used)
            self.body, colours, info = body, body.pretrained_cfg, body.feature_info
            self.channels, self.strides = tuple(info.channels()), tuple(info.reduction())
        for name in "mean", "std":
            self.register_buffer(name, torch.tensor(colours[name]).view(3, 1, 1), persistent=False)
        if freeze and settings.weights != "none":
            self.body = fuse(self.body)
            self._freeze(sum(stride <= settings.frozen_stride for stride in self.strides))

    def _freeze(self, stages: int) -> None:
        """Freeze whatever the first stages' maps depend on."""
        if stages:
            with torch.enable_grad():
                self.body(torch.zeros(1, 3, 64, 64))[stages - 1].sum().backward()
            for parameter in self.parameters():
                parameter.requires_grad_(parameter.grad is None).grad = None

    def forward(self, images: Images) -> list[Tensor]:
        pixels = (images.pixels - self.mean).mul_(images.inside() / self.std)
        return self.body(pixels.contiguous(memory_format=torch.channels_last))
