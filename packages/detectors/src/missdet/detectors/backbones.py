"""Networks that turn pixels into maps: any of timm's, or a small one that trains from scratch."""

from itertools import pairwise

import timm
import torch
from torch import Tensor, nn

from missdet.detectors.batches import Images
from missdet.detectors.ops.fusing import fuse
from missdet.detectors.settings import FasterRcnnSettings


def timm_model(settings: FasterRcnnSettings, load: bool, **options: object) -> nn.Module:
    """The backbone as timm builds it; with `load`, holding the weights that the settings name."""
    file = {} if settings.weights in ("hub", "none") else {"file": settings.weights}
    return timm.create_model(
        settings.backbone,
        pretrained=load and settings.weights != "none",
        pretrained_cfg_overlay=file,
        **options,  # type: ignore[arg-type]
    )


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


class Backbone(nn.Module):
    """Gives a map for each stage up to `settings.stride`. Pretrained batch norms are frozen."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: FasterRcnnSettings, load: bool) -> None:
        super().__init__()
        self.body: nn.Module
        if settings.backbone == "plain":
            self.body, colours = _Plain(), {"mean": (0.5,) * 3, "std": (0.25,) * 3}
            self.channels: tuple[int, ...] = _Plain.channels
            self.strides: tuple[int, ...] = _Plain.strides
        else:
            with torch.device("meta"):
                stages = timm_model(settings, False, features_only=True).feature_info.reduction()  # type: ignore[union-attr,operator]
            used = [index for index, stride in enumerate(stages) if stride <= settings.stride]
            body = timm_model(settings, load, features_only=True, out_indices=used)
            colours, info = body.pretrained_cfg, body.feature_info  # type: ignore[assignment]
            self.channels, self.strides = tuple(info.channels()), tuple(info.reduction())  # type: ignore[union-attr,operator]
            self.body = body if settings.weights == "none" else fuse(body)
        for name in "mean", "std":
            self.register_buffer(name, torch.tensor(colours[name]).view(3, 1, 1), persistent=False)
        if settings.weights != "none":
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
