"""A track's data, checked and cleaned, and the share of it that each kind of access gets."""

import logging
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
from missdet.evalkit.counts import boxes_to_find
from missdet.splits import Dataset, InputError, split, wrong_sizes
from missdet.splits.dataset import IMAGE_SCHEMA
from missdet.splits.errors import some

log = logging.getLogger(__name__)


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

    def unscored(self, missing: tuple[str, ...], on: str) -> tuple[str, ...]:
        """Those of the missing classes that have no box to find, and so are in no mean."""
        scored = boxes_to_find(self.sets[on], self.track.protocol)
        return tuple(name for name in missing if name not in scored)

    def check_split(self, ratio: int, missing: tuple[str, ...], on: str) -> None:
        """Refuse a split that cannot measure what it is for, and warn of one that does in part."""
        if not missing:
            return
        source, target = (set(self.sets[name].boxes["label"]) for name in ("source", "target"))
        unlearnt, unscored = [n for n in missing if n not in source], self.unscored(missing, on)
        remedy = "Choose another ratio, or leave such classes out of the track's `classes`."
        if len(unlearnt) == len(missing):
            raise InputError(
                f"miss{ratio}: the source has no box of {some(missing)}, so S2 is empty. {remedy}"
            )
        if len(unscored) == len(missing):
            raise InputError(
                f"miss{ratio}: [{on}] has no box of {some(missing)}, so no missing class can be "
                f"scored. {remedy}"
            )
        if unlearnt:
            log.warning("miss%d: the source has no box of %s to learn from.", ratio, some(unlearnt))
        if unscored:
            log.warning(
                "miss%d: no mean covers %s, with no box in [%s].", ratio, some(unscored), on
            )
        if target.isdisjoint(missing):
            log.warning("miss%d: T2 is empty, so upper-bound sees no missing class either.", ratio)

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
