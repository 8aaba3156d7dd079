"""A trained detector from its folder, on images as people have them."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor, nn

from missdet.detectors.batches import EMPTY, Images
from missdet.detectors.build import build
from missdet.detectors.families import FAMILIES
from missdet.detectors.interface import Detector
from missdet.detectors.ops.resizing import padded, scaled_size
from missdet.detectors.pretrained import read_weights
from missdet.detectors.settings import Sizing

LEAST_SCORE = 0.05
_FORMATS = (1, 2)  # of stage.json

AnyImage = Image.Image | np.ndarray[Any, Any] | Tensor | str | Path


class Found(NamedTuple):
    """One image's detections, best first."""

    boxes: Tensor  # [N, 4] x1, y1, x2, y2 in the image's pixels
    scores: Tensor  # [N]
    labels: Tensor  # [N] indices into the detector's `classes`


class TrainedDetector(nn.Module):
    """Call it on an image for its `Found`, or on a list of images for a list of those.

    An image is a PIL image, a file, an RGB array or tensor of [H, W, 3] or [3, H, W], or a grey one
    of [H, W]. Values are uint8, or floats from 0 to 1. It computes in float32.
    """

    def __init__(self, detector: Detector, sizing: Sizing, classes: Sequence[str]) -> None:
        super().__init__()
        self.detector, self.sizing, self.classes = detector, sizing, tuple(classes)
        self.eval().requires_grad_(False)

    def forward(
        self, image: AnyImage | Sequence[AnyImage], score_thresh: float = LEAST_SCORE
    ) -> Found | list[Found]:
        if not 0 <= score_thresh <= 1:
            raise ValueError(f"score_thresh goes from 0 to 1, not {score_thresh}")
        device = next(self.parameters()).device

        def detect(one: Any) -> Found:
            return self.detect(rgb_bytes(one).to(device), score_thresh)

        if isinstance(image, list | tuple) or getattr(image, "ndim", 0) == 4:
            return list(map(detect, cast(Sequence[AnyImage], image)))
        return detect(image)

    def detect(self, image: Tensor, score_thresh: float = LEAST_SCORE) -> Found:
        """For uint8 [H, W, 3]. This is what an export traces."""
        rows, columns, sizing = image.shape[0], image.shape[1], self.sizing
        width, height = scaled_size(columns, rows, sizing.test_short, sizing.long)
        pixels = image.permute(2, 0, 1)[None].float()
        pixels = F.interpolate(pixels, (height, width), mode="bilinear", antialias=True)
        right, below = (padded(side, sizing.pad) - side for side in (width, height))
        pixels = F.pad(pixels.round() / 255, (0, right, 0, below))
        scaled, own = _pair(width, height, pixels), _pair(columns, rows, pixels)
        features = self.detector.features(Images(pixels, scaled))
        xyxy, labels, scores = self.detector.detect(features, above=score_thresh)
        filled = (labels[0] != EMPTY).nonzero()[:, 0]
        boxes = torch.minimum(xyxy[0, filled] * (own / scaled).repeat(1, 2), own.repeat(1, 2))
        return Found(boxes, scores[0, filled], labels[0, filled])


def _pair(first: int, second: int, like: Tensor) -> Tensor:
    """[1, 2], in a way that leaves sizes symbolic in an export."""
    return torch.cat([like.new_full((1, 1), first), like.new_full((1, 1), second)], 1)


def rgb_bytes(image: AnyImage) -> Tensor:
    """uint8 [H, W, 3]. A PIL image or a file is taken as a viewer shows it."""
    if isinstance(image, str | Path):
        with Image.open(image) as opened:
            return rgb_bytes(opened)
    if isinstance(image, Image.Image):
        if image.mode[0] in "IF":
            raise ValueError(f"a {image.mode} image has no fixed white; convert it to 8 bits")
        upright = ImageOps.exif_transpose(image)
        if upright.has_transparency_data:
            white = Image.new("RGBA", upright.size, "white")
            upright = Image.alpha_composite(white, upright.convert("RGBA"))
        image = np.asarray(upright.convert("RGB"))
    pixels = image if isinstance(image, Tensor) else torch.from_numpy(np.array(image, order="C"))
    shape = tuple(pixels.shape)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.ndim == 3 and shape[0] in (1, 3) and shape[2] not in (1, 3):
        pixels = pixels.permute(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3) or not pixels.numel():
        raise ValueError(f"an image is [H, W, 3], [3, H, W] or [H, W], not {list(shape)}")
    if pixels.is_floating_point() and bool(((pixels >= -0.001) & (pixels <= 1.001)).all()):
        pixels = (255 * pixels.float()).round().to(torch.uint8)
    if pixels.dtype != torch.uint8:
        raise ValueError("an image's values are uint8, or floats from 0 to 1 and not normalised")
    return pixels.expand(-1, -1, 3)


def load(folder: str | Path, device: str | torch.device = "cpu") -> TrainedDetector:
    """From the folder of `missdet adapt`, or that of a stage. Nothing is downloaded."""
    folder = Path(folder).expanduser()
    record_file, weights = folder / "stage.json", folder / "weights.safetensors"
    if not record_file.is_file() or not weights.is_file():
        raise FileNotFoundError(
            f"{folder} needs stage.json and weights.safetensors. Name the --out of a finished "
            "`missdet adapt`, or a folder in the `stages` of `missdet bench`."
        )
    record = json.loads(record_file.read_bytes())
    if record["format"] not in _FORMATS:
        raise ValueError(f"{record_file} has format {record['format']}. Upgrade missdet.")
    table = record["detector"]
    name = record.get("family") or ("yolo" if "model" in table else "faster-rcnn")  # format 1
    if name not in FAMILIES:
        raise ValueError(
            f"{folder} needs the code of the detector {name}. With missdet installed, use "
            "missdet.bench.finished.find_stage(folder).trained()."
        )
    with weights.open("rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()
    if not content.startswith((record.get("checksums") or [""])[-1]):
        raise ValueError(f"{weights} is damaged, or is not the one that stage.json describes.")
    sizing = Sizing(**_with_tuples(table["sizing"]))
    settings = FAMILIES[name].settings(**_with_tuples(table | {"sizing": sizing}))
    detector = build(settings, len(record["classes"]), load=False)
    detector.load_state_dict(read_weights(weights))
    return TrainedDetector(detector, sizing, record["classes"]).to(device)


def _with_tuples(table: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in table.items()}
