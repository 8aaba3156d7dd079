"""Read COCO: one JSON file of images, annotations and categories."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache
from math import isfinite
from pathlib import Path
from typing import Any

import polars as pl

from missdet.splits.dataset import BOX_SCHEMA, IMAGE_SCHEMA, Dataset, join, kept_apart
from missdet.splits.errors import InputError, some
from missdet.splits.image_search import ImageSearch
from missdet.splits.images import list_files
from missdet.splits.layout import SPLIT_NAMES, Layout, Note, Place, left_out
from missdet.splits.shapes import turned
from missdet.splits.text import FLAGS, class_name, mentions, read_bytes, read_json

Entry = dict[str, Any]

_FORMS = {
    "images": "an `id`, a `file_name` and, if known, numbers as `width` and `height`",
    "categories": "an `id` and a `name`",
    "annotations": "an `image_id`, a `category_id`, an upright `bbox` of four finite numbers, "
    "0 or 1 as `iscrowd`, and any turn as a `rotation` in degrees",
}
_OTHER_TASKS = ("captions_", "person_keypoints_")
_BOX_KEYS = {"bbox", "bboxes", "boxes", "segmentation", "objects", "annotations"}
_WITHOUT_BOXES = {"images", "info", "licenses", "type"}


def coco_layout(place: Place) -> Layout | None:
    """A JSON file, or a folder of them in COCO's own layout or with one in each split's folder."""
    path = place.path
    files, strays = _files(path)

    @cache
    def read_split(name: str) -> Dataset:
        return _read_file(files[name], name, place.images)

    def read_all() -> Dataset:
        return join(map(read_split, files))

    def read(split: str | None, note: Note | None) -> Dataset:
        if split is not None and split not in files:
            raise InputError(f"{path} has no split {split!r}. Its splits: {some(files)}.")
        if split is not None:
            dataset = read_split(split)
            if not _same_classes(files.values()):
                with suppress(InputError):  # reading that split tells of it
                    dataset = dataset.keep_classes(_in_id_order(read_all()))
            return dataset
        dataset = read_all()
        left_out(note, "stray file", strays)
        if note and path.is_dir():  # one file's folder may serve others too
            listed = set(dataset.images["path"].drop_nulls())
            for folder in {Path(picture).parent for picture in listed}:
                for picture in set(list_files(folder).values()) - listed:
                    note("image without annotation", picture)
        return dataset.keep_classes(_in_id_order(dataset))

    return Layout("COCO", list(files), read) if files else None


def _files(path: Path) -> tuple[dict[str, Path], list[str]]:
    """Split name to file, and the other files beside them.

    Beside `instances_*` files, captions and keypoints are passed over.
    """
    if path.is_file():
        return {_split_name(path): path} if path.suffix.lower() == ".json" else {}, []
    if roboflow := sorted(path.glob("*/_annotations.coco.json")):
        return {file.parent.name: file for file in roboflow}, []
    found = list_files(path / "annotations", (".json",)) or list_files(path, (".json",))
    files = sorted(map(Path, found.values()))
    instances = [file for file in files if file.name.startswith("instances_")]
    named = {_split_name(file): file for file in instances or files}
    for split in SPLIT_NAMES:
        if len(inside := list_files(path / split, (".json",))) == 1:
            named.setdefault(split, Path(*inside.values()))
    ours = {name: file for name, file in named.items() if mentions(file, "images")}
    unread = sorted({*files, *named.values()} - {*ours.values()})
    strays = [str(file) for file in unread if not file.name.startswith(_OTHER_TASKS)]
    if ours or any(mentions(file, "shapes") for file in named.values()):  # labelme's
        return ours, strays
    return dict(list(named.items())[:1]), []  # reading it says what is wrong


def _same_classes(files: Collection[Path]) -> bool:
    """Whether they are sure to give one class list, by a look at their categories alone."""
    if len(files) == 1:
        return True
    lists = []
    for file in files:
        content = read_bytes(file)
        start = content.find(b"[", content.rfind(b'"categories"'))
        try:
            entries = json.JSONDecoder().raw_decode(content[start:][: 1 << 22].decode("latin-1"))[0]
            lists.append(set(map(_category, entries)))
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
            return False
    # A parent is a class only where it has boxes. Roboflow's, under "none", never has.
    parents = {parent for _, name, parent in lists[0] if parent != name}
    doubtful = any(name in parents and parent != "none" for _, name, parent in lists[0])
    return not doubtful and all(each == lists[0] for each in lists)


def _in_id_order(dataset: Dataset) -> list[str]:
    """Ids that are no numbers keep the file's order."""
    ids = {name: str(dataset.category_ids[name]) for name in dataset.classes}
    if not all(re.fullmatch(r"-?\d{1,100}", own) for own in ids.values()):
        return list(ids)
    return sorted(ids, key=lambda name: int(ids[name]))


def _annotations_key(content: Entry, path: Path) -> str:
    """Boxes under any other key would be lost."""
    key = (
        "annotation"
        if content.get("annotation") and not content.get("annotations")
        else "annotations"
    )
    others = {name: value for name, value in content.items() if name not in (key, "categories")}
    for name, value in others.items():
        entries = list(value.values()) if isinstance(value, dict) else value
        if not isinstance(entries, list) or (name == "images" and content.get(key)):
            continue
        if any(isinstance(entry, dict) and _BOX_KEYS & entry.keys() for entry in entries):
            raise InputError(
                f"{path} has boxes under `{name}`, and COCO has them all in the list "
                "`annotations`. Move them there."
            )
    if key not in content and (unknown := others.keys() - _WITHOUT_BOXES):
        raise InputError(
            f"{path} has no key `annotations`, but {some(sorted(unknown))}. Rename the one that "
            "holds the boxes, or add an empty list."
        )
    return key


def _read_file(path: Path, split: str, named: Path | None) -> Dataset:
    """The file's images and boxes. Its own ids are kept in `image_ids` and `category_ids`."""
    content = read_json(path)
    if not isinstance(content, dict) or "images" not in content:
        labelme = isinstance(content, dict) and "shapes" in content
        raise InputError(
            f"{path} is not a COCO dataset, which has `images`, `annotations` and `categories`. "
            + (
                "Give labelme's folder."
                if labelme
                else "Give the ground truth, not results or a manifest."
            )
        )
    images = sorted(_rows(content, "images", _image, path), key=lambda image: image[1])
    categories = _rows(content, "categories", _category, path)
    boxes = _rows(content, _annotations_key(content, path), _box, path)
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
    pictures = ImageSearch(path.parent, named, split).find_all(names)
    rows = [
        (stem, picture, *image[2:])
        for stem, picture, image in zip(ids, pictures, images, strict=True)
    ]
    dataset = Dataset.build(pl.DataFrame(rows, IMAGE_SCHEMA, orient="row"), table, category_ids)
    dataset = replace(dataset, image_ids=image_ids, category_ids=category_ids)
    return replace(dataset, classes=tuple(_in_id_order(dataset)))


def _rows[Row](content: Entry, key: str, parse: Callable[[Entry], Row], path: Path) -> list[Row]:
    entries = content.get(key) or []
    if not isinstance(entries, list):
        raise InputError(f"{path}: `{key}` is not a list. Export the file as COCO again.")
    rows: list[Row] = []
    try:
        for entry in entries:
            rows.append(parse(entry))
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        form = _FORMS.get(key, _FORMS["annotations"])
        raise InputError(
            f"{path}: {key}[{len(rows)}] is {entries[len(rows)]!r:.200}. Give it {form}."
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
    name = entry.get("file_name") or entry.get("filename") or entry.get("coco_url") or str(own)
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
    attributes = entry.get("attributes")  # CVAT's
    extra = entry | attributes if isinstance(attributes, dict) else entry
    degrees = float(extra.get("rotation") or 0)
    if not isfinite(x + y + width + height + degrees) or entry.get("angle"):
        raise ValueError
    return (
        str(_id(entry["image_id"])),
        str(_id(entry["category_id"])),
        *turned((x, y, x + width, y + height), degrees),
        FLAGS[str(extra.get("difficult") or 0).lower()]
        or FLAGS[str(entry.get("ignore") or 0).lower()],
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
