import json
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from PIL import ExifTags, Image, ImageColor
from polars.testing import assert_frame_equal
from pycocotools.coco import COCO

from missdet.adapters.imagesets import forget_decoded
from missdet.bench.cli import main
from missdet.bench.finished import find_stage
from missdet.bench.predicting import image_files, predict
from missdet.bench.prediction_files import draw
from missdet.evalkit import read_detections
from missdet.evalkit.figures import COLOURS
from missdet.splits import read, write
from missdet.splits.dataset import CORNERS


@pytest.fixture
def missdet(tiny, monkeypatch):
    monkeypatch.chdir(tiny.root)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["missdet", "predict", *words])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code

    return run


def test_the_boxes_are_those_that_were_scored(tiny, missdet):
    stage = tiny.out / "stages" / tiny.run("source-only,+joint")["stage"][1]
    scored = pl.read_parquet(next(stage.glob("detections-*")))
    assert len(scored)
    shutil.copytree(stage, "a copy")
    for run in ["out", "--method", "unbiased-teacher+joint", "--missing", "miss25"], ["a copy"]:
        assert missdet(*run, "test", "--min-score", "0.05") == 0
        written = pl.read_csv("predictions/detections.csv", schema=scored.schema)
        assert_frame_equal(written, scored, abs_tol=1e-3)
    assert len(list(tiny.root.glob("predictions/test0?.jpg"))) == 6


def test_boxes_follow_an_images_size_and_orientation(tiny):
    tiny.run()
    image, exif = Image.open(tiny.root / "test" / "test00.png"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    (folder := tiny.root / "mine").mkdir()
    image.save(folder / "plain.png")
    image.transpose(Image.Transpose.ROTATE_90).save(folder / "turned.PNG", exif=exif)
    image.resize((640, 320)).save(folder / "large.png")
    found = predict(find_stage(tiny.out), image_files([folder]), 0.05)
    plain, turned, large = (
        found.filter(image=n).drop("image") for n in ("plain", "turned", "large")
    )
    assert_frame_equal(plain, turned, abs_tol=1e-3)
    assert plain["x2"].max() <= 64 < 500 < large["x2"].max() <= 640


def test_a_box_is_drawn_where_it_lies():
    box = {"label": ["b"], "score": [0.9], "x1": [10], "y1": [10], "x2": [30], "y2": [20]}
    picture = draw(Image.new("RGB", (64, 32)), pl.DataFrame(box), ["a", "b"])
    assert picture.size == (640, 320)
    assert picture.getpixel((300, 150)) == ImageColor.getrgb(COLOURS[1])
    assert picture.getpixel((200, 150)) == (0, 0, 0)


def test_mistakes_are_named_and_no_image_is_overwritten(tiny, missdet):
    tiny.run("source-only,source-longer", seeds="0,1")
    shutil.copy("source/source00.png", "test00.png")
    shutil.copy("source/source00.png", "TEST00.bmp")
    (tiny.root / "broken.jpg").write_text("no image")
    one = ["out", "--method", "source-only", "--seed", "0"]
    assert missdet(*one, "test") == 0
    for words, message in [
        (["out", "test"], "Choose --method: 'source-longer', 'source-only'"),
        (["out", "test", "--method", "source-only"], "Choose --seed"),
        (["out", "test", "--missing", "40"], "no scored cell has '40'. There are: '25'"),
        (["out", "test", "--missing", "miss10..50"], "is not one ratio"),
        (["test", "test"], "holds no scored cell"),
        (["out/stages/gone", "test"], "is no finished stage"),
        ([*one, "absent.png"], "no image or folder absent.png"),
        ([*one, "out"], "holds no image"),
        ([*one, "broken.jpg"], "cannot be read as an image"),
        ([*one, "TEST00.bmp", "test00.png"], "share a name"),
        ([*one, "test", "--min-score", "50"], "from 0.05 to 1"),
        ([*one, "test", "--out", "source"], "holds other files"),
        ([*one, "test", "--out", "broken.jpg"], "cannot be written"),
        ([*one, "predictions"], "holds the image test00.jpg"),
        ([*one, "test/../predictions"], "holds the image test00.jpg"),
    ]:
        assert message in missdet(*words)


def test_every_format_holds_the_same_boxes_of_a_whole_tree(tiny, missdet):
    stage = tiny.run("source-only,+joint,source-only+joint")["stage"][1]
    assert find_stage(tiny.out, "+joint").name == stage
    shutil.copytree("test", "photos/monday/yard")
    shutil.copytree("test", "photos/.trash")
    for _ in range(2):  # its own pictures are no input
        assert (
            missdet(
                "out",
                "photos",
                "--method",
                "+joint",
                "--min-score",
                "0.05",
                "--out",
                "photos/found",
            )
            == 0
        )
    truth, folder = read("test"), tiny.root / "photos/found"
    table = read_detections(folder / "detections.csv", truth)
    assert table["image"].n_unique() == 6
    assert_frame_equal(read_detections(folder / "coco/results.json", truth), table, abs_tol=0.01)
    for labels in folder / "labels", tiny.root / "labelled":
        shutil.copytree("test", labels, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.xml"))
    shutil.copy(folder / "coco/annotations.json", "labelled")
    for dataset in read(folder / "labels"), read("labelled"):
        columns = "image", "label", *CORNERS
        assert_frame_equal(dataset.boxes[columns], table[columns], abs_tol=0.02)
    results = COCO(folder / "coco/annotations.json").loadRes(str(folder / "coco/results.json"))
    assert len(results.anns) == len(table)

    shutil.copytree("test", "photos/tuesday")
    assert missdet("out", "photos", "--method", "source-only") == 0
    assert len(list(tiny.root.glob("predictions/monday/yard/test0?.jpg"))) == 6
    assert len(list(tiny.root.glob("predictions/labels/tuesday/test0?.txt"))) == 6


def test_coco_results_take_a_datasets_ids(tiny, missdet):
    tiny.run()
    truth = read("test")
    ids = {name: 90 - n for n, name in enumerate(truth.images["id"])}
    numbers = {"3": 1, "2": 2, "1": 3, "0": 4}
    write(replace(truth, image_ids=ids, category_ids=numbers), "coco", "coco")
    assert missdet("out", "test", "--min-score", "0.05", "--out", "plain") == 0
    assert missdet("out", "test", "--min-score", "0.05", "--ids", "coco") == 0
    results = json.loads(Path("predictions/coco/results.json").read_text())
    for result in results:
        assert result["image_id"] == ids[Path(result["file_name"]).stem]
        assert result["category_id"] == numbers[result["category_name"]]
    own, other = (
        read_detections(f"{f}/coco/results.json", read("coco")) for f in ("predictions", "plain")
    )
    assert len(own) == len(results) > 0
    assert_frame_equal(own, other)
    assert "has no image 'source00'" in missdet("out", "source", "--ids", "coco")


def test_an_image_is_opened_once_for_its_size_and_once_for_its_pixels(tiny, missdet, monkeypatch):
    tiny.run()
    forget_decoded()
    opened, real = [], Image.open
    monkeypatch.setattr(Image, "open", lambda path: opened.append(Path(path).name) or real(path))
    assert missdet("out", "test", "--no-pictures") == 0
    assert Counter(opened) == {f"test0{number}.png": 2 for number in range(6)}


def test_boxes_are_written_without_importing_matplotlib():
    code = "import sys, missdet.bench.prediction_files; sys.exit('matplotlib' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
