"""Running a detector over a whole image set."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from missdet.adapters.batching import Batch, collate, sweep_order
from missdet.adapters.cuda_graphs import Replayed
from missdet.adapters.devices import Hardware
from missdet.adapters.imagesets import ImageSet
from missdet.detectors.batches import EMPTY, Detections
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


def detection(
    detector: Detector, hardware: Hardware, above: float = 0.05
) -> Callable[[Batch], Detections]:
    """A function from a batch to its detections, which hold until its next call."""
    detector.eval()

    def found(batch: Batch) -> Detections:
        with torch.no_grad(), hardware.autocast():
            return detector.detect(detector.features(batch.images), above=above)

    replayed = Replayed(found, detector.static and hardware.device.type == "cuda")
    return lambda batch: replayed.within_memory(lambda: replayed(batch))


def detect(
    detector: Detector, images: ImageSet, sizing: Sizing, hardware: Hardware, above: float = 0.05
) -> dict[str, Tensor]:
    """Every detection in a set: `image` and `label` indices, `score`, and `xyxy` in its frame."""
    find, parts = detection(detector, hardware, above), []
    for places, scale, batch in sweep(ImageSet(images.pictures), sizing, hardware):
        xyxy, labels, scores = find(batch)
        columns = places[:, None].expand_as(labels), labels.clone(), scores.clone(), xyxy * scale
        parts.append([column.flatten(0, 1) for column in columns])
    image, label, score, xyxy = (torch.cat(column).cpu() for column in zip(*parts, strict=True))
    real = label != EMPTY
    return {"image": image[real], "label": label[real], "score": score[real], "xyxy": xyxy[real]}
