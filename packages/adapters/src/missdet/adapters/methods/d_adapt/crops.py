"""Boxes cut from a set's pictures when a batch needs them, so that no crop is ever stored."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from missdet.adapters.batching import Stream
from missdet.adapters.blocks.box_tables import BoxTable, rows
from missdet.adapters.devices import Hardware
from missdet.adapters.imagesets import ImageSet
from missdet.detectors.batches import Images

_LONGEST = 2048  # pixels; a larger picture is scaled down as it is decoded
_WINDOW_BYTES = 2**29  # of decoded pictures, among which crops are shuffled; twice this is kept
_SWEEP_PIXELS = 2**18  # in one batch outside training, on a CPU


class CropBatch(NamedTuple):
    raw: Tensor  # [B, side, side, 3] uint8
    columns: BoxTable  # these crops' rows

    @property
    def images(self) -> Images:
        pixels = self.raw.permute(0, 3, 1, 2).contiguous().float().div_(255)
        return Images(pixels, pixels.new_full((len(pixels), 2), pixels.shape[2]))


def enlarged(xyxy: Tensor, factor: float) -> Tensor:
    """[N, 4] boxes scaled about their centres."""
    margin = (xyxy[:, 2:] - xyxy[:, :2]) * (factor - 1) / 2
    return xyxy + torch.cat([-margin, margin], 1)


class Cutter:
    """Cuts square crops for a table's rows. What lies outside a picture is zero."""

    def __init__(self, images: ImageSet) -> None:
        self._pictures = images.pictures
        frames = np.array([picture.size for picture in images.pictures])
        sizes = (frames * np.minimum(1, _LONGEST / frames.max(1, keepdims=True))).round().clip(1)
        self._sizes, self._scales = sizes.astype(int).tolist(), np.tile(sizes / frames, 2)
        self._window = max(1, int(_WINDOW_BYTES / (4 * sizes.prod(1).mean())))
        self._decoded = lru_cache(2 * self._window)(self._decode)

    def _decode(self, image: int) -> Image.Image:
        return self._pictures[image].open().resize(self._sizes[image], Image.Resampling.BILINEAR)

    def cut(self, table: BoxTable, side: int, context: float = 1) -> CropBatch:
        """Every row's box, `context` times as wide and as high, resized to `side` pixels."""
        images = table["image"].numpy()
        boxes = enlarged(table["xyxy"], context).numpy() * self._scales[images]
        raw = bytearray()
        for image, (x1, y1, x2, y2) in zip(images.tolist(), boxes.tolist(), strict=True):
            # Only whole pixels can be padded; the resize then takes the exact box from them.
            left, top = math.floor(x1), math.floor(y1)
            around = self._decoded(image).crop((left, top, math.floor(x2) + 1, math.floor(y2) + 1))
            exact = x1 - left, y1 - top, x2 - left, y2 - top
            raw += around.resize((side, side), Image.Resampling.BILINEAR, exact).tobytes()
        return CropBatch(torch.frombuffer(raw, dtype=torch.uint8).view(-1, side, side, 3), table)

    def stream(self, table: BoxTable, batch: int, side: int, context: float = 1) -> Stream:
        """Training batches that visit every row once an epoch.

        An epoch takes the pictures in random windows that fit in memory, and shuffles the crops
        within each, so a picture is decoded once an epoch rather than once for each of its crops.
        """
        images = table["image"].numpy()

        @lru_cache(2)
        def order(seed: int, epoch: int) -> NDArray[np.int64]:
            random = np.random.default_rng([seed, epoch])
            windows = random.permutation(len(self._pictures))[images] // self._window
            return np.argsort(windows + random.random(len(images)))

        def draw(seed: int, position: int) -> CropBatch:
            epoch, within = divmod(position, math.ceil(len(images) / batch))
            chosen = order(seed, epoch).take(within * batch + np.arange(batch), mode="wrap")
            return self.cut(rows(table, torch.from_numpy(chosen)), side, context)

        return draw

    def sweep(
        self, table: BoxTable, hardware: Hardware, side: int, context: float = 1
    ) -> Iterator[CropBatch]:
        """Every row once, in order, on the device."""
        batch = max(1, _SWEEP_PIXELS * (16 if hardware.device.type == "cuda" else 1) // side**2)
        batches = torch.arange(len(table["image"])).split(batch)
        return hardware.feed(lambda chosen: self.cut(rows(table, chosen), side, context), batches)
