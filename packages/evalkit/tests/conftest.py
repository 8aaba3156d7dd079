import random

import polars as pl
import pytest

from missdet.splits import Dataset

CORNERS = ["x1", "y1", "x2", "y2"]


class Make:
    """Small truths and tables of detections, from rows."""

    @staticmethod
    def truth(boxes, ids="abc", classes=("cat", "dog")):
        rows = [(*box, False, False)[:8] for box in boxes]
        table = pl.DataFrame(rows, ["image", "label", *CORNERS, "difficult", "crowd"], orient="row")
        return Dataset.build({"id": list(ids)}, table, classes)

    @staticmethod
    def detections(rows):
        return pl.DataFrame(rows, ["image", "label", "score", *CORNERS], orient="row")

    def random(self, seed, boxes=28, detections=80, ties=True):
        """On a coarse grid, so that IoUs tie and land on thresholds. Image d has no objects."""
        rng = random.Random(seed)

        def place(images):
            x, y = rng.randrange(2), rng.randrange(2)
            corners = x, y, x + rng.randrange(2, 6), y + rng.randrange(3, 6)
            return rng.choice(images), rng.choice(["cat", "dog"]), *corners

        rows = [(*place("abc"), rng.random() < 0.1, rng.random() < 0.1) for _ in range(boxes)]
        found = [
            (image, label, rng.randrange(6) / 5 if ties else rng.random(), *corners)
            for image, label, *corners in (place("abcd") for _ in range(detections))
        ]
        return self.truth(rows, "abcd"), self.detections(found)


@pytest.fixture
def make():
    return Make()
