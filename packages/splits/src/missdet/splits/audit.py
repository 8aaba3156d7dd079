"""What is doubtful in a dataset that could be read."""

from collections import Counter
from collections.abc import Callable, Collection

import polars as pl

from missdet.splits.dataset import CORNERS, HAS_AREA, IMAGE_SCHEMA, Dataset
from missdet.splits.images import image_size
from missdet.splits.spelling import same_word, slip_for


def bad_boxes(dataset: Dataset) -> pl.DataFrame:
    """The rows of `boxes` that training would clip or drop, each with its `problem`."""
    inverted = (pl.col("x2") < pl.col("x1")) | (pl.col("y2") < pl.col("y1"))
    inside = dataset.with_sizes().boxes_inside().select(CORNERS).to_struct()
    problem = (
        pl.when(inverted)
        .then(pl.lit("inverted"))
        .when(~HAS_AREA)
        .then(pl.lit("no area"))
        .when(pl.struct(CORNERS) != inside)
        .then(pl.lit("past the edge"))
    )
    return dataset.boxes.with_columns(problem=problem).drop_nulls("problem")


def wrong_sizes(
    dataset: Dataset, size_of: Callable[[str], tuple[int, int]] = image_size
) -> pl.DataFrame:
    """The rows of `images` whose file, once upright, does not have the stated size.

    Added are `file_width`, `file_height` and `reduced`: whether the file is a smaller copy that
    keeps the aspect ratio, to within a pixel of rounding on each side. `size_of` gives a file's
    width and height, for a caller that has read them already.
    """
    rows = []
    for stem, path, width, height in dataset.images.drop_nulls().iter_rows():
        across, down = size_of(path)
        if abs(across - width) >= 1 or abs(down - height) >= 1:
            same_shape = abs(across / width - down / height) <= 1 / width + 1 / height
            reduced = same_shape and across <= width and down <= height
            rows.append((stem, path, width, height, across, down, reduced))
    added = {"file_width": pl.Int64(), "file_height": pl.Int64(), "reduced": pl.Boolean()}
    return pl.DataFrame(rows, {**IMAGE_SCHEMA, **added}, orient="row")


def case_renames(dataset: Dataset) -> dict[str, str]:
    """The `rename` that merges classes differing only in case into their commonest spelling."""
    uses = Counter(dataset.boxes["label"].to_list())
    commonest = {name.casefold(): name for name in sorted(dataset.classes, key=uses.__getitem__)}
    merged = {name: commonest[name.casefold()] for name in dataset.classes}
    return {old: new for old, new in merged.items() if old != new}


def misspelt_classes(dataset: Dataset, classes: Collection[str]) -> dict[str, str]:
    """The labels in use, outside `classes`, that look like one of them, each with that class.

    Short names are too near each other for slips: a car is not a misspelt cat. Nor is a house a
    horse, where the set has horses too.
    """
    used, meant = set(dataset.boxes["label"]), {}
    for label in sorted(used - set(classes)):
        # A lone `a` beside `A` is a class of its own.
        spelt = [name for name in classes if len(label) > 1 or name not in used]
        long = [name for name in classes if len(name) > 4]
        slipped = [n for n in long if n not in used or len(n) != len(label) or set(n) == set(label)]
        if name := same_word(label, spelt) or slip_for(label, slipped):
            meant[label] = name
    return meant
