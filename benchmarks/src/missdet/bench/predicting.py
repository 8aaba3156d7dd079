"""A finished stage's detector on a user's own images."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib import get_data_path
from PIL import Image, ImageDraw, ImageFont

from missdet.bench.data.samples import Samples
from missdet.bench.engines.local import parse_devices
from missdet.bench.files.own_files import LEDGER, OwnFiles
from missdet.bench.finished import Finished
from missdet.bench.hashing import file_digest
from missdet.evalkit.figures import COLOURS
from missdet.evalkit.tables import format_table
from missdet.splits.dataset import CORNERS
from missdet.splits.errors import InputError
from missdet.splits.images import SUFFIXES, image_size, load_image
from missdet.splits.text import read_lines

_SIDES = (640, 2000)  # the least and the most for a picture's long side, in pixels
_FORMAT_1_MARK = ".missdet-predictions"


def image_files(paths: Iterable[Path]) -> dict[str, Path]:
    """Each image by its file's stem. A folder stands for the images directly in it."""
    files: dict[str, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no image or folder {path}. Check the path.")
        inside = sorted(f for f in path.glob("[!.]*") if f.suffix.lower() in SUFFIXES)
        if path.is_dir() and not inside:
            raise InputError(f"{path} holds no image ({', '.join(SUFFIXES)}). Name another.")
        for file in inside or [path]:
            if not (other := files.setdefault(file.stem.casefold(), file)).samefile(file):
                raise InputError(f"{other} and {file} share a name. Run them into two folders.")
    return {file.stem: file for file in files.values()}


def predict(
    stage: Finished, files: dict[str, Path], min_score: float = 0.5, device: str | None = None
) -> pl.DataFrame:
    """`image, label, score, x1, y1, x2, y2`, in the pixels of each image as a viewer shows it."""
    if not 0.05 <= min_score <= 1:
        raise InputError(f"--min-score goes from 0.05 to 1, not {min_score:g}.")
    paths = [str(file) for file in files.values()]
    sizes = np.array([image_size(path) for path in paths], np.float64)
    samples = Samples(paths, [file_digest(path) for path in paths], sizes, None)

    from missdet.adapters.devices import Hardware
    from missdet.bench.worker.detection import detection_table
    from missdet.bench.worker.preflight import usable_devices

    settings = stage.detector_settings
    hardware = Hardware.choose(usable_devices(parse_devices(device, 1))[0], settings.precision)
    table = detection_table(
        stage.detector(), settings.sizing, stage.classes, samples, list(files), hardware
    )
    kept = table.filter(pl.col("score") >= min_score)
    return kept.sort("image", "score", descending=[False, True], maintain_order=True)


def claim_folder(folder: Path, files: Mapping[str, Path]) -> OwnFiles:
    """Pictures take their images' names, so they go only where nothing else would be replaced."""
    marked = (folder / LEDGER).exists() or (folder / _FORMAT_1_MARK).exists()
    if folder.is_dir() and any(folder.iterdir()) and not marked:
        raise InputError(f"--out: {folder} holds other files. Name a new or an empty folder.")
    if folder.is_dir() and (held := [f for f in files.values() if f.parent.samefile(folder)]):
        raise InputError(f"--out: {folder} holds the image {held[0].name}. Name another folder.")
    own = OwnFiles(folder, _is_of_format_1)
    own.require(["detections.csv", *(f"{stem}.jpg" for stem in files)])
    return own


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
    table: pl.DataFrame, files: dict[str, Path], classes: Sequence[str], folder: OwnFiles
) -> None:
    """`detections.csv`, and a picture of each of `files`, in a folder from `claim_folder`."""
    found = table.partition_by("image", as_dict=True)

    def save(stem: str) -> None:
        picture = draw(load_image(files[stem]), found.get((stem,), table.clear()), classes)
        with folder.writing(f"{stem}.jpg") as file:
            picture.save(file, "JPEG", quality=90)

    with folder, ThreadPoolExecutor(4) as pool:
        with folder.writing("detections.csv") as file:
            file.write_text(format_table(table, "csv", decimals=4), encoding="utf-8")
        list(pool.map(save, files))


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
    return ImageFont.truetype(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)
