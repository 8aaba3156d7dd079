"""Comparing an exported file's detections with its model's."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from missdet.detectors.batches import Boxes, Images
from missdet.detectors.export.formats import Runner
from missdet.detectors.ops.geometry import iou
from missdet.detectors.ops.resizing import padded
from missdet.detectors.trained import LEAST_SCORE, Found, TrainedDetector, rgb_bytes

_LEAST_AGREEING = 0.9  # the last bits decide between near ties in NMS, so not all can
_ASPECTS = (0.3, 0.75, 1.6)  # of the drawn images, as height over width
_LURING_STEPS = 40


class _Tolerance(NamedTuple):
    """Of a detection with its twin."""

    score: float
    least_iou: float


_FLOAT, _INT8 = _Tolerance(0.02, 0.9), _Tolerance(0.25, 0.5)


class Agreement(NamedTuple):
    images: int
    detections: int  # of the model and of the file, apart from those at the least score
    with_twin: int  # in the other's

    @property
    def holds(self) -> bool:
        return self.with_twin >= _LEAST_AGREEING * self.detections


def agreement(trained: TrainedDetector, run: Runner, images: Iterable[Tensor]) -> Agreement:
    """On these images, on drawn ones of other sizes, and on a blank one."""
    long = trained.sizing.long
    drawn = [_shapes(long + 37 * n, round(long * aspect)) for n, aspect in enumerate(_ASPECTS)]
    blank = torch.full((long // 2 + 1, long // 3 + 1, 3), 200, dtype=torch.uint8)
    pairs = [(trained.detect(image), run(image)) for image in (*images, *drawn, blank)]
    if not any(
        _clear(own, _FLOAT).any() for own, _ in pairs
    ):  # or a file that finds nothing would pass
        lure = _lure(trained)
        pairs.append((trained.detect(lure), run(lure)))
    return _compared(pairs, _FLOAT)


def int8_agreement(trained: TrainedDetector, run: Runner, images: Iterable[Tensor]) -> Agreement:
    """Whether the same objects are found. Drawn images would lie outside the calibrated ranges."""
    return _compared([(trained.detect(image), run(image)) for image in images], _INT8)


def _compared(pairs: list[tuple[Found, Found]], tolerance: _Tolerance) -> Agreement:
    orders = (order for pair in pairs for order in (pair, pair[::-1]))
    twins = torch.cat([_has_twin(found, other, tolerance) for found, other in orders])
    return Agreement(len(pairs), len(twins), int(twins.sum()))


def _clear(found: Found, tolerance: _Tolerance) -> Tensor:
    return found.scores > LEAST_SCORE + tolerance.score


def _has_twin(found: Found, other: Found, tolerance: _Tolerance) -> Tensor:
    alike = (found.scores[:, None] - other.scores).abs() <= tolerance.score
    alike &= found.labels[:, None] == other.labels
    alike &= iou(found.boxes, other.boxes) >= tolerance.least_iou
    return alike.any(1)[_clear(found, tolerance)]


def _shapes(width: int, height: int) -> Tensor:
    """Ellipses on noise, in which most detectors suspect something."""
    random = np.random.default_rng(width)
    image = Image.fromarray(random.integers(130, 220, (height, width, 3), np.uint8))
    pen = ImageDraw.Draw(image)
    for _ in range(12):
        start, size = random.uniform(0, 0.8, 2), random.uniform(0.1, 0.6, 2)
        corners = np.append(start, start + size) * [width, height, width, height]
        inside, edge = (tuple(random.integers(0, top, 3).tolist()) for top in (256, 80))
        pen.ellipse(corners.tolist(), inside, edge, max(1, min(width, height) // 20))
    return rgb_bytes(image)


def _lure(trained: TrainedDetector) -> Tensor:
    """An image whose pixels are trained until the detector finds something in it."""
    detector, sizing = trained.detector, trained.sizing
    side = min(sizing.test_short, sizing.long)
    canvas, sizes = padded(side, sizing.pad), torch.full((1, 2), float(side))
    box = torch.tensor([[[0.3, 0.25, 0.7, 0.75]]]) * side
    truth = Boxes(box, torch.zeros(1, 1, dtype=torch.long), torch.ones(1, 1))
    pixels = (_shapes(canvas, canvas).permute(2, 0, 1)[None] / 255).requires_grad_()
    for _ in range(_LURING_STEPS):
        loss = detector.losses(detector.features(Images(pixels, sizes)), truth).total()
        (gradient,) = torch.autograd.grad(loss.sum(), pixels)
        pixels = (pixels - 0.03 * gradient.sign()).clamp(0, 1).detach().requires_grad_()
        image = rgb_bytes(pixels.detach()[0, :, :side, :side])
        if len(trained.detect(image, 0.3).scores):
            break
    return image
