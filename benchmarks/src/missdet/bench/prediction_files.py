"""The folder of `missdet predict`: boxes as a table, for COCO and YOLO tools, and as pictures."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl
from PIL import Image, ImageDraw, ImageFont

from missdet.bench.files.own_files import LEDGER, OwnFiles
from missdet.evalkit.figures import COLOURS
from missdet.evalkit.tables import format_table
from missdet.splits import Dataset, read
from missdet.splits.dataset import CORNERS
from missdet.splits.errors import InputError, some
from missdet.splits.images import load_image
from missdet.splits.text import read_lines
from missdet.splits.writers import coco_files, yolo_labels

_SIDES = (640, 2000)  # the least and the most for a picture's long side, in pixels
_FORMAT_1_MARK = ".missdet-predictions"
_TABLE, _RESULTS, _ANNOTATIONS = "detections.csv", "coco/results.json", "coco/annotations.json"
_CLASSES = "labels/classes.txt"


def numbered(files: Mapping[str, Path], classes: Sequence[str], like: str | None) -> Dataset:
    """The images as a dataset with no boxes, with the COCO ids of the dataset `like`, if any."""
    images = {"id": list(files), "path": list(map(str, files.values()))}
    dataset = Dataset.build(images, {}, classes).with_sizes()
    if like is None:
        return dataset
    image_ids, category_ids = read(like).coco_ids()
    if unknown := [name for name in files if name not in image_ids]:
        raise InputError(f"--ids: {like} has no image {some(unknown)}. Name these images' dataset.")
    return replace(dataset, image_ids=image_ids, category_ids=category_ids)


def claim_folder(folder: Path, files: Mapping[str, Path], pictures: bool) -> OwnFiles:
    """Files take their images' names, so they go only where nothing else would be replaced."""
    marked = (folder / LEDGER).exists() or (folder / _FORMAT_1_MARK).exists()
    if folder.is_dir() and any(folder.iterdir()) and not marked:
        raise InputError(f"--out: {folder} holds other files. Name a new or an empty folder.")
    real = folder.resolve()
    inside = (file for file in files.values() if file.parent.resolve().is_relative_to(real))
    if pictures and (held := next(inside, None)):
        raise InputError(f"--out: {folder} holds the image {held.name}. Name another folder.")
    if clash := [file for name, file in files.items() if _label(name).lower() == _CLASSES]:
        raise InputError(f"{clash[0]} would give the name of YOLO's list of classes. Rename it.")
    own = OwnFiles(folder, _is_of_format_1)
    own.require([_TABLE, _RESULTS, _ANNOTATIONS, _CLASSES, *map(_label, files)])
    own.require(f"{name}.jpg" for name in files if pictures)
    return own


def _label(image: str) -> str:
    return f"labels/{image}.txt"


def _is_of_format_1(file: Path) -> bool:
    """That format listed no files, but its pictures are of the images in its table."""
    return file.name == "detections.csv" or (
        file.suffix == ".jpg" and file.stem in _listed(file.parent)
    )


@cache
def _listed(folder: Path) -> set[str]:
    table = folder / "detections.csv"
    return {line.partition(",")[0] for _, line in read_lines(table)} if table.is_file() else set()


def write_predictions(
    table: pl.DataFrame, images: Dataset, folder: OwnFiles, pictures: bool
) -> None:
    """`images` is from `numbered`, and `folder` from `claim_folder`."""
    paths = dict(images.images["id", "path"].iter_rows())
    names = {name: name + Path(path).suffix for name, path in paths.items()}
    dataset = replace(images, boxes=Dataset.build(images.images, table, images.classes).boxes)
    found = table.partition_by("image", as_dict=True)

    def save(name: str) -> None:
        picture = draw(load_image(paths[name]), found.get((name,), table.clear()), images.classes)
        with folder.writing(f"{name}.jpg") as file:
            picture.save(file, "JPEG", quality=90)

    with folder, ThreadPoolExecutor(4) as pool:
        folder.write_text(_TABLE, format_table(table, "csv", decimals=4))
        folder.write_text(_RESULTS, _coco_results(table, images, names))
        folder.write_text(_ANNOTATIONS, dict(coco_files(dataset, names))["annotations.json"])
        folder.write_text(_CLASSES, "".join(f"{name}\n" for name in images.classes))
        for name, text in yolo_labels(dataset).items():
            folder.write_text(_label(name), text)
        list(pool.map(save, paths if pictures else ()))


def _coco_results(table: pl.DataFrame, images: Dataset, names: Mapping[str, str]) -> str:
    """The two names let a reader do without the ids."""
    image_ids, category_ids = images.coco_ids()
    rows = table["image", "label", "score", *CORNERS].iter_rows()
    return json.dumps(
        [
            {
                "image_id": image_ids[image],
                "category_id": category_ids[label],
                "bbox": [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)],
                "score": round(score, 6),
                "file_name": names[image],
                "category_name": label,
            }
            for image, label, score, x1, y1, x2, y2 in rows
        ]
    )


def draw(
    image: Image.Image,
    boxes: pl.DataFrame,
    classes: Sequence[str],
    frame: tuple[float, float] | None = None,
) -> Image.Image:
    """The image at a size that can be read, with its boxes in their classes' colours.

    `frame` is the size that the boxes are in, where the image is a smaller copy.
    """
    side = min(max(*image.size, _SIDES[0]), _SIDES[1])
    scale = side / max(image.size)
    size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
    picture = image.resize(size, Image.Resampling.BILINEAR)
    scale = side / max(frame or image.size)
    pen, font = ImageDraw.Draw(picture), _font(side // 45)
    for label, score, *corners in boxes.sort("score")["label", "score", *CORNERS].iter_rows():
        x1, y1, x2, y2 = (scale * value for value in corners)
        colour, text = COLOURS[classes.index(label) % len(COLOURS)], f"{label} {score:.2f}"
        pen.rectangle((x1, y1, x2, y2), outline=colour, width=side // 300)
        width, height = font.getlength(text) + 4, 1.25 * font.size
        left, top = max(0, min(x1, picture.width - width)), max(0, y1 - height)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left + 2, top), text, "white", font)
    return picture


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    from matplotlib import get_data_path

    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)
