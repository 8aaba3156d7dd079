"""A track's data, checked and cleaned, and the share of it that each kind of access gets."""

import logging
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from missdet.adapters.declaration import Access
from missdet.bench.data.file_index import FileIndex
from missdet.bench.data.generated import Loaded
from missdet.bench.data.samples import Grant, Samples
from missdet.splits import Dataset, InputError, split, wrong_sizes
from missdet.splits.dataset import IMAGE_SCHEMA
from missdet.splits.errors import some

log = logging.getLogger(__name__)


class TrackData:
    def __init__(self, parts: dict[str, Loaded], index: FileIndex) -> None:
        self.parts, self.classes = parts, parts["source"].dataset.classes
        self.digests: dict[str, str] = {}  # by path
        self.origins: dict[str, str] = {}  # the same, but a copy has the digest of its photo
        self.sets = {name: self._checked(name, part, index) for name, part in parts.items()}
        scored = [self.sets[name].images["path"] for name in ("dev", "test") if name in parts]
        held_out = {self.origins[path] for paths in scored for path in paths}
        for name in "source", "target":
            self.sets[name] = self._for_training(name, held_out)
        self.grant, self.samples = cache(self._grant), cache(self._whole)

    def _checked(self, name: str, part: Loaded, index: FileIndex) -> Dataset:
        """The set with every size known, once each image is found to be there and as stated."""
        dataset, made, paths = part.dataset, part.generated, part.dataset.images["path"]
        if not len(dataset):
            raise InputError(f"[{name}] has no images. Check its files and its classes.")
        if made and not made.originals:
            contents = [f"{made.recipe} {row}" for row in range(len(dataset))]
        else:
            photos = made.originals if made and made.originals else dataset
            images = _examined(name, photos, part.reduced, index)
            contents = images["digest"].to_list()
            dataset = replace(
                dataset, images=images.with_columns(paths).select(IMAGE_SCHEMA.names())
            )
        recipe = f"{made.recipe} " if made and made.originals else ""
        self.origins |= dict(zip(paths, contents, strict=True))
        self.digests |= {path: recipe + self.origins[path] for path in paths}
        return dataset

    def _for_training(self, name: str, held_out: set[str]) -> Dataset:
        dataset = self.sets[name]
        rows = dataset.images.select("id", "path").iter_rows()
        if leaked := {stem for stem, path in rows if self.origins[path] in held_out}:
            if len(leaked) == len(dataset):
                raise InputError(f"Every image of [{name}] is also scored on. Keep the sets apart.")
            log.warning("[%s]: left out %s, also in test or dev.", name, some(sorted(leaked)))
            dataset = dataset.subset(set(dataset.images["id"]) - leaked)
        return dataset

    def warn_of_bad_boxes(self) -> None:
        for name in "source", "target":
            _, clipped, dropped = self.sets[name].clipped()
            if clipped or dropped:
                log.warning("[%s]: training clips %d boxes and drops %d.", name, clipped, dropped)

    def _whole(self, name: str) -> Samples:
        return self._arrays(self.sets[name])

    def _arrays(self, dataset: Dataset) -> Samples:
        # Cleaning comes after splitting: a box too bad to train on still shows a missing class.
        images, boxes = dataset.images, dataset.clipped()[0].boxes.filter(~pl.col("crowd"))
        rows = boxes.select(
            pl.col("image").cast(pl.Enum(images["id"])).to_physical(),
            pl.col("label").cast(pl.Enum(self.classes)).to_physical(),
            pl.col("x1", "y1", "x2", "y2").round(2),
        )
        paths = images["path"].to_list()
        return Samples(
            paths,
            [self.digests[path] for path in paths],
            images.select("width", "height").to_numpy(order="c"),
            rows.to_numpy(order="c").astype(np.float32),
        )

    def _grant(self, access: Access, missing: tuple[str, ...]) -> Grant:
        source = {"source": self.samples("source")}
        if access == "source":
            return Grant(source)
        if access == "oracle":
            return Grant(source | {"target": self.samples("target")})
        if access == "unlabelled":
            target = self.grant("labelled", missing).sets["target"]
            return Grant(source | {"target": target.unlabelled})
        parts = split(self.sets["source"], self.sets["target"], missing)
        if not len(parts.t1):
            raise InputError(
                f"--matrix: every target image has one of {some(missing)}, so T1 is empty. "
                "Choose a lower ratio."
            )
        sets = {"s1": parts.s1, "s2": parts.s2, "target": parts.t1}
        arrays = {name: self._arrays(dataset) for name, dataset in sets.items()}
        return Grant(source | arrays, tuple(map(self.classes.index, missing)))


def _examined(name: str, dataset: Dataset, reduced: bool, index: FileIndex) -> pl.DataFrame:
    """The `images` table with each file's digest, and its size where none is stated."""
    images = dataset.images
    if len(absent := images.filter(pl.col("path").is_null())["id"]):
        raise InputError(f"[{name}] has no image file for {some(absent)}. Add the images.")
    images = images.join(index.facts(images["path"]), on="path", maintain_order="left")
    sides = ("width", "height")
    images = images.with_columns(pl.col(side).fill_null(pl.col(f"real_{side}")) for side in sides)
    differ = pl.any_horizontal(pl.col(side) != pl.col(f"real_{side}") for side in sides)
    wrong = wrong_sizes(dataset.subset(images.filter(differ)["id"]))
    for row in wrong.filter(~(pl.col("reduced") & reduced)).iter_rows(named=True):
        hint = "reduced = true" if row["reduced"] else f'leave_out = ["{row["id"]}"]'
        raise InputError(
            "{path} is {file_width}x{file_height}, but its annotation states {width:g}x{height:g}. "
            "Correct one of the two, or write {hint} in [{name}].".format(
                **row, hint=hint, name=name
            )
        )
    return images
