"""Running a detector over a whole image set."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from missdet.adapters.batching import Batch, collate, sweep_order
from missdet.adapters.devices import Hardware
from missdet.adapters.imagesets import ImageSet
from missdet.detectors.batches import EMPTY
from missdet.detectors.interface import Detector
from missdet.detectors.settings import Sizing


class Visit(NamedTuple):
    """A batch of a sweep."""

    places: Tensor  # [B] indices into the set
    scale: Tensor  # [B, 1, 4] what takes its boxes back to the pictures' own frames
    batch: Batch


def sweep(images: ImageSet, sizing: Sizing, hardware: Hardware) -> Iterator[Visit]:
    """Every image once, at test size and unflipped, on the device."""

    def visit(indices: list[int]) -> Visit:
        chosen = images.select(indices)
        batch = collate(chosen, sizing.test_short, sizing, np.zeros(len(chosen), bool))
        scale = torch.tensor([picture.size for picture in chosen.pictures]) / batch.sizes
        return Visit(torch.tensor(indices), scale.repeat(1, 2)[:, None], batch)

    return hardware.feed(visit, sweep_order(images, sizing, hardware.device))


def detect(
    detector: Detector, images: ImageSet, sizing: Sizing, hardware: Hardware, above: float = 0.05
) -> dict[str, Tensor]:
    """Every detection in a set: `image` and `label` indices, `score`, and `xyxy` in its frame."""
    detector.eval()
    parts = []
    with torch.no_grad(), hardware.autocast():
        for index, scale, batch in sweep(images, sizing, hardware):
            found = detector.detect(detector.features(batch.images), above=above)
            image = index[:, None].expand_as(found.labels)
            parts.append(
                [x.flatten(0, 1) for x in (image, found.labels, found.scores, found.xyxy * scale)]
            )
    image, label, score, xyxy = (torch.cat(column).cpu() for column in zip(*parts, strict=True))
    real = label != EMPTY
    return {"image": image[real], "label": label[real], "score": score[real], "xyxy": xyxy[real]}
