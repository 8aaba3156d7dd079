"""The one exchange type: a table of images, a table of boxes and a class list."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from missdet.splits.errors import InputError, some
from missdet.splits.images import image_size

Table = pl.DataFrame | Mapping[str, Any]

CORNERS = ("x1", "y1", "x2", "y2")
IMAGE_SCHEMA = pl.Schema(
    {"id": pl.String(), "path": pl.String(), "width": pl.Float64(), "height": pl.Float64()}
)
BOX_SCHEMA = pl.Schema(
    {"image": pl.String(), "label": pl.String()}
    | dict.fromkeys(CORNERS, pl.Float64())
    | dict.fromkeys(("difficult", "crowd"), pl.Boolean())
)
HAS_AREA = (pl.col("x2") > pl.col("x1")) & (pl.col("y2") > pl.col("y1"))
_DEFAULTS = {"path": None, "width": None, "height": None, "difficult": False, "crowd": False}


@dataclass(frozen=True, eq=False)
class Dataset:
    """Annotated images. Make one with `read` or `Dataset.build`; methods return new ones.

    `images` has `id, path, width, height`, sorted by id. The path is null where the image is
    absent, and the size is the one that the annotation states, or null.

    `boxes` has `image, label, x1, y1, x2, y2, difficult, crowd`, sorted by image and in file order
    within one. Corners are continuous pixels in the frame of the stated size.
    """

    images: pl.DataFrame
    boxes: pl.DataFrame
    classes: tuple[str, ...]

    @classmethod
    def build(cls, images: Table, boxes: Table, classes: Iterable[str]) -> "Dataset":
        """A checked dataset from tables or dicts of columns. Paths, sizes and flags are optional.

        >>> box = {"image": ["a"], "label": ["cat"], "x1": [0], "y1": [0], "x2": [4], "y2": [3]}
        >>> len(Dataset.build({"id": ["a", "b"]}, box, ["cat"]))
        2
        """
        images = conform(images, IMAGE_SCHEMA, "images").sort("id")
        boxes = conform(boxes, BOX_SCHEMA, "boxes").sort("image", maintain_order=True)
        ids = images["id"]
        if ids.n_unique() < len(ids):
            repeated = ids.filter(ids.is_duplicated()).unique(maintain_order=True)
            raise InputError(f"Image ids occur twice: {some(repeated)}. Give each its own.")
        dataset = cls(images, boxes, tuple(dict.fromkeys(classes)))
        dataset.require_known(boxes, "boxes")
        return dataset

    def __len__(self) -> int:
        return self.images.height

    def require_known(self, table: pl.DataFrame, name: str) -> None:
        """Refuse a table whose `image` or `label` column names something that is not here."""
        if strangers := _strangers(table["image"], self.images["id"]):
            raise InputError(
                f"{name}: unknown image {some(strangers)}. Ids are file stems, such as "
                f"{some(self.images['id'].head(1))}; check that the split is the right one."
            )
        if strangers := _strangers(table["label"], _strings(self.classes)):
            raise InputError(
                f"{name}: unknown class {some(strangers)}. "
                f"Use one of {some(self.classes, 30)}, or add it to the classes."
            )

    def subset(self, ids: Iterable[str]) -> "Dataset":
        """These images with their boxes, and the same class list."""
        wanted = _strings(ids)
        if strangers := _strangers(wanted, self.images["id"]):
            raise InputError(f"The dataset has no image {some(strangers)}. Ids are file stems.")
        return replace(
            self,
            images=self.images.filter(pl.col("id").is_in(wanted.implode())),
            boxes=self.boxes.filter(pl.col("image").is_in(wanted.implode())),
        )

    def with_sizes(self) -> "Dataset":
        """Unknown sizes filled from the images' headers. Those of absent images stay null."""
        rows = [
            (stem, path, *(image_size(path) if path and None in size else size))
            for stem, path, *size in self.images.iter_rows()
        ]
        return replace(self, images=pl.DataFrame(rows, IMAGE_SCHEMA, orient="row"))

    def fingerprint(self) -> str:
        """A SHA-256 of ids, classes, flags and boxes to 0.01 pixel, in whatever order they came."""
        hundredths = (pl.col(CORNERS) * 100).round().cast(pl.Int64)
        boxes = self.boxes.with_columns(hundredths).sort(BOX_SCHEMA.names())
        columns = [column.to_list() for column in (self.images["id"], *boxes)]
        return hashlib.sha256(json.dumps([sorted(self.classes), columns]).encode()).hexdigest()

    def rename(self, mapping: Mapping[str, str]) -> "Dataset":
        """Classes renamed from old to new. Those that end with the same name merge."""
        classes = dict.fromkeys(mapping.get(name, name) for name in self.classes)
        boxes = self.boxes.with_columns(pl.col("label").replace(dict(mapping)))
        return Dataset(self.images, boxes, tuple(classes))

    def keep_classes(self, classes: Iterable[str]) -> "Dataset":
        """`classes` as the class list. Other objects become background; every image stays."""
        kept = tuple(dict.fromkeys(classes))
        boxes = self.boxes.filter(pl.col("label").is_in(_strings(kept).implode()))
        return Dataset(self.images, boxes, kept)

    def clipped(self) -> tuple["Dataset", int, int]:
        """The dataset for training, the number of boxes clipped and the number dropped.

        Boxes are clipped to the image, and dropped if they are inverted or left with no area.
        Unknown sizes are filled as by `with_sizes`; one that stays unknown sets no far edge.
        """
        sized = self.with_sizes()
        inside = sized.boxes_inside()
        usable = inside.select(HAS_AREA).to_series()
        moved = inside.select(CORNERS).to_struct() != self.boxes.select(CORNERS).to_struct()
        dataset = replace(sized, boxes=inside.filter(usable))
        return dataset, int((moved & usable).sum()), int((~usable).sum())

    def boxes_inside(self) -> pl.DataFrame:
        """`boxes`, row for row, with each corner moved inside its image's stated size."""
        framed = self.boxes.join(
            self.images, left_on="image", right_on="id", how="left", maintain_order="left"
        )
        return framed.with_columns(
            pl.min_horizontal(pl.col(corner).clip(lower_bound=0), side).alias(corner)
            for corner, side in zip(CORNERS, ("width", "height") * 2, strict=True)
        ).select(BOX_SCHEMA.names())


def join(datasets: Iterable[Dataset]) -> Dataset:
    """All the images and classes as one dataset.

    An id that an earlier dataset took gets a number: `000005` becomes `000005~2`.
    """
    images, boxes = [IMAGE_SCHEMA.to_frame()], [BOX_SCHEMA.to_frame()]
    classes: list[str] = []
    taken: set[str] = set()
    for dataset in datasets:
        ids = set(dataset.images["id"])
        clashes = sorted(ids & taken)
        taken |= ids
        renamed = {}
        for clash in clashes:
            number = 2
            while f"{clash}~{number}" in taken:
                number += 1
            renamed[clash] = f"{clash}~{number}"
            taken.add(renamed[clash])
        images.append(dataset.images.with_columns(pl.col("id").replace(renamed)))
        boxes.append(dataset.boxes.with_columns(pl.col("image").replace(renamed)))
        classes += dataset.classes
    return Dataset.build(pl.concat(images), pl.concat(boxes), classes)


def conform(table: Table, schema: pl.Schema, name: str) -> pl.DataFrame:
    """The table cast to `schema`, with defaults filled in and no gap in a required column."""
    try:
        frame = table if isinstance(table, pl.DataFrame) else pl.DataFrame(table, strict=False)
        if frame.is_empty():
            return schema.to_frame()
        required = [column for column in schema if column not in _DEFAULTS]
        if absent := [column for column in required if column not in frame]:
            raise InputError(f"{name}: no column {some(absent)}. Give {', '.join(required)}.")
        frame = frame.with_columns(
            pl.lit(_DEFAULTS[column]).alias(column) for column in schema if column not in frame
        )
        frame = frame.select(schema.names()).cast(schema)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{name}: {str(error).splitlines()[0]}. Correct that column.") from None
    for column in frame.select(required):
        bad = ~column.is_finite().fill_null(False) if column.dtype.is_float() else column.is_null()
        if bad.any():
            row = bad.arg_true()[0]
            raise InputError(
                f"{name}: {column.name} is {column[row]} in row {row} (image {frame[row, 0]!r}). "
                "Correct or remove that row."
            )
    return frame.with_columns(pl.col(pl.Boolean).fill_null(False))


def _strings(values: Iterable[str]) -> pl.Series:
    return pl.Series(values if isinstance(values, pl.Series) else list(values), dtype=pl.String)


def _strangers(values: pl.Series, known: pl.Series) -> list[str]:
    return values.filter(~values.is_in(known.implode())).unique().sort().to_list()
