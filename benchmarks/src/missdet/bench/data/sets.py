"""A track's sets as Datasets."""

import logging
from pathlib import Path

import polars as pl

from missdet.bench.data.annotations import Lists, absent_path
from missdet.bench.data.class_names import refuse_hidden_classes
from missdet.bench.data.generated import Loaded, copied, rendered
from missdet.bench.data.official import official
from missdet.bench.tracks import plates
from missdet.bench.tracks.track import Part, Track
from missdet.splits import Dataset, InputError, join
from missdet.splits.errors import some

log = logging.getLogger(__name__)


def absent_files(track: Track, root: Path | None) -> list[str]:
    """The data sets that a track names and that are not there."""
    paths = (absent_path(root or Path(), file) for file in track.files)
    return list(dict.fromkeys(filter(None, paths)))


def load_parts(
    track: Track, root: Path | None, generated: Path, for_training: bool = True
) -> dict[str, Loaded]:
    """Each set with the track's classes in alphabetical order. Images go under `generated`.

    Unless it is `for_training`, a doubtful class name stops nothing: stored runs must still open.
    """
    if absent := absent_files(track, root):
        public = official().archives_of(*track.files)
        fetch = "`missdet data fetch TRACK` gets it or says how." if public else ""
        raise InputError(
            f"The track {track.name} needs {some(absent)}, which is not there. "
            f"Name its data folder with --data or MISSDET_DATA. {track.obtain or fetch}".strip()
        )
    return assemble(track, Lists(root or Path(), generated), generated, for_training)


def assemble(
    track: Track, lists: Lists, generated: Path, for_training: bool = True
) -> dict[str, Loaded]:
    """`load_parts` from lists that may have been read already."""
    if track.partial:
        log.warning(
            "%s uses only the images that are there: its scores compare with no others.", track.name
        )
    else:
        _require_official(track, lists)
    if for_training:
        refuse_hidden_classes(track, lists)
    classes, loaded = tuple(sorted(track.classes)), {}
    for name, part in track.parts.items():
        if part.render:
            loaded[name] = rendered(part.render, classes, generated)
            continue
        dataset = _chosen(name, part, lists, track.partial).rename(part.rename)
        classes = classes or tuple(sorted(dataset.classes))
        stored = tuple(lists.to_store[file] for file in part.files if file in lists.to_store)
        loaded[name] = Loaded(
            _with_classes(dataset, classes, part, name), None, part.reduced, stored
        )
        if part.longer_side or part.cartoon:
            loaded[name] = copied(loaded[name], part.longer_side, part.cartoon, generated)
    return loaded


def _require_official(track: Track, lists: Lists) -> None:
    for file in track.files:
        if (known := official().lists.get(file)) and (fault := known.difference(lists.read(file))):
            raise InputError(
                f"{lists.root / file} {fault}. Get a clean copy, or to use this one, write "
                "partial = true in a track file of your own."
            )


def spanned(dataset: Dataset, part: Part) -> Dataset:
    if part.span is None:
        return dataset
    return dataset.subset(dataset.images["id"][part.span[0] - 1 : part.span[1]])


def _chosen(name: str, part: Part, lists: Lists, partial: bool) -> Dataset:
    """The images that a set takes from its files."""
    _refuse_unlabelled(name, {file: lists.read(file) for file in part.files})
    for file in part.files:
        if part.span and not partial and part.span[1] > (count := len(lists.read(file))):
            raise InputError(
                f"[{name}]: {file} has {count:,} images, but the `span` ends at {part.span[1]:,}. "
                "Shorten the span."
            )
    sets = [spanned(lists.read(file), part) for file in part.files]
    dataset = plates.select(sets[0], sets[1], part.plates) if part.plates else join(sets)
    if not partial and (unknown := set(part.leave_out) - set(dataset.images["id"])):
        raise InputError(
            f"[{name}] has no image {some(sorted(unknown))} to leave out. Ids are file stems."
        )
    images = dataset.images.drop_nulls("path") if partial else dataset.images
    return dataset.subset(set(images["id"]) - set(part.leave_out))


def _refuse_unlabelled(name: str, files: dict[str, Dataset]) -> None:
    """Beside labelled images, those of a bare folder would be taken to show nothing."""
    bare = [file for file, dataset in files.items() if len(dataset) and not dataset.classes]
    if bare and name != "target":
        raise InputError(f"[{name}]: {bare[0]} has no labels. Only the target may lack them.")
    if bare and any(len(dataset.boxes) for dataset in files.values()):
        raise InputError(
            f"[target]: {bare[0]} has no labels and the others do, so its objects would be learnt "
            "as background. Leave out either kind."
        )


def _with_classes(dataset: Dataset, classes: tuple[str, ...], part: Part, name: str) -> Dataset:
    others = dataset.boxes.filter(~pl.col("label").is_in(classes))
    if len(others) and part.other_classes == "refuse":
        raise InputError(
            f"[{name}] has the classes {some(others['label'].unique().sort())}, which the track "
            'lacks. Map them with `rename`, or set other_classes = "background" or "drop-image".'
        )
    if part.other_classes == "drop-image":
        dataset = dataset.subset(set(dataset.images["id"]) - set(others["image"]))
    dataset = dataset.keep_classes(classes)
    return dataset.subset(dataset.boxes["image"]) if part.drop_empty else dataset
