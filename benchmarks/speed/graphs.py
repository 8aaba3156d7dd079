"""How many passes CUDA graphs would replay, counted from a data set's sizes. Needs no GPU."""

import argparse
import os
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from missdet.adapters.batching import ImageStream
from missdet.adapters.cuda_graphs import MOST_GRAPHS
from missdet.adapters.imagesets import ImageSet, Objects, Picture
from missdet.adapters.training.shape_buckets import Passes, pixels
from missdet.detectors.settings import DETECTORS
from missdet.splits import read

BATCHES = {"resnet101-c4": 4, "resnet50-fpn": 2, "vgg16": 1}


def sizes_and_counts(name: str) -> ImageSet:
    """A data set's sizes and numbers of boxes, with no pixels."""
    dataset = read(name)
    counts = Counter(dataset.boxes["image"])
    rows = dataset.images.select("id", "width", "height").rows()
    return ImageSet(
        [Picture(image, (width, height), Image.Image) for image, width, height in rows],
        [Objects(*(np.zeros(counts[image]),) * 3) for image, _, _ in rows],
    )


def replayed_share(shapes: list) -> float:
    """As `Replayed` does: a shape is captured on its second appearance, while there is room."""
    seen, captured, replayed = set(), set(), 0
    for shape in shapes:
        if shape in seen and len(captured) < MOST_GRAPHS:
            captured.add(shape)
        seen.add(shape)
        replayed += shape in captured
    return replayed / len(shapes)


def main(argv: list[str]) -> None:
    voc = Path(os.environ.get("MISSDET_DATA", ".")) / "VOCdevkit" / "VOC2007"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", default=f"{voc}@trainval")
    parser.add_argument("--target", default=f"{voc}@test")
    parser.add_argument("--passes", type=int, nargs="+", default=[4000, 16_000])
    options = parser.parse_args(argv)
    source, target = map(sizes_and_counts, (options.source, options.target))
    print(
        "| Detector | Streams | Passes | Replayed: unpadded | In buckets | More pixels | Fitting |"
    )
    print("| --- " * 7 + "|")
    for name, batch in BATCHES.items():
        sets = source, target, source
        streams = [ImageStream(images, batch, DETECTORS[name].sizing, True) for images in sets]
        for count in 1, 2, 3:
            for total in options.passes:
                passes, start = Passes(streams[:count], range(count)), time.perf_counter()
                passes.fit_buckets(total)
                seconds, positions = time.perf_counter() - start, range(total)
                own = [tuple(s.shape(seed, at) for s, seed in passes.streams) for at in positions]
                least = list(map(passes.least_shape, positions))
                padded = list(map(passes.bucket, least))
                print(
                    f"| `{name}` | {count} | {total} | {replayed_share(own):.0%} "
                    f"| {replayed_share(padded):.1%} | {pixels(padded) / pixels(least) - 1:.1%} "
                    f"| {seconds:.2f} s |",
                    flush=True,
                )
