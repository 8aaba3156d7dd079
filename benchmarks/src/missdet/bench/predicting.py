"""A finished stage's detector on a user's own images."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import polars as pl

from missdet.bench.data.samples import Samples
from missdet.bench.engines.local import parse_devices
from missdet.bench.files.own_files import LEDGER
from missdet.bench.finished import Finished
from missdet.bench.hashing import file_digest
from missdet.splits.errors import InputError
from missdet.splits.image_folders import find_images
from missdet.splits.images import image_size


def image_files(paths: Iterable[Path]) -> dict[str, Path]:
    """Each image by its stem. A folder stands for all below it, but not for missdet's pictures."""
    return find_images(paths, skip=LEDGER)


def predict(
    stage: Finished,
    files: dict[str, Path],
    min_score: float = 0.5,
    device: str | None = None,
    sizes: Mapping[str, tuple[float, float]] | None = None,
) -> pl.DataFrame:
    """`image, label, score, x1, y1, x2, y2`, in the pixels of each image as a viewer shows it.

    `sizes` has each image's width and height, if its header has been read already.
    """
    if not 0.05 <= min_score <= 1:
        raise InputError(f"--min-score goes from 0.05 to 1, not {min_score:g}.")
    paths = [str(file) for file in files.values()]
    frames = [sizes[name] if sizes else image_size(file) for name, file in files.items()]
    samples = Samples(paths, list(map(file_digest, paths)), np.array(frames, np.float64), None)

    from missdet.adapters.devices import Hardware
    from missdet.bench.worker.detection import detection_table
    from missdet.bench.worker.preflight import usable_devices

    settings = stage.detector_settings
    hardware = Hardware.choose(usable_devices(parse_devices(device, 1))[0], settings.precision)
    table = detection_table(
        stage.detector(), settings.sizing, stage.classes, samples, list(files), hardware
    )
    kept = table.filter(pl.col("score") >= min_score)
    return kept.sort("image", "score", descending=[False, True], maintain_order=True)
