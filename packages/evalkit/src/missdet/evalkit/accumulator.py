"""Scores for a training loop, from arrays or tensors given an image at a time."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from missdet.evalkit.matching import checked
from missdet.evalkit.protocols import rules_of
from missdet.evalkit.scores import Scores, score
from missdet.splits.dataset import CORNERS, Dataset
from missdet.splits.errors import InputError, some

Arrays = Mapping[str, Any]
Columns = dict[str, NDArray[Any]]


class Accumulator:
    """Collects a test set batch by batch, in the dicts that torchvision's detectors use.

    A label is a place in `classes`, which starts with a background if the model's labels do.

    >>> accumulator = Accumulator(["cat", "dog"])
    >>> box = {"boxes": [[0, 0, 8, 8]], "labels": [1]}
    >>> accumulator.update([box | {"scores": [0.9]}], [box])
    >>> accumulator.compute().mean()
    100.0
    """

    def __init__(self, classes: Iterable[str], protocol: str = "voc07") -> None:
        rules_of(protocol)
        self.classes, self.protocol = tuple(classes), protocol
        if len(set(self.classes)) < len(self.classes):
            raise InputError(f"A name occurs twice in {some(self.classes, 30)}. Give each its own.")
        self.reset()

    def reset(self) -> None:
        """Forget every image, as between epochs."""
        self._images: list[tuple[Columns, Columns]] = []

    def update(self, predictions: Iterable[Arrays], targets: Iterable[Arrays]) -> None:
        """Add a batch, with one dict an image on each side. The values are copied.

        Both have `boxes` [N, 4] as x1, y1, x2, y2 in the same frame, and `labels` [N]. Predictions
        have `scores` [N]. Targets may have `difficult` and `iscrowd` [N]. Each value is a list, a
        NumPy array, or a tensor on any device.
        """
        found = [self._columns(one, "prediction", ["scores"]) for one in predictions]
        boxes = [self._columns(one, "target", ["difficult", "iscrowd"]) for one in targets]
        if len(found) != len(boxes):
            raise InputError(
                f"There are {len(found)} predictions for {len(boxes)} targets. "
                "Give one of each for every image, even an empty one."
            )
        self._images += zip(found, boxes, strict=True)

    def compute(self) -> Scores:
        """The scores of the images so far."""
        return score(*self.tables(), self.protocol)

    def tables(self) -> tuple[Dataset, pl.DataFrame]:
        """The truth and the detections so far, for `bootstrap` and the rest. Ids count from 0."""
        if not self._images:
            raise InputError("The accumulator holds no image. Call `update` first.")
        ids = pl.Series([f"{number:09}" for number in range(len(self._images))])
        found, boxes = (self._table(side, ids) for side in zip(*self._images, strict=True))
        boxes = boxes.rename({"iscrowd": "crowd"})
        truth = Dataset.build({"id": ids}, boxes, self.classes)
        return truth, checked(truth, found.rename({"scores": "score"}), "predictions")

    def _columns(self, given: Arrays, side: str, extras: list[str]) -> Columns:
        required = ["boxes", "labels", *(["scores"] if "scores" in extras else [])]
        if not isinstance(given, Mapping) or not all(key in given for key in required):
            raise InputError(f"Give a list with a dict of {', '.join(required)} for each {side}.")
        boxes = _array(given, "boxes", side)
        if boxes.size and boxes.shape[1:] != (4,):
            raise InputError(f"A {side}'s boxes have the shape {boxes.shape}. Give [N, 4].")
        columns = dict(zip(CORNERS, boxes.reshape(-1, 4).T, strict=True))
        count = boxes.size // 4
        for key in ("labels", *extras):
            columns[key] = _array(given, key, side).ravel() if key in given else np.zeros(count)
            if len(columns[key]) != count:
                raise InputError(
                    f"A {side} has {count} boxes and {len(columns[key])} {key}. Give one a box."
                )
        labels = columns["labels"]
        if (bad := (labels < 0) | (labels >= len(self.classes)) | (labels % 1 != 0)).any():
            raise InputError(
                f"A {side} has the label {labels[bad][0]:g}, and the classes count from 0 to "
                f"{len(self.classes) - 1}. If 0 is the background, name it first among the classes."
            )
        return columns

    def _table(self, images: tuple[Columns, ...], ids: pl.Series) -> pl.DataFrame:
        columns = {key: np.concatenate([image[key] for image in images]) for key in images[0]}
        owners = np.repeat(np.arange(len(images)), [len(image["labels"]) for image in images])
        labels = pl.Series(self.classes).gather(columns.pop("labels").astype(np.int64))
        return pl.DataFrame({"image": ids.gather(owners), "label": labels, **columns})


def _array(given: Arrays, key: str, side: str) -> NDArray[np.float64]:
    values = given[key]
    if hasattr(values, "detach"):  # a tensor, perhaps in bfloat16, which NumPy lacks
        values = values.detach().cpu().double().numpy()
    try:
        array = np.array(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"A {side}'s {key} are not an array of numbers. Give one.") from None
    if not np.isfinite(array).all():
        raise InputError(f"A {side}'s {key} hold a NaN or an infinity. Check the model.")
    return array
