"""Exports as the tools that people train with load them."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from missdet.splits import write

OBJECTS = {"a": [("no", 2, 4, 20, 25), ("zèbre", 0, 0, 64, 48)], "b": [], "c": [("7", 8, 8, 9, 30)]}
CLASSES = ["zèbre", "no", "7", "unused"]

# In its own process: importing ultralytics patches Pillow and torch.
ULTRALYTICS = """
import json, pathlib, sys
from ultralytics import settings
settings.update(sync=False)
from ultralytics.data import YOLODataset, utils
utils.check_font = lambda *_: None  # it would download one, for plots
data = utils.check_det_dataset(sys.argv[1], autodownload=False)
dataset = YOLODataset(data["train"], data=data, imgsz=64, augment=False)
found = {
    pathlib.Path(label["im_file"]).stem: [
        [data["names"][int(number)], *box]
        for number, box in zip(label["cls"][:, 0], label["bboxes"].tolist())
    ]
    for label in dataset.labels
}
assert dataset[0]["img"].shape == (3, 64, 64)
pathlib.Path(sys.argv[2]).write_text(json.dumps(found))
"""


def test_pycocotools_scores_the_truth_as_perfect(pictured, tmp_path):
    coco = pytest.importorskip("pycocotools.coco")
    cocoeval = pytest.importorskip("pycocotools.cocoeval")
    write(pictured(OBJECTS, CLASSES), tmp_path / "out", "coco")
    truth = coco.COCO(tmp_path / "out/annotations.json")
    found = truth.loadRes([box | {"score": 1} for box in truth.anns.values()])
    evaluation = cocoeval.COCOeval(truth, found, "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert (len(truth.anns), evaluation.stats[0]) == (3, pytest.approx(1))


def test_torchvision_coco(pictured, tmp_path):
    pytest.importorskip("pycocotools")
    datasets = pytest.importorskip("torchvision.datasets")
    write(pictured(OBJECTS, CLASSES), tmp_path / "out", "coco")
    loaded = datasets.CocoDetection(tmp_path / "out/images", tmp_path / "out/annotations.json")
    image, boxes = loaded[0]
    assert (len(loaded), image.size, loaded[1][1]) == (3, (64, 48), [])
    named = [(loaded.coco.cats[box["category_id"]]["name"], box["bbox"]) for box in boxes]
    assert named == [("no", [2, 4, 18, 21]), ("zèbre", [0, 0, 64, 48])]


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_torchvision_voc(pictured, tmp_path, suffix):
    datasets = pytest.importorskip("torchvision.datasets")
    write(pictured(OBJECTS, CLASSES, suffix), tmp_path / "VOCdevkit/VOC2007", "voc")
    loaded = datasets.VOCDetection(tmp_path, year="2007", image_set="train")
    image, target = loaded[0]
    first, second = target["annotation"]["object"]
    assert (len(loaded), image.size, loaded[1][1]["annotation"]["object"]) == (3, (64, 48), [])
    assert first["bndbox"] == {"xmin": "3", "ymin": "5", "xmax": "20", "ymax": "25"}
    assert (first["name"], second["name"]) == ("no", "zèbre")


@pytest.mark.skipif(not find_spec("ultralytics"), reason="needs the yolo extra")
def test_ultralytics_loads_every_box_and_leaves_the_originals_alone(pictured, snapshot, tmp_path):
    dataset = pictured(OBJECTS, CLASSES)
    padded = Path(dataset.images["path"][0])  # as phones save them; ultralytics "repairs" these
    padded.write_bytes(padded.read_bytes() + b"\0\0")
    before = snapshot(padded.parent)
    write(dataset, tmp_path / "out", "yolo")
    (tmp_path / "config").mkdir()
    offline = {
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "0",
        "YOLO_CONFIG_DIR": str(tmp_path / "config"),
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-c", ULTRALYTICS, "out/data.yaml", "found.json"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | offline, check=True)

    found = json.loads((tmp_path / "found.json").read_text())
    assert found.keys() == OBJECTS.keys()
    for stem, boxes in OBJECTS.items():
        for (name, x1, y1, x2, y2), (label, *box) in zip(boxes, found[stem], strict=True):
            centred = [(x1 + x2) / 128, (y1 + y2) / 96, (x2 - x1) / 64, (y2 - y1) / 48]
            assert (label, box) == (name, pytest.approx(centred))
    assert snapshot(padded.parent) == before
