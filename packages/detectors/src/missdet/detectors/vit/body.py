"""One of timm's plain ViTs, giving a map of stride 16 whatever its patch size."""

import zlib
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from missdet.detectors.batches import Images
from missdet.detectors.interface import StoresMaps
from missdet.detectors.ops.resizing import padded
from missdet.detectors.pretrained import timm_model
from missdet.detectors.settings import BackboneSettings
from missdet.detectors.vit.map_store import MapStore

STRIDE = 16
_PYRAMID = (4, 8, 16, 32)
_DROPOUT = 0.1  # of the map's channels in training, since a stored map has seen no augmentation


class LowRank(nn.Module):
    """Adds a trained product of rank `rank` to a frozen weight (Hu et al., LoRA, 2022)."""

    def __init__(self, outputs: int, inputs: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(rank, inputs) / inputs**0.5)
        self.up = nn.Parameter(torch.zeros(outputs, rank))

    def forward(self, weight: Tensor) -> Tensor:
        with torch.autocast(weight.device.type, enabled=False):
            return weight + self.up @ self.down


class Vit(StoresMaps):
    """Each image is embedded on its own canvas: attention would see another's padding.

    For a neck that needs several maps, the one is resampled to strides 4 to 32.
    """

    network: Any
    patch: int
    channels: tuple[int, ...]

    def __init__(self, settings: BackboneSettings, load: bool) -> None:
        super().__init__()
        weights, self.pad = settings.weights if load else "none", settings.sizing.pad
        if self.pad % STRIDE:
            raise ValueError(f"a ViT needs sizing.pad to be a multiple of {STRIDE}")
        network: Any = timm_model(settings.backbone, weights, num_classes=0, dynamic_img_size=True)
        self.network, self.patch = network, network.patch_embed.patch_size[0]
        pyramid = tuple(stride for stride in _PYRAMID if stride <= settings.stride)
        self.strides = (STRIDE,) if settings.one_map else pyramid
        self.channels = (network.embed_dim,) * len(self.strides)
        if settings.weights != "none":
            _choose_trained(self.network, settings)
        self.store: MapStore | None = None

    def store_maps(self, folder: Path, code: str) -> bool:
        if not any(parameter.requires_grad for parameter in self.parameters()):
            weights = 0
            for tensor in self.state_dict().values():
                weights = zlib.crc32(tensor.cpu().contiguous().numpy().data, weights)
            self.store = MapStore(folder, f"{code} {weights} {self.pad}")
        return self.store is not None

    def forward(self, normalised: Tensor, images: Images) -> list[Tensor]:
        if torch.compiler.is_exporting():  # its one image fills the canvas
            level = self._embed(normalised)
        else:
            level = self._each_on_its_canvas(normalised, images)
        level = F.dropout2d(level.permute(0, 3, 1, 2), _DROPOUT, self.training)
        return [_resampled(level, stride) for stride in self.strides]

    def _embed(self, pixels: Tensor) -> Tensor:
        """[B, 3, H, W] gives [B, H / 16, W / 16, C]."""
        if self.patch != STRIDE:
            size = [side // STRIDE * self.patch for side in pixels.shape[2:]]
            pixels = F.interpolate(pixels, size, mode="bilinear", antialias=True)
        (level,) = self.network.forward_intermediates(pixels, 1, norm=True, intermediates_only=True)
        return level.permute(0, 2, 3, 1).float()

    def _each_on_its_canvas(self, normalised: Tensor, images: Images) -> Tensor:
        count, _, height, width = normalised.shape
        sizes = images.sizes.ceil().long().tolist()
        by_canvas = defaultdict(list)
        for row, (across, down) in enumerate(sizes):
            by_canvas[padded(down, self.pad), padded(across, self.pad)].append(row)
        shape = count, -(-height // STRIDE), -(-width // STRIDE), self.channels[0]
        whole = normalised.new_zeros(shape)
        for (down, across), rows in by_canvas.items():
            canvas = normalised[rows, :, :down, :across]
            canvas = F.pad(canvas, (0, across - canvas.shape[3], 0, down - canvas.shape[2]))
            if self.store and canvas.is_cpu:  # a GPU embeds faster than it could look up
                own = (images.pixels[row, :, : sizes[row][1], : sizes[row][0]] for row in rows)
                computing = (partial(self._embed_one, image) for image in canvas)
                level = torch.stack([half.float() for half in map(self.store.get, own, computing)])
            else:
                level = self._embed(canvas)
            level = level[:, : shape[1], : shape[2]]
            whole[rows, : level.shape[1], : level.shape[2]] = level
        return whole

    def _embed_one(self, pixels: Tensor) -> Tensor:
        """Alone and rounded as it is stored, so that a result is the same with and without."""
        return self._embed(pixels[None])[0].half().contiguous()


def _choose_trained(network: Any, settings: BackboneSettings) -> None:
    blocks = list(network.requires_grad_(False).blocks)
    if settings.first_blocks + settings.last_blocks > len(blocks):
        raise ValueError(f"first_blocks and last_blocks pass the {len(blocks)} that it has")
    frozen = blocks[settings.first_blocks : len(blocks) - settings.last_blocks]
    for block in blocks:
        block.requires_grad_(block not in frozen)
    if settings.first_blocks:
        network.patch_embed.requires_grad_(True)
    for block in frozen if settings.lora_rank else ():
        for layer in [each for each in block.attn.modules() if isinstance(each, nn.Linear)]:
            change = LowRank(layer.out_features, layer.in_features, settings.lora_rank)
            parametrize.register_parametrization(layer, "weight", change)


def _resampled(level: Tensor, stride: int) -> Tensor:
    if stride > STRIDE:
        return F.avg_pool2d(level, stride // STRIDE, ceil_mode=True)
    if stride < STRIDE:
        return F.interpolate(level, scale_factor=STRIDE // stride, mode="bilinear")
    return level
