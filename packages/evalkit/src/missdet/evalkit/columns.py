"""What a file's columns mean, where they are not in its format's own order or units."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter

import polars as pl

from missdet.splits.dataset import CORNERS, Dataset
from missdet.splits.errors import InputError

_BOXES = ({"x1", "y1", "x2", "y2"}, {"x", "y", "w", "h"}, {"cx", "cy", "w", "h"})
_OTHERS = ("image", "class", "score")
_UNITS = ("pixels", "fractions")


@dataclass(frozen=True)
class Columns:
    words: tuple[str, ...]  # in the order of a row; `-` is passed over
    units: str | None = None  # by default, the format's

    @staticmethod
    def parse(text: str) -> "Columns":
        """From words such as `class score cx cy w h in fractions`."""
        words = re.split(r"[\s,]+", text.lower().strip())
        units = words.pop() if words[-1] in _UNITS else None
        columns = Columns(tuple(word for word in words if word != "in"), units)
        named = [word for word in columns.words if word != "-"]
        if set(columns.box) not in _BOXES or len(set(named)) < len(named):
            raise InputError(
                f"--columns: cannot read {text!r}. Give a box as `x1 y1 x2 y2`, `x y w h` or "
                "`cx cy w h`, in any order, with any of `image`, `class`, `score` and `-`, and "
                "perhaps `in pixels` or `in fractions`."
            )
        return columns

    @property
    def box(self) -> list[str]:
        return [word for word in self.words if word not in (*_OTHERS, "-")]

    @cached_property
    def score_and_box(self) -> Callable[[list[str]], Sequence[str]]:
        """Picks those from a row's words."""
        return itemgetter(*map(self.words.index, ("score", *self.box)))

    def to_corners(
        self, table: pl.DataFrame, truth: Dataset, name: str, units: str = "pixels"
    ) -> pl.DataFrame:
        """`table` has the box's four numbers under the corners' names, in the order of its file."""
        value = {word: pl.col(column) for word, column in zip(self.box, CORNERS, strict=True)}
        if "cx" in value:
            value |= {"x": value["cx"] - value["w"] / 2, "y": value["cy"] - value["h"] / 2}
        if "x" in value:
            x, y = value["x"], value["y"]
            value = {"x1": x, "y1": y, "x2": x + value["w"], "y2": y + value["h"]}
        table = table.with_columns(**value)
        if (self.units or units) == "pixels":
            return table
        sized = with_sizes(table, truth.subset(table["image"].unique()).with_sizes())
        if len(unsized := sized.filter(pl.col("width").is_null())):
            raise InputError(
                f"{name} holds fractions of the image {unsized[0, 'image']!r}, whose size is "
                "unknown. Put the image file with the ground truth, or state its size there."
            )
        sides = zip(CORNERS, ("width", "height") * 2, strict=True)
        scaled = sized.with_columns(pl.col(corner) * pl.col(side) for corner, side in sides)
        return scaled.select(table.columns)


def with_sizes(table: pl.DataFrame, truth: Dataset) -> pl.DataFrame:
    return replace(truth, boxes=table).boxes_with_sizes()


CORNER_COLUMNS, COCO_COLUMNS = Columns(CORNERS), Columns(("x", "y", "w", "h"))
