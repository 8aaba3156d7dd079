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
from missdet.detectors.vit.body import Vit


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


def _reductions(name: str) -> list[int]:
    """The strides of a timm model's stages. A plain ViT's are all the same."""
    with torch.device("meta"):
        whole: Any = timm_model(name, "none", features_only=True)
    return whole.feature_info.reduction()


class Backbone(FeatureExtractor):
    """Gives a map for each stage up to `settings.stride`.

    With `freeze`, pretrained batch norms and first stages do not train. That changes neither
    what the network computes nor the keys of its state. A ViT has settings of its own for that.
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
        elif len(set(stages := _reductions(settings.backbone))) == 1:
            self.body = vit = Vit(settings, load)
            self.channels, self.strides = vit.channels, vit.strides
            colours = vit.network.pretrained_cfg
        else:
            used = [index for index, stride in enumerate(stages) if stride <= settings.stride]
            weights = settings.weights if load else "none"
            body: Any = timm_model(settings.backbone, weights, features_only=True, out_indices=used)
            self.body, colours, info = body, body.pretrained_cfg, body.feature_info
            self.channels, self.strides = tuple(info.channels()), tuple(info.reduction())
        for name in "mean", "std":
            self.register_buffer(name, torch.tensor(colours[name]).view(3, 1, 1), persistent=False)
        self.static = not isinstance(self.body, Vit)  # which reads each image's size
        if isinstance(self.body, Vit):
            return
        if settings.first_blocks or settings.last_blocks or settings.lora_rank:
            raise ValueError("first_blocks, last_blocks and lora_rank are for a ViT")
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
        if isinstance(self.body, Vit):
            return self.body(pixels, images)
        return self.body(pixels.contiguous(memory_format=torch.channels_last))
