"""JPEG files of about the sizes and weight of VOC's, each with two boxes."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from missdet.adapters.imagesets import ImageSet, Objects, Picture
from missdet.splits.images import load_image


def write_photos(folder: Path, count: int, long: int = 500) -> ImageSet:
    """A fifth are upright, and a third have an unusual shape. A picture's digest is its path."""
    folder.mkdir(exist_ok=True)
    random, pictures, objects = np.random.default_rng(0), [], []
    for number in range(count):
        short = round(long * random.choice([3 / 4, 2 / 3, random.uniform(0.4, 1)]))
        size = (short, long) if random.random() < 0.2 else (long, short)
        pixels = random.integers(256, size=(150, 200, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize(size).save(file := folder / f"{number}.jpg", quality=85)
        pictures.append(Picture(str(file), size, partial(load_image, file)))
        starts = random.uniform(0, 0.5, (2, 2))
        xyxy = np.hstack([starts, starts + random.uniform(0.15, 0.5, (2, 2))]) * np.tile(size, 2)
        objects.append(Objects(np.float32(xyxy), np.arange(2), np.ones(2, np.float32)))
    return ImageSet(pictures, objects)
