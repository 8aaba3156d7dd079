import shutil
import sys

import polars as pl
import pytest
from PIL import ExifTags, Image, ImageColor
from polars.testing import assert_frame_equal

from missdet.bench.cli import main
from missdet.bench.finished import find_stage
from missdet.bench.predicting import image_files, predict
from missdet.bench.prediction_files import draw
from missdet.evalkit.figures import COLOURS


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
        ([*one, "test", "test00.png"], "share a name"),
        ([*one, "test", "--min-score", "50"], "from 0.05 to 1"),
        ([*one, "test", "--out", "source"], "holds other files"),
        ([*one, "test", "--out", "broken.jpg"], "cannot be written"),
        ([*one, "predictions"], "holds the image test00.jpg"),
    ]:
        assert message in missdet(*words)
