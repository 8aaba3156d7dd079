"""Finding near copies of a test set among training images, at first and from the cache.

The images are random crops of VOC2007's photos, of VOC's usual size and JPEG quality. A hundredth
of the test images is among the training ones, resized and recompressed.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from missdet.splits.near_copies import near_copies


def write_crops(photos: list[Path], folder: Path, count: int, seed: int) -> list[str]:
    def write(number: int) -> str:
        random = np.random.default_rng([seed, number])
        with Image.open(photos[number % len(photos)]) as photo:
            box = random.uniform([0, 0, 0.7, 0.7], [0.3, 0.3, 1, 1]) * np.tile(photo.size, 2)
            crop = photo.convert("RGB").resize((500, 375), Image.Resampling.BILINEAR, tuple(box))
        crop.save(path := str(folder / f"{number}.jpg"), quality=90)
        return path

    folder.mkdir()
    with ThreadPoolExecutor() as pool:
        return list(pool.map(write, range(count)))


def measure(photos: list[Path], count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder  # on Linux, this keeps the user's own cache apart
        train = write_crops(photos[::2], Path(folder, "train"), count, 0)
        test = write_crops(photos[1::2], Path(folder, "test"), count * 3 // 10, 1)
        planted = set(zip(train, test[::100], strict=False))
        for copy, original in planted:
            Image.open(original).resize((320, 240)).save(copy, quality=60)
        times = []
        for _ in range(2):
            start = time.perf_counter()
            found = set(near_copies(train, test))
            times.append(time.perf_counter() - start)
    print(
        f"{len(train):,} against {len(test):,} images: {times[0]:.1f} s, then {times[1]:.2f} s. "
        f"Found {len(found & planted)} of {len(planted)} copies, and {len(found - planted)} others."
    )


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser("speed near_copies", description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("MISSDET_DATA", "."))
    parser.add_argument("--images", type=int, default=16_551, help="for training")
    parser.add_argument("--scale", action="store_true", help="also ten times as many: 12 GB")
    options = parser.parse_args(words)
    photos = sorted((options.data / "VOCdevkit/VOC2007/JPEGImages").glob("*.jpg"))
    for count in [options.images, 10 * options.images][: 1 + options.scale]:
        measure(photos, count)
