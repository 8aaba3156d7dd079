"""The table of detections, and reading it from the VOC devkit's text files."""

from pathlib import Path

import polars as pl

from missdet.splits.dataset import CORNERS, Dataset
from missdet.splits.errors import InputError, some
from missdet.splits.images import list_files
from missdet.splits.text import class_name, parse_numbers, read_lines

SCHEMA = pl.Schema(
    {"image": pl.String(), "label": pl.String()} | dict.fromkeys(("score", *CORNERS), pl.Float64())
)


def read_detections(path: str | Path, truth: Dataset) -> pl.DataFrame:
    """Read a folder with one file a class, named `cat.txt` or like `comp4_det_test_cat.txt`.

    A line is `image score xmin ymin xmax ymax` in VOC's 1-based, inclusive pixels. The table has
    `image, label, score, x1, y1, x2, y2` in continuous ones.
    """
    files = list_files(Path(path), (".txt",))
    if not files:
        raise InputError(
            f"{path} is not a folder of detections. Give one with a text file for each class, "
            "such as comp4_det_test_cat.txt."
        )
    sources: dict[str, str] = {}
    tables = [SCHEMA.to_frame()]
    for stem, file in sorted(files.items()):
        if not (lines := read_lines(file)):
            continue
        label = _class_of(class_name(stem), file, truth.classes)
        if sources.setdefault(label, file) != file:
            raise InputError(f"{sources[label]} and {file} both hold {label!r}. Remove one.")
        rows = [_row(line, label, file, number) for number, line in lines]
        tables.append(pl.DataFrame(rows, SCHEMA, orient="row"))
        truth.require_known(tables[-1], file)
    return pl.concat(tables)


def _class_of(stem: str, file: str, classes: tuple[str, ...]) -> str:
    endings = [name for name in classes if f"_{stem}".endswith(f"_{name}")]
    if not endings:
        raise InputError(
            f"{file} is not named for a class of the ground truth. "
            f"Remove it, or end its name with one of {some(classes, 30)}."
        )
    return max(endings, key=len)


def _row(line: str, label: str, file: str, number: int) -> tuple[str | float, ...]:
    image, *words = line.rsplit(maxsplit=5)  # an image id may hold spaces
    if len(words) != 5:
        raise InputError(
            f"{file}, line {number} has {len(words) + 1} columns. "
            "Write `image score xmin ymin xmax ymax`, with spaces between."
        )
    score, xmin, ymin, xmax, ymax = parse_numbers(words, file, number)
    return image, label, score, xmin - 1, ymin - 1, xmax, ymax
