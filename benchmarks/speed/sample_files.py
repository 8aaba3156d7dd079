"""Made-up data sets and detections, in each format that the commands read."""

import json
from pathlib import Path

import numpy as np
import polars as pl
from photos import write_photos

from missdet.splits import Dataset, write
from missdet.splits.dataset import CORNERS

CLASSES = [f"class{number:02}" for number in range(20)]
BOXES, DETECTIONS = 3, 20  # in each image


def write_samples(folder: Path, images: int) -> None:
    """`images` source photos in five formats, a fifth as many in `target` and in `test`.

    The target lacks the last four classes. The detections are on the source.
    """
    folder.mkdir(parents=True)
    random, fewer = np.random.default_rng(0), images // 5
    pictures = write_photos(folder / "photos", images + 2 * fewer, long=320).pictures
    table = pl.DataFrame(
        [(f"photo{number:06}", each.digest, *each.size) for number, each in enumerate(pictures)],
        ["id", "path", "width", "height"],
        orient="row",
    )

    def labelled(start: int, count: int, classes: list[str]) -> Dataset:
        chosen = table.slice(start, count)
        return Dataset.build(chosen, _boxes(chosen, BOXES, classes, random), classes)

    source = labelled(0, images, CLASSES)
    write(labelled(images, fewer, CLASSES[:-4]), folder / "target", "voc")
    write(labelled(images + fewer, fewer, CLASSES), folder / "test", "voc")
    for format in "voc", "coco", "yolo":
        write(source, folder / format, format)
    _write_cvat(source, folder / "cvat")
    _write_labelme(source, folder / "labelme")
    false = _boxes(source.images, DETECTIONS - BOXES, CLASSES, random)
    found = pl.concat([source.boxes.select(false.columns), false])
    _write_detections(source, found.with_columns(score=random.random(len(found)).round(5)), folder)


def _boxes(
    images: pl.DataFrame, each: int, classes: list[str], random: np.random.Generator
) -> pl.DataFrame:
    rows = images[np.arange(len(images)).repeat(each)]
    starts = random.uniform(0, 0.5, (len(rows), 2))
    shares = np.hstack([starts, starts + random.uniform(0.15, 0.5, starts.shape)])
    corners = (shares * np.tile(rows["width", "height"].to_numpy(), 2)).round(1)
    named = {"image": rows["id"], "label": random.choice(classes, len(rows))}
    return pl.DataFrame(named | dict(zip(CORNERS, corners.T, strict=True)))


def _linked(dataset: Dataset, folder: Path) -> list[tuple[str, float, float, list[tuple]]]:
    """Link the images into a new folder. Gives each one's id, size, and labels with corners."""
    folder.mkdir(parents=True)
    boxes = dataset.boxes["image", "label", *CORNERS].rows_by_key("image")
    for name, path in dataset.images["id", "path"].iter_rows():
        (folder / f"{name}.jpg").symlink_to(path)
    return [(*row, boxes[row[0]]) for row in dataset.images["id", "width", "height"].iter_rows()]


def _write_cvat(dataset: Dataset, folder: Path) -> None:
    box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>\n'
    images = "".join(
        f'<image name="{name}.jpg" width="{width:g}" height="{height:g}">\n'
        f"{''.join(box.format(*row) for row in boxes)}</image>\n"
        for name, width, height, boxes in _linked(dataset, folder / "images")
    )
    (folder / "annotations.xml").write_text(f"<annotations>\n{images}</annotations>\n")


def _write_labelme(dataset: Dataset, folder: Path) -> None:
    for name, width, height, boxes in _linked(dataset, folder):
        shapes = [
            {"label": label, "shape_type": "rectangle", "points": [corners[:2], corners[2:]]}
            for label, *corners in boxes
        ]
        image = {"imagePath": f"{name}.jpg", "imageWidth": width, "imageHeight": height}
        (folder / f"{name}.json").write_text(json.dumps({"shapes": shapes} | image))


def _write_detections(truth: Dataset, found: pl.DataFrame, folder: Path) -> None:
    found.write_csv(folder / "found.csv")
    image_ids, category_ids = truth.coco_ids()
    sizes = truth.images["id", "width", "height"].rows_by_key("id", unique=True)
    results, files = [], dict[str, list[str]]()
    for image, label, x1, y1, x2, y2, score in found.iter_rows():
        ids = {"image_id": image_ids[image], "category_id": category_ids[label]}
        results.append(ids | {"bbox": [x1, y1, x2 - x1, y2 - y1], "score": score})
        row = f"{image} {score} {x1 + 1:g} {y1 + 1:g} {x2:g} {y2:g}"
        files.setdefault(f"found-devkit/{label}.txt", []).append(row)
        shares = np.divide([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], sizes[image] * 2)
        row = " ".join(f"{value:g}" for value in (CLASSES.index(label), *shares, score))
        files.setdefault(f"found-yolo/{image}.txt", []).append(row)
    (folder / "found.json").write_text(json.dumps(results))
    for name, rows in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("\n".join(rows))
