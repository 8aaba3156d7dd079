"""Read a folder of text files: the VOC devkit's, one a class, or YOLO's, one an image."""

from pathlib import Path

import polars as pl

from missdet.evalkit.matching import SCHEMA, checked
from missdet.splits.dataset import Dataset
from missdet.splits.errors import InputError, some
from missdet.splits.text import class_name, parse_numbers, read_lines
from missdet.splits.yolo import parse_row


def read_text_files(folder: Path, files: dict[str, str], truth: Dataset) -> pl.DataFrame:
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
        return _read_devkit(files, truth)
    if names is None and (folder / "classes.txt").is_file() and "classes" not in files:
        names = str(folder / "classes.txt")
    return _read_yolo(folder, files, names, truth)


def _read_devkit(files: dict[str, str], truth: Dataset) -> pl.DataFrame:
    sources: dict[str, str] = {}
    tables = [SCHEMA.to_frame()]
    for stem, file in files.items():
        if not (lines := read_lines(file)):
            continue
        label = _class_of(class_name(stem), file, truth)
        if sources.setdefault(label, file) != file:
            raise InputError(f"{sources[label]} and {file} both hold {label!r}. Remove one.")
        rows = [_devkit_row(line, label, file, number) for number, line in lines]
        tables.append(checked(truth, pl.DataFrame(rows, SCHEMA, orient="row"), file))
    return pl.concat(tables)


def _class_of(stem: str, file: str, truth: Dataset) -> str:
    endings = [name for name in truth.classes if f"_{stem}".endswith(f"_{name}")]
    if not endings:
        raise InputError(
            f"{file} is not named for a class or an image of the ground truth. Check the split, "
            f"remove the file, or end its name with one of {some(truth.classes, 30)}."
        )
    return max(endings, key=len)


def _devkit_row(line: str, label: str, file: str, number: int) -> tuple[str | float, ...]:
    """A line of `image score xmin ymin xmax ymax`, in VOC's 1-based, inclusive pixels."""
    image, *words = line.rsplit(maxsplit=5)  # an image id may hold spaces
    if len(words) != 5:
        raise InputError(
            f"{file}, line {number} has {len(words) + 1} columns. "
            "Write `image score xmin ymin xmax ymax`, with spaces between."
        )
    score, xmin, ymin, xmax, ymax = parse_numbers(words, file, number)
    return image, label, score, xmin - 1, ymin - 1, xmax, ymax


def _read_yolo(
    folder: Path, files: dict[str, str], listing: str | None, truth: Dataset
) -> pl.DataFrame:
    """Lines of `class x y width height score`. A `classes.txt` may say how classes are numbered."""
    names = dict(enumerate(truth.classes))
    if listing:
        names = {number - 1: class_name(name) for number, name in read_lines(listing)}
    known = truth.subset(files.keys() & set(truth.images["id"])).with_sizes().images
    sizes = {stem: size for stem, *size in known.select("id", "width", "height").iter_rows()}
    rows = []
    for stem, file in files.items():
        if stem not in sizes:
            raise InputError(f"{file}: unknown image {stem!r}. Check the split, or remove it.")
        for number, line in read_lines(file):
            *words, last = line.split()
            if len(words) < 5 or len(words) % 2 == 0:
                raise InputError(
                    f"{file}, line {number} has {len(words) + 1} columns. Write `class x y width "
                    "height score`; ultralytics adds the score with save_conf=True."
                )
            if None in sizes[stem]:
                raise InputError(
                    f"{file} holds fractions of an image whose size is unknown. "
                    "Put the image file with the ground truth, or state its size there."
                )
            label, *fractions = parse_row(" ".join(words), names, file, number)
            corners = (f * side for f, side in zip(fractions, sizes[stem] * 2, strict=True))
            rows.append((stem, label, *parse_numbers([last], file, number), *corners))
    return checked(truth, pl.DataFrame(rows, SCHEMA, orient="row"), str(folder))
