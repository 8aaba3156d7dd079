"""A track's data, checked and cleaned, and the share of it that each kind of access gets."""

import copy
import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from missdet.adapters.declaration import Access
from missdet.bench.data.file_index import FileIndex
from missdet.bench.data.generated import Loaded
from missdet.bench.data.leaks import Origin, without_leaks
from missdet.bench.data.pixels import exact_pixels
from missdet.bench.data.samples import Grant, Samples
from missdet.bench.hashing import digest
from missdet.bench.tracks.track import Track
from missdet.splits import Dataset, InputError, split, wrong_sizes
from missdet.splits.dataset import IMAGE_SCHEMA
from missdet.splits.errors import some
from missdet.splits.image_search import where_it_looked

log = logging.getLogger(__name__)


class WrongSizeError(InputError):
    """`fault` is the message without the remedy that only a track file offers."""

    def __init__(self, fault: str, key: str) -> None:
        super().__init__(f"{fault}, or write {key}.")
        self.fault = f"{fault}."


class TrackData:
    def __init__(
        self,
        track: Track,
        parts: dict[str, Loaded],
        index: FileIndex,
        *,
        save: bool = True,
        for_training: bool = True,
    ) -> None:
        """Without `save`, not even the user's cache is written to.

        Unless it is `for_training`, a dev set that is the test set passes, as it did in format 1.
        """
        self.track, self.parts, self.index = track, parts, index
        self.classes = parts["source"].dataset.classes
        self.digests: dict[str, str] = {}  # by path
        self.origins: dict[str, Origin] = {}
        sets = {name: self._checked(name, part) for name, part in parts.items()}
        self.sets = without_leaks(
            sets, self.origins, track.near_copies == "keep", save, for_training
        )
        self.grant, self.samples = cache(self._grant), cache(self._whole)

    def _checked(self, name: str, part: Loaded) -> Dataset:
        """The set with every size known, once each image is found to be there and as stated."""
        dataset, made, paths = part.dataset, part.generated, part.dataset.images["path"]
        if not len(dataset):
            raise InputError(f"[{name}] has no images. Check its files and its classes.")
        if made and part.rendered:
            for row, path in enumerate(paths):
                self.origins[path] = Origin(f"{made.series} {row}", None)
                self.digests[path] = f"{made.recipe} {row}"
            return dataset
        images = _examined(name, part.files, part.reduced, self.index)
        for path, (content, file) in zip(paths, images["digest", "path"].iter_rows(), strict=True):
            self.origins[path] = Origin(content, file)
            self.digests[path] = f"{made.recipe} {content}" if made else content
        return replace(dataset, images=images.with_columns(paths).select(IMAGE_SCHEMA.names()))

    def identities(self, on: str) -> dict[str, str]:
        """A digest of the labels and pixels of the training sets and of a scored one.

        Unlike a stage's digests, these stay the same under every version of missdet.
        """
        return {
            name: digest(part.dataset.fingerprint(), exact_pixels(part, self.index))
            for name, part in self.parts.items()
            if name in ("source", "target", on)
        }

    @property
    def target_is_labelled(self) -> bool:
        return not self.sets["target"].boxes.is_empty()

    def with_target(self, ids: Iterable[str]) -> "TrackData":
        """The same with only these of the target's images."""
        fewer = copy.copy(self)
        fewer.sets = self.sets | {"target": self.sets["target"].subset(ids)}
        fewer.grant, fewer.samples = cache(fewer._grant), cache(fewer._whole)
        return fewer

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
        return replace(self.unlabelled(images), boxes=rows.to_numpy(order="c").astype(np.float32))

    def unlabelled(self, images: pl.DataFrame) -> Samples:
        """For rows of any of the sets' `images`."""
        paths, sizes = images["path"].to_list(), images.select("width", "height")
        return Samples(paths, [self.digests[p] for p in paths], sizes.to_numpy(order="c"), None)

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
        hint = where_it_looked("DATASET") if len(absent) == len(images) else "Add the images."
        raise InputError(f"[{name}] has no image file for {some(absent)}. {hint}")
    images = images.join(index.facts(images["path"]), on="path", maintain_order="left")
    sides = ("width", "height")
    images = images.with_columns(pl.col(side).fill_null(pl.col(f"real_{side}")) for side in sides)
    differ = pl.any_horizontal(pl.col(side) != pl.col(f"real_{side}") for side in sides)
    differing = images.filter(differ)
    real = differing.select("path", pl.col("real_width", "real_height").cast(pl.Int64))
    sizes = {path: (width, height) for path, width, height in real.iter_rows()}
    wrong = wrong_sizes(dataset.subset(differing["id"]), sizes.__getitem__)
    for row in wrong.filter(~(pl.col("reduced") & reduced)).iter_rows(named=True):
        hint = "reduced = true" if row["reduced"] else f'leave_out = ["{row["id"]}"]'
        fault = (
            "{path} is {file_width}x{file_height}, but its annotation states {width:g}x{height:g}"
        )
        raise WrongSizeError(
            f"{fault.format(**row)}. Correct one of the two", f"{hint} in [{name}]"
        )
    return images
