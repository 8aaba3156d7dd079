"""A whole run from JPEG files, against the same steps on batches that are already in memory."""

import argparse
import copy
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from detectors import SHAPES, untrained
from PIL import Image

from missdet.adapters import imagesets
from missdet.adapters.batching import Stream
from missdet.adapters.devices import Hardware
from missdet.adapters.imagesets import Data, ImageSet, Objects, Picture
from missdet.adapters.methods.source_only import source_only
from missdet.adapters.methods.unbiased_teacher import UnbiasedTeacher, unbiased_teacher
from missdet.adapters.run import Run
from missdet.adapters.settings import Augment, Schedule
from missdet.adapters.supervised import Supervised
from missdet.splits.images import load_image


def photos(folder: Path, count: int) -> ImageSet:
    """JPEG files of about the size and weight of VOC's: 500x375 and 100 kB."""
    random, pictures = np.random.default_rng(0), []
    for number in range(count):
        if number < 16:
            pixels = random.integers(256, size=(150, 200, 3), dtype=np.uint8)
            Image.fromarray(pixels).resize((500, 375)).save(folder / f"{number}.jpg", quality=85)
        opener = partial(load_image, folder / f"{number % 16}.jpg")
        pictures.append(Picture(str(number), (500, 375), opener))
    xyxy = np.array([[20, 30, 220, 300], [250, 100, 480, 280]], np.float32)
    return ImageSet(pictures, [Objects(xyxy, np.arange(2), np.ones(2, np.float32))] * count)


def remembering(stream: Callable[..., Stream]) -> Callable[..., Stream]:
    """Streams that make each batch once."""
    return cache(lambda images: cache(stream(images)))


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", help="by default resnet18-s16; on a GPU, resnet101-c4")
    parser.add_argument("--device")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--epochs", type=int, default=1, help="later ones find decoded images")
    options = parser.parse_args(argv)
    hardware = Hardware.choose(options.device)
    name = options.name or ("resnet101-c4" if hardware.device.type == "cuda" else "resnet18-s16")
    detector, batch = untrained(name), SHAPES[name][2]
    schedule = Schedule(steps=options.steps, batch=batch, rate=1e-6, average=0.99)
    methods: dict[Callable[[Run, Any], None], Any] = {
        source_only: Supervised(schedule=schedule, strong=True),
        unbiased_teacher: UnbiasedTeacher(schedule=schedule),
    }
    print(f"`{name}` on {hardware.device}, {options.steps} steps of {batch}; steps a second\n")
    print("| Method | From files | From memory | Share |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        source = photos(Path(folder), options.steps * batch // options.epochs)
        target = ImageSet([Picture(f"{p.digest}'", p.size, p.open) for p in source.pictures])
        for method, settings in methods.items():
            memory, rates = None, []
            for turn in "fill memory and warm up", "files", "memory":
                run = Run(
                    detector=copy.deepcopy(detector),
                    data=Data({"source": source, "target": target}),
                    settings=settings,
                    sizing=detector.settings.sizing,
                    augment=Augment(),
                    hardware=hardware,
                    seed=0,
                    folder=Path(folder),
                    key=turn,
                )
                memory = memory or remembering(run.stream)
                if turn != "files":
                    run.stream = memory
                imagesets.forget_decoded()
                start = time.perf_counter()
                method(run, settings)
                rates.append(options.steps / (time.perf_counter() - start))
            _, files, held = rates
            label = method.__name__.replace("_", "-")
            print(f"| `{label}` | {files:.2f} | {held:.2f} | {files / held:.0%} |", flush=True)
