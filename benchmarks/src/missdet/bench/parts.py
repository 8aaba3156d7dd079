"""A track's sets as Datasets. Generated images have annotations at once, and files on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import polars as pl
from PIL import Image

from missdet.bench import glyphs, plates
from missdet.bench.codehash import code_digest
from missdet.bench.config import digest
from missdet.bench.track import Part, Track
from missdet.splits import Dataset, InputError, join, read
from missdet.splits.errors import some


@dataclass(frozen=True)
class Generated:
    """How to make a set's images. `folder` is named by a hash of their recipe."""

    folder: Path
    paint: Callable[[int], Image.Image]  # from a row of the `images` table


@dataclass(frozen=True)
class Loaded:
    dataset: Dataset
    generated: Generated | None = None

    def make_files(self) -> None:
        """Write the generated images, unless that has been done to the end."""
        if self.generated is None or (done := self.generated.folder / "complete").exists():
            return
        self.generated.folder.mkdir(parents=True, exist_ok=True)
        for row, path in enumerate(self.dataset.images["path"]):
            self.generated.paint(row).save(path, compress_level=1)
        done.touch()


def absent_files(track: Track, root: Path | None) -> list[str]:
    """The data sets that a track names and that are not there."""
    names = [name for part in track.parts.values() for name in part.files]
    paths = dict.fromkeys(name.rpartition("@")[0] or name for name in names)
    root = root or Path()
    return [str(root / p) for p in paths if not (root / p).exists() and not _whole(root, p, names)]


def _whole(root: Path, path: str, names: list[str]) -> bool:
    """Whether what looked like a split is part of a folder's name."""
    return any(name.startswith(f"{path}@") and (root / name).exists() for name in names)


def load_parts(track: Track, root: Path | None, generated: Path) -> dict[str, Loaded]:
    """Each set with the track's classes in alphabetical order. Images go under `generated`."""
    if absent := absent_files(track, root):
        raise InputError(
            f"The track {track.name} needs {some(absent)}, which is not there. "
            f"Name its data folder with --data or MISSDET_DATA. {track.obtain}".strip()
        )
    reader = cache(lambda name: read((root or Path()) / name))
    classes, loaded = track.classes, {}
    for name, part in track.parts.items():
        if part.render:
            loaded[name] = _rendered(part.render, tuple(sorted(classes)), generated)
            continue
        lists = [reader(file) for file in part.files]
        dataset = plates.select(lists[0], lists[1], part.plates) if part.plates else join(lists)
        dataset = dataset.rename(part.rename)
        classes = classes or dataset.classes
        loaded[name] = Loaded(_with_classes(dataset, tuple(sorted(classes)), part, name))
    return loaded


def _with_classes(dataset: Dataset, classes: tuple[str, ...], part: Part, name: str) -> Dataset:
    others = dataset.boxes.filter(~pl.col("label").is_in(classes))
    if len(others) and part.other_classes == "refuse":
        raise InputError(
            f"[{name}] has the classes {some(others['label'].unique().sort())}, which the track "
            'lacks. Map them with `rename`, or set other_classes = "background" or "drop-image".'
        )
    if part.other_classes == "drop-image":
        dataset = dataset.subset(set(dataset.images["id"]) - set(others["image"]))
    return dataset.keep_classes(classes)


def _rendered(recipe: glyphs.Glyphs, classes: tuple[str, ...], root: Path) -> Loaded:
    folder = root.absolute() / digest(recipe, classes, code_digest(glyphs.__name__))
    ids = [f"{recipe.seed}-{image:07}" for image in range(recipe.images)]
    images = pl.DataFrame({"id": ids, "path": [f"{folder}/{name}.png" for name in ids]})
    rows = [
        (name, *glyph)
        for image, name in enumerate(ids)
        for glyph in glyphs.layout(recipe, classes, image)
    ]
    dataset = Dataset.build(
        images.with_columns(width=recipe.size[0], height=recipe.size[1]),
        pl.DataFrame(rows, ["image", "label", "x1", "y1", "x2", "y2"], orient="row"),
        classes,
    )
    return Loaded(dataset, Generated(folder, partial(glyphs.paint, recipe, classes)))
