"""Read COCO results: a JSON list of `image_id`, `category_id`, `bbox` and `score`."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl

from missdet.evalkit.matching import SCHEMA, checked
from missdet.splits.dataset import Dataset
from missdet.splits.errors import InputError, some
from missdet.splits.text import read_json


def read_coco_results(path: Path, truth: Dataset) -> pl.DataFrame:
    """Ids are those of `truth.coco_ids()`, or else file stems and class names.

    Where every result has a `file_name` or a `category_name`, that decides in place of the id.
    """
    entries = read_json(path)
    if not isinstance(entries, list):
        raise InputError(
            f"{path} is not a list of COCO results. Give the detections, not the ground truth: "
            '[{"image_id": 1, "category_id": 1, "bbox": [x, y, width, height], "score": 0.9}].'
        )
    rows: list[tuple[str | float, ...]] = []
    try:
        for entry in entries:
            rows.append(_row(entry))
    except (KeyError, OverflowError, TypeError, ValueError):
        raise InputError(
            f"{path}: result {len(rows)} is {entries[len(rows)]!r:.200}. Give it an `image_id`, "
            "a `category_id`, a `bbox` of four numbers and a `score`."
        ) from None
    table = pl.DataFrame(rows, SCHEMA, orient="row")
    images, categories = truth.coco_ids()
    files, labels = (_stated(entries, key) for key in ("file_name", "category_name"))
    stems = [PurePosixPath(file.replace("\\", "/")).stem for file in files]
    table = table.with_columns(
        pl.Series("image", stems)
        if stems
        else _named(table["image"], images, bool(truth.image_ids), "image_id", path),
        pl.Series("label", labels)
        if labels
        else _named(table["label"], categories, bool(truth.category_ids), "category_id", path),
    )
    return checked(truth, table, str(path))


def _stated(entries: list[Any], key: str) -> list[str]:
    """Every result's name under this key, or none unless they all have one."""
    names = [entry.get(key) for entry in entries]
    plain = all(isinstance(name, str) and name.isprintable() for name in names)
    return names if plain else []


def _row(entry: Any) -> tuple[str | float, ...]:
    x, y, width, height = map(float, entry["bbox"])
    ids = _text(entry["image_id"]), _text(entry["category_id"])
    return *ids, float(entry["score"]), x, y, x + width, y + height


def _text(value: object) -> str:
    """An id as text, since files mix 7, 7.0 and "7"."""
    if isinstance(value, str):
        return value.encode().decode()  # JSON can spell half a character, which no table holds
    return str(value).removesuffix(".0")


def _named(
    column: pl.Series, ids: Mapping[str, int | str], own: bool, key: str, path: Path
) -> pl.Series:
    """The names for a column of ids. `own` says that the ground truth came with these `ids`."""
    used = sorted(column.unique())
    by_id = {str(number): name for name, number in ids.items()}
    # ultralytics writes the stem 000012 as the number 12.
    by_name = {name.lstrip("0") or "0": name for name in ids if name.isdecimal()}
    by_name |= {name: name for name in ids}
    readings = [[way[i] for i in used] for way in (by_id, by_name) if way.keys() >= set(used)]
    if not readings:
        unknown = min(([i for i in used if i not in way] for way in (by_id, by_name)), key=len)
        examples = ", ".join(f"{number} for {name!r}" for name, number in list(ids.items())[:2])
        raise InputError(
            f"{path}: unknown {key} {some(unknown)}. Check the split, and use either the ground "
            f"truth's ids ({examples} and so on) or its names throughout."
        )
    if not own and readings[0] != readings[-1]:
        raise InputError(
            f"{path}: each {key} could be a name, or a number counted from 1. Give as ground "
            "truth the COCO file that the results were made for."
        )
    return column.replace(used, readings[0])
