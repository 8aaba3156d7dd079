"""A track's sets as Datasets."""

from functools import cache
from pathlib import Path

import polars as pl

from missdet.bench import plates
from missdet.bench.generated import Loaded, copied, rendered
from missdet.bench.track import Part, Track
from missdet.splits import Dataset, InputError, join, read
from missdet.splits.errors import some

__all__ = ["Loaded", "absent_files", "load_parts"]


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
            loaded[name] = rendered(part.render, tuple(sorted(classes)), generated)
            continue
        lists = [reader(file) for file in part.files]
        dataset = plates.select(lists[0], lists[1], part.plates) if part.plates else join(lists)
        dataset = _spanned(dataset, part, name).rename(part.rename)
        classes = classes or dataset.classes
        loaded[name] = Loaded(
            _with_classes(dataset, tuple(sorted(classes)), part, name), reduced=part.reduced
        )
        if part.longer_side or part.cartoon:
            loaded[name] = copied(loaded[name], part.longer_side, part.cartoon, generated)
    return loaded


def _spanned(dataset: Dataset, part: Part, name: str) -> Dataset:
    if part.span is None:
        return dataset
    first, last = part.span
    if last > len(dataset):
        raise InputError(
            f"[{name}] has {len(dataset):,} images, but its `span` ends at {last:,}. "
            "Complete the files, or shorten the span."
        )
    return dataset.subset(dataset.images["id"][first - 1 : last])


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
