"""A finished stage's detections on a set. This module's code is part of their file's name."""

from collections.abc import Sequence

import polars as pl

from missdet.adapters.devices import Hardware
from missdet.adapters.inference import detect
from missdet.bench.data.samples import Samples
from missdet.detectors.interface import Detector
from missdet.detectors.settings import Sizing


def detection_table(
    detector: Detector,
    sizing: Sizing,
    classes: Sequence[str],
    images: Samples,
    ids: Sequence[str],
    hardware: Hardware,
) -> pl.DataFrame:
    """`image, label, score, x1, y1, x2, y2`, as evalkit scores them."""
    found = detect(detector.to(hardware.device), images.image_set(), sizing, hardware)
    columns = {
        "image": pl.Series(ids, dtype=pl.String).gather(found["image"].numpy()),
        "label": pl.Series(classes, dtype=pl.String).gather(found["label"].numpy()),
        "score": found["score"].numpy(),
    }
    corners = zip(("x1", "y1", "x2", "y2"), found["xyxy"].numpy().T, strict=True)
    return pl.DataFrame(columns | dict(corners))
