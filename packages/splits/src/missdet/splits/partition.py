"""The split of a source and a target by the classes that the target lacks."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from missdet.splits.dataset import Dataset
from missdet.splits.errors import InputError, some


@dataclass(frozen=True)
class Split:
    """Source and target images without (`s1`, `t1`) and with (`s2`, `t2`) a missing class."""

    s1: Dataset
    s2: Dataset
    t1: Dataset
    t2: Dataset
    missing: tuple[str, ...]


def split(source: Dataset, target: Dataset, missing: Iterable[str]) -> Split:
    """Split both domains by image. Difficult and crowd boxes count like any other."""
    missing = tuple(missing)
    classes = sorted({*source.classes, *target.classes})
    if unknown := [name for name in missing if name not in classes]:
        raise InputError(
            f"Neither dataset has the missing class {some(unknown)}. "
            f"Choose from {some(classes, 30)}."
        )
    return Split(*_partition(source, missing), *_partition(target, missing), missing)


def _partition(dataset: Dataset, missing: tuple[str, ...]) -> tuple[Dataset, Dataset]:
    holding = dataset.keep_classes(missing).boxes["image"]
    others = dataset.images.filter(~pl.col("id").is_in(holding.implode()))["id"]
    return dataset.subset(others), dataset.subset(holding)
