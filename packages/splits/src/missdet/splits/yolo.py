"""Read YOLO: a dataset YAML, or a folder of images and label files with a `classes.txt`."""

import logging
import os
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from missdet.splits.dataset import BOX_SCHEMA, IMAGE_SCHEMA, Dataset, join
from missdet.splits.errors import InputError, some
from missdet.splits.images import SUFFIXES, image_size, list_files
from missdet.splits.layout import Layout, Note
from missdet.splits.text import class_name, parse_numbers, read_bytes, read_lines

log = logging.getLogger(__name__)

YAML_SUFFIXES = (".yaml", ".yml")
_SPLITS = ("train", "val", "valid", "test")
_NULLS = ("", "~", "null")  # BaseLoader leaves these as text
_LARGEST_YAML = 4 << 20  # LVIS, with 1,203 classes, takes 30 KiB
_LARGEST_FRACTION = 2  # boxes may pass the edge, but beyond this they must be in pixels


def yolo_layout(path: Path) -> Layout | None:
    """A YAML, or a folder with one or with a `classes.txt`; else None."""
    if path.is_file() and path.suffix.lower() in YAML_SUFFIXES:
        description, folder = path, path.parent
    elif found := _find_description(path):
        description, folder = found, path
    else:
        return None
    if description.suffix.lower() in YAML_SUFFIXES:
        config = _load(description)
        names, splits = _names(config, description), _yaml_splits(config, folder, description)
    else:
        names = {number - 1: class_name(name) for number, name in read_lines(description)}
        splits = _folder_splits(folder)
    # ultralytics demands a `val`, so a dataset of one split names its folder twice.
    distinct = {tuple(places): name for name, places in reversed(splits.items())}
    return Layout([*distinct.values()][::-1], partial(_read, description, folder, names, splits))


def _find_description(folder: Path) -> Path | None:
    """The YAML or `classes.txt` that names a folder's classes; None if it is not a YOLO folder."""
    configs = sorted(list_files(folder, YAML_SUFFIXES).values())
    if len(configs) > 1:
        raise InputError(f"{folder} has several YAML files. Give one of them: {some(configs)}.")
    candidates = [*map(Path, configs), folder / "classes.txt", folder / "labels" / "classes.txt"]
    return next((path for path in candidates if path.is_file()), None)


def _read(
    description: Path,
    folder: Path,
    names: dict[int, str],
    splits: dict[str, list[Path]],
    split: str | None,
    note: Note | None,
) -> Dataset:
    if split is not None and split not in splits:
        raise InputError(f"{description} has no split {split!r}. Its splits: {some(splits)}.")
    places = splits[split] if split else [place for part in splits.values() for place in part]

    folders: dict[Path, dict[str, str]] = {}
    for place in dict.fromkeys(places) or [folder]:
        for picture in _pictures(place, description):
            folders.setdefault(picture.parent, {})[picture.stem] = str(picture)
    return join(_read_folder(parent, folders[parent], names, note) for parent in sorted(folders))


def _load(path: Path) -> dict[str, Any]:
    try:
        config = yaml.load(read_bytes(path, _LARGEST_YAML), yaml.BaseLoader)
    except yaml.YAMLError as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path} is not valid YAML: {reason}. Repair it.") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply. Check that it is the right file.") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} is not a YOLO dataset file. Give it `train` and `names` keys.")
    if "kpt_shape" in config:
        raise InputError(
            f"{path} describes keypoints, whose rows look like polygons. "
            "Cut the labels to their first five columns and remove `kpt_shape`."
        )
    return config


def _names(config: dict[str, Any], path: Path) -> dict[int, str]:
    names = config.get("names")
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        index.isdecimal() and isinstance(name, str) and name for index, name in names.items()
    ):
        raise InputError(f"{path}: give `names` as a list of class names, or a map such as 0: cat.")
    return dict(sorted((int(index), class_name(name)) for index, name in names.items()))


def _yaml_splits(config: dict[str, Any], folder: Path, path: Path) -> dict[str, list[Path]]:
    def entries(key: str) -> list[str]:
        value = config.get(key, "")
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(entry, str) for entry in values):
            raise InputError(f"{path}: give `{key}` as a path, or a list of paths.")
        return [entry for entry in values if entry not in _NULLS]

    base = _located(folder, roots[0]) if (roots := entries("path")) else folder
    splits = {name: [_located(base, entry) for entry in entries(name)] for name in _SPLITS}
    return {name: places for name, places in splits.items() if places}


def _located(base: Path, entry: str) -> Path:
    entry = entry.replace("\\", "/")
    path = base / entry
    if entry.startswith("../") and not path.exists() and (base / entry[3:]).exists():
        path = base / entry[3:]  # Roboflow writes ../train/images for a folder beside the YAML
    return Path(os.path.normpath(path))


def _folder_splits(folder: Path) -> dict[str, list[Path]]:
    return {
        name: [place]
        for name in _SPLITS
        for place in (folder / name, folder / "images" / name)
        if place.is_dir()
    }


def _pictures(place: Path, description: Path) -> list[Path]:
    """The images under a folder, or those that a text file lists."""
    if place.is_file():
        pictures = [_located(place.parent, line) for _, line in read_lines(place)]
    else:
        pictures = [
            path
            for path in sorted(place.rglob("*"))
            if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")
        ]
    if not pictures:
        raise InputError(
            f"{description}: there are no images at {place}. YOLO labels need them for their "
            "sizes. In a YAML, `path` is relative to that file and each split to `path`."
        )
    owners: dict[Path, Path] = {}
    for picture in pictures:
        if (owner := owners.setdefault(picture.with_suffix(""), picture)) != picture:
            raise InputError(f"{owner} and {picture} would share a label file. Rename one.")
    return pictures


def _label_files(folder: Path) -> dict[str, str]:
    """Labels lie beside the images, or where the path's last `images` reads `labels`."""
    files = list_files(folder, (".txt",))
    for parent in (folder, *folder.parents):
        if parent.name.lower() == "images":
            twin = parent.with_name("Labels" if parent.name == "Images" else "labels")
            return files | list_files(twin / folder.relative_to(parent), (".txt",))
    return files | list_files(folder / "labels", (".txt",))


def _read_folder(
    folder: Path, pictures: dict[str, str], names: dict[int, str], note: Note | None
) -> Dataset:
    labels = _label_files(folder)
    if labels.keys().isdisjoint(pictures):
        log.warning("%s: no image has a label file, so none has objects.", folder)
    if note:
        for stem in labels.keys() - list_files(folder).keys() - {"classes", *_SPLITS}:
            note("annotation without image", labels[stem])
    images, boxes = [], []
    for stem, picture in pictures.items():
        size = None
        try:
            size = image_size(picture)
            lines = read_lines(labels[stem]) if stem in labels else []
            rows = [parse_row(line, names, labels[stem], number) for number, line in lines]
        except InputError as error:
            if not note:
                raise
            note("unreadable annotation" if size else "unreadable image", str(error))
            continue
        images.append((stem, picture, *size))
        for label, *fractions in rows:
            # Without rounding, a box on the image's edge lands a hair outside it.
            corners = [round(f * side, 3) for f, side in zip(fractions, size * 2, strict=True)]
            boxes.append((stem, label, *corners, False, False))
    return Dataset.build(
        pl.DataFrame(images, IMAGE_SCHEMA, orient="row"),
        pl.DataFrame(boxes, BOX_SCHEMA, orient="row"),
        names.values(),
    )


def parse_row(line: str, names: dict[int, str], file: str, number: int) -> tuple[Any, ...]:
    """A row's class name, then its x1, y1, x2, y2 as fractions of the image."""
    index, *values = parse_numbers(line.split(), file, number)
    if not index.is_integer() or int(index) not in names:
        raise InputError(
            f"{file}, line {number}: class {index:g} has no name. Classes count from 0 and "
            f"{len(names)} are named; correct the row or add the name."
        )
    if len(values) in (4, 5):  # the fifth is a score
        x, y, width, height = values[:4]
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    elif len(values) >= 6 and len(values) % 2 == 0:
        xs, ys = values[::2], values[1::2]
        corners = (min(xs), min(ys), max(xs), max(ys))
    else:
        raise InputError(
            f"{file}, line {number} has {len(values) + 1} columns. Write `class x y width height`, "
            "with or without a score, or a class and a polygon's x y pairs."
        )
    if max(map(abs, corners)) > _LARGEST_FRACTION:
        raise InputError(
            f"{file}, line {number} seems to be in pixels. Divide by the image's width and height."
        )
    return names[int(index)], *corners
