"""The one exchange type: a table of images, a table of boxes and a class list."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import polars as pl

from missdet.splits.errors import InputError, some
from missdet.splits.images import image_size

Table = pl.DataFrame | Mapping[str, Any]
CocoIds = Mapping[str, int | str]

CORNERS = ("x1", "y1", "x2", "y2")
IMAGE_SCHEMA = pl.Schema(
    {"id": pl.String(), "path": pl.String(), "width": pl.Float64(), "height": pl.Float64()}
)
BOX_SCHEMA = pl.Schema(
    {"image": pl.String(), "label": pl.String()}
    | dict.fromkeys(CORNERS, pl.Float64())
    | dict.fromkeys(("difficult", "crowd"), pl.Boolean())
)
HUNDREDTHS = (pl.col(CORNERS) * 100).round()
HAS_AREA = (pl.col("x2") > pl.col("x1")) & (pl.col("y2") > pl.col("y1"))
_DEFAULTS = {"path": None, "width": None, "height": None, "difficult": False, "crowd": False}


@dataclass(frozen=True, eq=False)
class Dataset:
    """Annotated images. Make one with `read` or `Dataset.build`; methods return new ones.

    `images` has `id, path, width, height`, sorted by id. The path is null where the image is
    absent, and the size is the one that the annotation states, or null.

    `boxes` has `image, label, x1, y1, x2, y2, difficult, crowd`, sorted by image and in file order
    within one. Corners are continuous pixels in the frame of the stated size.

    `image_ids` and `category_ids` hold a COCO file's own ids, by image and by class. They are
    empty for other formats; `coco_ids` gives a full set for any dataset.
    """

    images: pl.DataFrame
    boxes: pl.DataFrame
    classes: tuple[str, ...]
    image_ids: CocoIds = field(default_factory=dict, repr=False)
    category_ids: CocoIds = field(default_factory=dict, repr=False)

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
        if not (self.images["width"].has_nulls() or self.images["height"].has_nulls()):
            return self
        rows = [
            (stem, path, *(image_size(path) if path and None in size else size))
            for stem, path, *size in self.images.iter_rows()
        ]
        return replace(self, images=pl.DataFrame(rows, IMAGE_SCHEMA, orient="row"))

    def fingerprint(self) -> str:
        """A SHA-256 of ids, classes, flags and boxes to 0.01 pixel, in whatever order they came."""
        boxes = self.boxes.with_columns(HUNDREDTHS.cast(pl.Int64)).sort(BOX_SCHEMA.names())
        columns = [column.to_list() for column in (self.images["id"], *boxes)]
        return hashlib.sha256(json.dumps([sorted(self.classes), columns]).encode()).hexdigest()

    def coco_ids(self) -> tuple[CocoIds, CocoIds]:
        """The COCO id of each image and of each class, as an export writes them.

        Ids from a COCO file stay. The rest are numbered in order, from 1 or past the highest.
        """
        return (
            _numbered(self.images["id"].to_list(), self.image_ids),
            _numbered(self.classes, self.category_ids),
        )

    def rename(self, mapping: Mapping[str, str]) -> "Dataset":
        """Classes renamed from old to new. Those that end with the same name merge."""
        classes = dict.fromkeys(mapping.get(name, name) for name in self.classes)
        boxes = self.boxes.with_columns(pl.col("label").replace(dict(mapping)))
        ids = {mapping.get(name, name): own for name, own in self.category_ids.items()}
        return replace(self, boxes=boxes, classes=tuple(classes), category_ids=ids)

    def keep_classes(self, classes: Iterable[str]) -> "Dataset":
        """`classes` as the class list. Other objects become background; every image stays."""
        kept = tuple(dict.fromkeys(classes))
        boxes = self.boxes.filter(pl.col("label").is_in(_strings(kept).implode()))
        return replace(self, boxes=boxes, classes=kept)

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

    def boxes_with_sizes(self) -> pl.DataFrame:
        """`boxes`, row for row, with its image's stated `width` and `height`."""
        sizes = self.images.select("width", "height", image="id")
        return self.boxes.join(sizes, on="image", how="left", maintain_order="left")

    def boxes_inside(self) -> pl.DataFrame:
        """`boxes`, row for row, with each corner moved inside its image's stated size."""
        return (
            self.boxes_with_sizes()
            .with_columns(
                pl.min_horizontal(pl.col(corner).clip(lower_bound=0), side).alias(corner)
                for corner, side in zip(CORNERS, ("width", "height") * 2, strict=True)
            )
            .select(BOX_SCHEMA.names())
        )


def join(datasets: Iterable[Dataset]) -> Dataset:
    """All the images and classes as one dataset.

    An id that an earlier dataset took gets a number: `000005` becomes `000005~2`.
    """
    images, boxes = [IMAGE_SCHEMA.to_frame()], [BOX_SCHEMA.to_frame()]
    classes: list[str] = []
    taken: set[str] = set()
    image_ids: dict[str, int | str] = {}
    category_ids: dict[str, int | str] = {}
    for dataset in datasets:
        ids = dataset.images["id"].to_list()
        pairs = dict(zip(ids, kept_apart(ids, taken), strict=True))
        renamed = {old: new for old, new in pairs.items() if old != new}
        images.append(dataset.images.with_columns(pl.col("id").replace(renamed)))
        boxes.append(dataset.boxes.with_columns(pl.col("image").replace(renamed)))
        classes += dataset.classes
        image_ids |= {pairs[old]: own for old, own in dataset.image_ids.items() if old in pairs}
        category_ids = {**dataset.category_ids, **category_ids}
    joined = Dataset.build(pl.concat(images), pl.concat(boxes), classes)
    return replace(joined, image_ids=image_ids, category_ids=category_ids)


def kept_apart(stems: Sequence[str], taken: set[str]) -> list[str]:
    """An id for each stem: itself, or `stem~2` and so on if taken. `taken` gains them all."""
    free = set(stems) - taken
    taken |= free
    if len(free) == len(stems):
        return list(stems)
    numbers: dict[str, int] = {}
    ids = []
    for stem in stems:
        name = stem
        while name in taken and not (name == stem and stem in free):
            numbers[stem] = numbers.get(stem, 1) + 1
            name = f"{stem}~{numbers[stem]}"
        free.discard(stem)
        taken.add(name)
        ids.append(name)
    return ids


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


def _numbered(names: Sequence[str], own: CocoIds) -> CocoIds:
    """Where joined files gave two names the same id, the first keeps it."""
    owners = {own[name]: name for name in reversed(names) if name in own}
    kept = {name: number for number, name in owners.items()}
    fresh = count(max((n for n in own.values() if isinstance(n, int)), default=0) + 1)
    ids = {name: kept[name] if name in kept else next(fresh) for name in names}
    if any(isinstance(number, str) for number in owners):  # consumers sort ids: keep to one type
        as_text = {name: str(number) for name, number in ids.items()}
        return as_text if len(set(as_text.values())) == len(ids) else _numbered(names, {})
    return ids


def _strings(values: Iterable[str]) -> pl.Series:
    return pl.Series(values if isinstance(values, pl.Series) else list(values), dtype=pl.String)


def _strangers(values: pl.Series, known: pl.Series) -> list[str]:
    return values.filter(~values.is_in(known.implode())).unique().sort().to_list()
