"""Read a folder of text files: the VOC devkit's, one a class, or YOLO's, one an image."""

import math
from pathlib import Path

import polars as pl

from missdet.evalkit.columns import Columns
from missdet.evalkit.matching import SCHEMA, checked
from missdet.evalkit.plausibility import require_best_fit, require_plausible
from missdet.splits.dataset import CORNERS, Dataset
from missdet.splits.errors import InputError, some
from missdet.splits.text import class_name, parse_numbers, read_lines
from missdet.splits.yolo import parse_row

_DEVKIT = Columns.parse("image score x1 y1 x2 y2")
_NAME_FIRST = Columns.parse("class score x1 y1 x2 y2 in pixels")
_SCORE_SECOND = "class score cx cy w h"

Line = tuple[str, str, int, str]  # its image, file, number and text


def read_text_files(
    folder: Path, files: dict[str, str], truth: Dataset, columns: Columns | None
) -> pl.DataFrame:
    """The detections in `files`, from stem to path. Their names tell the two formats apart."""
    images, classes = set(truth.images["id"]), set(truth.classes)
    names = None if "classes" in images | classes else files.get("classes")
    files = {stem: file for stem, file in sorted(files.items()) if file != names}
    if files and files.keys() <= images & classes:
        raise InputError(
            f"{folder}: {some(files)} could name images or classes. If they are classes, name "
            "the files like det_cat.txt. If images, add an empty file for one that is no class."
        )
    if not (files.keys() & images) - classes:
        return _read_devkit(folder, files, truth, columns)
    if names is None and (folder / "classes.txt").is_file() and "classes" not in files:
        names = str(folder / "classes.txt")
    return _read_images(folder, files, names, truth, columns)


def _read_devkit(
    folder: Path, files: dict[str, str], truth: Dataset, stated: Columns | None
) -> pl.DataFrame:
    """Lines of `image score xmin ymin xmax ymax`, in VOC's 1-based, inclusive pixels."""
    columns = _whole(stated or _DEVKIT, "image", "image score")
    sources: dict[str, str] = {}
    tables = [SCHEMA.to_frame()]
    for stem, file in files.items():
        if not (lines := read_lines(file)):
            continue
        label = _class_of(class_name(stem), file, truth)
        if sources.setdefault(label, file) != file:
            raise InputError(f"{sources[label]} and {file} both hold {label!r}. Remove one.")
        values = (_values(line, columns, "image", file, number) for number, line in lines)
        rows = [(image, label, *numbers) for image, numbers in values]
        tables.append(checked(truth, pl.DataFrame(rows, SCHEMA, orient="row"), file))
    found = columns.to_corners(pl.concat(tables), truth, str(folder))
    if stated is None:
        found = found.with_columns(pl.col("x1", "y1") - 1)
    require_plausible(found, truth, str(folder), stated is not None, " ".join(_DEVKIT.words))
    return found


def _whole(columns: Columns, name: str, example: str) -> Columns:
    if not {name, "score"} <= set(columns.words):
        raise InputError(f"--columns: give each column of these files, as in '{example} x y w h'.")
    return columns


def _values(
    line: str, columns: Columns, name: str, file: str, number: int
) -> tuple[str, list[float]]:
    """A line's image or class, which may hold spaces, then its score and its box's numbers."""
    words, at = line.split(), columns.words.index(name)
    if (spare := len(words) - len(columns.words)) < 0:
        raise InputError(
            f"{file}, line {number} has {len(words)} columns. "
            f"Write `{' '.join(columns.words)}`, with spaces between."
        )
    if spare:
        words[at : at + spare + 1] = [" ".join(words[at : at + spare + 1])]
    return words[at], parse_numbers(columns.score_and_box(words), file, number)


def _class_of(stem: str, file: str, truth: Dataset) -> str:
    endings = [name for name in truth.classes if f"_{stem}".endswith(f"_{name}")]
    if not endings:
        raise InputError(
            f"{file} is not named for a class or an image of the ground truth. Check the split, "
            f"remove the file, or end its name with one of {some(truth.classes, 30)}."
        )
    return max(endings, key=len)


def _read_images(
    folder: Path, files: dict[str, str], listing: str | None, truth: Dataset, stated: Columns | None
) -> pl.DataFrame:
    """YOLO's rows, or rows that start with a class's name. A `classes.txt` may number classes."""
    names, name = dict(enumerate(truth.classes)), str(folder)
    if listing:
        names = {number - 1: class_name(name) for number, name in read_lines(listing)}
    if strangers := sorted(files.keys() - set(truth.images["id"])):
        stem = strangers[0]
        raise InputError(f"{files[stem]}: unknown image {stem!r}. Check the split, or remove it.")
    lines = [(stem, file, *line) for stem, file in files.items() for line in read_lines(file)]
    truth = truth.subset(files).with_sizes()
    numbered = all(map(_is_number, {text.split(maxsplit=1)[0] for _, _, _, text in lines}))
    if stated or not numbered:
        found = _in_columns(
            lines, _whole(stated or _NAME_FIRST, "class", "class score"), names, truth, name
        )
    else:
        rows = [_yolo_row(line, names) for line in lines]
        table = checked(truth, pl.DataFrame(rows, SCHEMA, orient="row"), name)
        found = Columns(CORNERS, "fractions").to_corners(table, truth, name)
        if all(len(text.split()) == len(_SCORE_SECOND.split()) for *_, text in lines):
            other = _with_score_second(table, truth, name)
            require_best_fit(found, other, truth, name, _SCORE_SECOND)
    usual = "class cx cy w h score" if numbered else " ".join(_NAME_FIRST.words)
    require_plausible(found, truth, name, stated is not None, usual)
    return found


def _with_score_second(table: pl.DataFrame, truth: Dataset, name: str) -> pl.DataFrame:
    """The boxes that YOLO's rows would give if their last four numbers were the box."""
    x1, y1, x2, y2 = map(pl.col, CORNERS)
    last_four = table.with_columns(x1=(y1 + y2) / 2, y1=x2 - x1, x2=y2 - y1, y2="score")
    return Columns.parse(_SCORE_SECOND).to_corners(last_four, truth, name, "fractions")


def _is_number(word: str) -> bool:
    try:
        return math.isfinite(float(word))
    except ValueError:
        return False


def _in_columns(
    lines: list[Line], columns: Columns, names: dict[int, str], truth: Dataset, name: str
) -> pl.DataFrame:
    """Classes are numbers if all are. Centres are in fractions, and corners in pixels."""
    values = [_values(text, columns, "class", file, number) for _, file, number, text in lines]
    labels = {word: class_name(word) for word, _ in values}
    if all(map(_is_number, labels)):
        numbered = {str(number): label for number, label in names.items()}
        labels = {word: numbered.get(f"{float(word):g}", f"number {word}") for word in labels}
    rows = [
        (line[0], labels[word], *numbers)
        for line, (word, numbers) in zip(lines, values, strict=True)
    ]
    table = checked(truth, pl.DataFrame(rows, SCHEMA, orient="row"), name)
    return columns.to_corners(table, truth, name, "fractions" if "cx" in columns.box else "pixels")


def _yolo_row(line: Line, names: dict[int, str]) -> tuple[str | float, ...]:
    """From `class x y width height score`, or a class, a polygon and a score."""
    stem, file, number, text = line
    *words, last = text.split()
    if len(words) < 5 or len(words) % 2 == 0:
        raise InputError(
            f"{file}, line {number} has {len(words) + 1} columns. Write `class x y width height "
            "score`; ultralytics adds the score with save_conf=True. Or state them with --columns."
        )
    try:
        label, *fractions = parse_row(" ".join(words), names, file, number)
    except InputError as error:
        raise InputError(f"{error} Or state the file's columns with --columns.") from None
    return stem, label, *parse_numbers([last], file, number), *fractions
