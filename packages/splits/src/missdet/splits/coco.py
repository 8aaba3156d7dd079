"""Read COCO: one JSON file of images, annotations and categories."""

import os
import posixpath
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import isfinite
from pathlib import Path
from typing import Any, TypeVar

import polars as pl

from missdet.splits.dataset import BOX_SCHEMA, IMAGE_SCHEMA, Dataset, join, kept_apart
from missdet.splits.errors import InputError, some
from missdet.splits.images import SUFFIXES, list_files
from missdet.splits.layout import Layout, Note
from missdet.splits.text import FLAGS, class_name, read_json

Entry = dict[str, Any]
Row = TypeVar("Row")

_FORMS = {
    "images": "an `id`, a `file_name` and, if known, numbers as `width` and `height`",
    "categories": "an `id` and a `name`",
    "annotations": "an `image_id`, a `category_id`, a `bbox` of four finite numbers, "
    "and 0 or 1 as `iscrowd`",
}


def coco_layout(path: Path) -> Layout | None:
    """A JSON file, or a folder of them in COCO's own layout or Roboflow's; else None."""
    files = _files(path)

    def read(split: str | None, note: Note | None) -> Dataset:
        if split is not None and split not in files:
            raise InputError(f"{path} has no split {split!r}. Its splits: {some(files)}.")
        dataset = join(_read_file(files[name]) for name in files if split in (None, name))
        if note and split is None and path.is_dir():  # one file's folder may serve others too
            listed = set(dataset.images["path"].drop_nulls())
            for folder in {posixpath.dirname(picture) for picture in listed}:
                for picture in set(list_files(Path(folder)).values()) - listed:
                    note("image without annotation", picture)
        return dataset

    return Layout(list(files), read) if files else None


def _files(path: Path) -> dict[str, Path]:
    """Split name to file. Beside `instances_*` files, captions and keypoints are passed over."""
    if path.is_file():
        return {_split_name(path): path} if path.suffix.lower() == ".json" else {}
    if roboflow := sorted(path.glob("*/_annotations.coco.json")):
        return {file.parent.name: file for file in roboflow}
    found = list_files(path / "annotations", (".json",)) or list_files(path, (".json",))
    files = sorted(map(Path, found.values()))
    instances = [file for file in files if file.name.startswith("instances_")]
    return {_split_name(file): file for file in instances or files}


def _read_file(path: Path) -> Dataset:
    """The file's images and boxes. Its own ids are kept in `image_ids` and `category_ids`."""
    content = read_json(path)
    if not isinstance(content, dict) or "images" not in content:
        raise InputError(
            f"{path} is not a COCO dataset, which has `images`, `annotations` and `categories`. "
            "Give the ground truth, not results or a manifest."
        )
    images = sorted(_rows(content, "images", _image, path), key=lambda image: image[1])
    categories = _rows(content, "categories", _category, path)
    boxes = _rows(content, "annotations", _box, path)
    if not images:
        raise InputError(f"{path} lists no image. Check that it is the right file.")

    names = [name for _, name, *_ in images]
    stems = [_stem(name) for name in names]
    ids = kept_apart(stems, set())
    image_ids = {stem: image[0] for stem, image in zip(ids, images, strict=True)}
    table = pl.DataFrame(boxes, BOX_SCHEMA, orient="row")
    category_ids = _classes(categories, set(table["label"].unique()), path)
    table = table.with_columns(
        _named(table["image"], image_ids, "image", path),
        _named(table["label"], category_ids, "category", path),
    )
    rows = [
        (stem, picture, *image[2:])
        for stem, picture, image in zip(ids, _pictures(path, names), images, strict=True)
    ]
    dataset = Dataset.build(pl.DataFrame(rows, IMAGE_SCHEMA, orient="row"), table, category_ids)
    return replace(dataset, image_ids=image_ids, category_ids=category_ids)


def _rows(content: Entry, key: str, parse: Callable[[Entry], Row], path: Path) -> list[Row]:
    entries = content.get(key) or []
    if not isinstance(entries, list):
        raise InputError(f"{path}: `{key}` is not a list. Export the file as COCO again.")
    rows: list[Row] = []
    try:
        for entry in entries:
            rows.append(parse(entry))
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise InputError(
            f"{path}: {key}[{len(rows)}] is {entries[len(rows)]!r:.200}. Give it {_FORMS[key]}."
        ) from None
    return rows


def _id(value: Any) -> int | str:
    if isinstance(value, int | str):
        return value
    if not value.is_integer():  # a table library may have saved 7 as 7.0
        raise ValueError
    return int(value)


def _image(entry: Entry) -> tuple[int | str, str, float | None, float | None]:
    own = _id(entry["id"])
    name = entry.get("file_name") or entry.get("coco_url") or str(own)
    name = name.strip().replace("\\", "/")
    if b"\0" in name.encode():  # JSON can spell that, and half characters, which no path holds
        raise ValueError
    width, height = float(entry.get("width") or 0), float(entry.get("height") or 0)
    known = width > 0 and height > 0 and isfinite(width + height)
    return (own, name, width, height) if known else (own, name, None, None)


def _category(entry: Entry) -> tuple[int | str, str, str]:
    name = class_name(str(_id(entry["name"])))
    if not name.encode():
        raise ValueError
    return _id(entry["id"]), name, class_name(str(entry.get("supercategory")))


def _box(entry: Entry) -> tuple[Any, ...]:
    if isinstance(entry["bbox"], str):
        raise TypeError
    x, y, width, height = map(float, entry["bbox"])
    if not isfinite(x + y + width + height):
        raise ValueError
    return (
        str(_id(entry["image_id"])),
        str(_id(entry["category_id"])),
        *(x, y, x + width, y + height),
        FLAGS[str(entry.get("difficult") or 0).lower()],
        FLAGS[str(entry.get("iscrowd") or 0).lower()],
    )


def _classes(
    categories: list[tuple[int | str, str, str]], used: set[str], path: Path
) -> dict[str, int | str]:
    """Name to id, less the unused parent that Roboflow puts above the real categories."""
    parents = {parent for *_, parent in categories}
    real = [
        (name, own)
        for own, name, parent in categories
        if str(own) in used or name not in parents or name == parent
    ]
    _require_distinct([name for name, _ in real], "category name", path)
    return dict(real)


def _named(column: pl.Series, ids: dict[str, int | str], kind: str, path: Path) -> pl.Series:
    """The names for a column of ids. Those are compared as text, since files mix 7 and "7"."""
    spelt = [str(own) for own in ids.values()]
    _require_distinct(spelt, f"{kind} id", path)
    if unknown := set(column.unique()).difference(spelt):
        raise InputError(
            f"{path}: annotations have the {kind} id {some(sorted(unknown))}, which the file does "
            f"not list. Add the {kind} or remove those annotations."
        )
    return column.replace(spelt, list(ids))


def _require_distinct(values: list[str], kind: str, path: Path) -> None:
    if twice := [value for value, uses in Counter(values).items() if uses > 1]:
        raise InputError(f"{path}: the {kind} {some(twice)} occurs twice. Give each its own.")


def _split_name(path: Path) -> str:
    return path.stem.removeprefix("instances_")


def _stem(name: str) -> str:
    base = posixpath.basename(name)
    stem, suffix = posixpath.splitext(base)
    return stem if suffix[1:2].isalpha() else base  # the end of `fog_0.02` is no extension


def _loose(file: str) -> str:
    """The name as macOS and Windows match it, whatever its letter case and form of accents."""
    return class_name(file).lower()


def _pictures(path: Path, names: list[str]) -> list[str | None]:
    """Each `file_name` as found in the usual places; else its last part, if that is unique."""
    here, split = path.parent, _split_name(path)
    roots = [here, here.parent] if here.name.lower() == "annotations" else [here]
    places = (split, f"images/{split}", "", "images", "data")
    bases = [str(root / place) for root in roots for place in places if (root / place).is_dir()]

    @cache
    def listing(folder: str) -> dict[str, str]:
        found: dict[str, str] = {}
        for base in reversed(bases):
            place = os.path.normpath(posixpath.join(base, folder))
            for parent, _, files in os.walk(place):
                pictures = {f: f"{parent}/{f}" for f in files if f.lower().endswith(SUFFIXES)}
                found |= {_loose(file): picture for file, picture in pictures.items()} | pictures
                break
        return found

    parts = [posixpath.split(name) for name in names]
    uses = Counter(file for _, file in parts)

    def find(folder: str, file: str) -> str | None:
        for files in (listing(folder), listing("") if uses[file] == 1 else {}):
            if files and (picture := files.get(file) or files.get(_loose(file))):
                return picture
        return None

    return [find(*part) for part in parts]
