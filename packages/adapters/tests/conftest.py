import numpy as np
import pytest
import torch
from PIL import Image

from missdet.adapters.devices import Hardware
from missdet.adapters.imagesets import Data, ImageSet, Objects, Picture
from missdet.adapters.run import Run
from missdet.adapters.settings import Augment
from missdet.detectors.faster_rcnn.model import FasterRcnn
from missdet.detectors.settings import DETECTORS


def squares(seed, count, classes, size=(64, 32)):
    """Images with one box each, filled with its class's colour channel."""
    random, pictures, objects = np.random.default_rng(seed), [], []
    for image in range(count):
        label, x = classes[image % len(classes)], int(random.integers(size[0] - 14))
        pixels = random.integers(0, 60, (size[1], size[0], 3), dtype=np.uint8)
        pixels[5:25, x : x + 14, label] = 255
        name = f"{seed} {image} {classes} {size}"
        pictures.append(Picture(name, size, lambda pixels=pixels: Image.fromarray(pixels)))
        objects.append(
            Objects(np.float32([[x, 5, x + 14, 25]]), np.int64([label]), np.float32([1]))
        )
    return ImageSet(pictures, objects)


@pytest.fixture
def make_set():
    return squares


@pytest.fixture
def make_run(tmp_path):
    """Runs on three classes, the last of them missing. Runs of one `folder` share their steps."""

    def make(settings, folder="steps", device="cpu", detector=DETECTORS["plain"], seed=0):
        source = squares(0, 21, (0, 1, 2))
        sets = {
            "source": source,
            "s1": source.select(i for i in range(21) if i % 3 < 2),
            "s2": source.select(range(2, 21, 3)),
            "target": squares(1, 10, (0, 1)),
        }
        torch.manual_seed(0)
        return Run(
            detector=FasterRcnn(detector, 3),
            data=Data(sets, (2,)),
            settings=settings,
            sizing=detector.sizing,
            augment=Augment(),
            hardware=Hardware.choose(device, "float32"),
            seed=seed,
            folder=tmp_path / folder,
            key=f"seed {seed}",
        )

    return make
