"""Reduced and redrawn photos, exports, and the docs' track files."""

import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageDraw

from missdet.bench.cli import main
from missdet.bench.data.export import export
from missdet.bench.data.sets import load_parts
from missdet.bench.data.survey import check
from missdet.bench.matrix import plan_matrix
from missdet.bench.plan import Request
from missdet.bench.synthetic import cartoon
from missdet.bench.tracks.track import load_track
from missdet.splits import InputError, read, split, voc, write

PAGE = (Path(__file__).parents[2] / "docs" / "tracks.md").read_text(encoding="utf-8")


def shown(heading, language):
    """The first block of that language under a heading of docs/tracks.md."""
    return re.findall(rf"```{language}\n(.*?)```", PAGE.split(f"## {heading}")[1], re.DOTALL)[0]


@pytest.fixture
def tiny(tiny):
    """With every class in the source."""
    tiny.annotate(tiny.root / "source/source11.png", [("3", 4, 4, 20, 28)])
    return tiny


def add(tiny, part, line):
    tiny.track.write_text(tiny.track.read_text().replace(f"[{part}]", f"[{part}]\n{line}"))


def test_the_docs_run_a_users_own_data(tiny, monkeypatch, capsys):
    monkeypatch.chdir(tiny.root)
    names = {"0": "bolt", "1": "nut", "2": "spring", "3": "washer"}
    write(read("source").rename(names), "renders", "coco")
    write(read("target").rename(names | {"0": "screw"}), "factory", "yolo")
    write(read("test").rename(names), "inspected", "voc")
    Path("parts.toml").write_text(shown("Your own data", "toml"))
    short = ["schedule.steps=1", "schedule.batch=1", "detector.weights=none"]
    for command in shown("Your own data", "sh").splitlines():
        options = [f"--set={change}" for change in short] * command.startswith("missdet bench")
        monkeypatch.setattr(sys, "argv", [*shlex.split(command), *options])
        with pytest.raises(SystemExit, match=r"^0$"):
            main()
    assert "[target] 16 images" in capsys.readouterr().out
    assert pl.read_csv("runs/results.csv")["status"].to_list() == ["ok", "ok"]


@pytest.mark.realdata
def test_voc_toon_and_its_photos_share_their_stages(data_root, tmp_path):
    (photo := tmp_path / "voc-photo.toml").write_text(shown("`voc-toon`", "toml"))
    toon, plain = (
        plan_matrix(Request(track=track, matrix="miss20", data=data_root, out=tmp_path))
        for track in ("voc-toon", str(photo))
    )
    assert toon.stages["folder"].to_list() == plain.stages["folder"].to_list() != [None]


@pytest.mark.realdata
def test_the_voc_toon_sets(data_root, tmp_path):
    parts = load_parts(load_track("voc-toon"), data_root, tmp_path)
    listed = (data_root / "VOCdevkit/VOC2007/ImageSets/Main/test.txt").read_text().split()
    ids = [parts[name].dataset.images["id"].to_list() for name in ("target", "dev", "test")]
    assert ids == [listed[:500], listed[500:800], listed[800:2000]]


def test_a_cartoon_is_flat_with_dark_outlines():
    grain = np.random.default_rng(0).integers(200, 216, (64, 64, 3), np.uint8)
    ImageDraw.Draw(photo := Image.fromarray(grain)).rectangle((20, 20, 44, 44), (200, 90, 90))
    drawn = cartoon.redraw(photo)
    assert len(drawn.crop((0, 0, 64, 12)).getcolors()) <= cartoon.COLOURS
    assert drawn.getpixel((32, 21)) == cartoon.INK
    assert drawn.getpixel((32, 32))[0] > 200


def test_reduced_copies_give_the_same_annotations_where_they_are_allowed(tiny):
    def sets():
        return check(load_track(str(tiny.track)), tiny.root)[1]

    whole = sets()["source"]
    Image.open(file := tiny.root / "source/source03.png").resize((32, 16)).save(file)
    with pytest.raises(InputError, match=r"write reduced = true in \[source\]"):
        sets()
    add(tiny, "source", "reduced = true\nlonger_side = 48")
    assert sets()["source"].fingerprint() == whole.fingerprint()
    assert sets()["source"].images.drop("path").equals(whole.images.drop("path"))
    Image.open(file).resize((16, 16)).save(file)
    with pytest.raises(InputError, match=r'leave_out = \["source03"\]'):
        sets()
    add(tiny, "source", 'leave_out = ["source03"]')
    assert len(sets()["source"]) == 11


def test_a_cartoon_follows_the_content_of_its_photo(tiny):
    def state():
        target = load_parts(load_track(str(tiny.track)), tiny.root, tiny.out)["target"]
        target.make_files()
        first = Path(target.dataset.images["path"][0]).read_bytes()
        return tiny.plan("upper-bound").stages["folder"][-1], first

    as_photos = state()
    add(tiny, "target", "cartoon = true")
    before = state()
    (file := tiny.root / "target/target00.png").touch()
    assert state() == before
    Image.open(file).rotate(180).save(file)
    assert len({*as_photos, *before, *state()}) == 6


def test_a_photo_is_not_trained_on_when_its_cartoon_is_scored(tiny):
    add(tiny, "test", "cartoon = true")
    (tiny.root / "source/source00.png").write_bytes((tiny.root / "test/test00.png").read_bytes())
    assert len(check(load_track(str(tiny.track)), tiny.root)[1]["source"]) == 11


@pytest.mark.parametrize(
    ("line", "message"), [("span = [1, 7]", "has 6 images"), ('leave_out = ["x"]', "no image 'x'")]
)
def test_images_that_a_set_lacks_are_named(tiny, line, message):
    add(tiny, "test", line)
    with pytest.raises(InputError, match=message):
        tiny.plan()


@pytest.mark.parametrize("format", ["voc", "coco", "yolo"])
def test_an_export_holds_the_split_and_boxes_that_fit_its_files(tiny, format):
    add(tiny, "test", "cartoon = true\nlonger_side = 32")
    counts = export(load_track(str(tiny.track)), tiny.root, tiny.out, "miss0,miss25", format)
    assert (counts["miss0/S2"], counts["miss0/T1"]) == (0, 16)
    sets = split(read(tiny.root / "source"), read(tiny.root / "target"), ["3"])
    assert sorted(folder.name for folder in (tiny.out / "miss25").iterdir()) == ["S1", "S2", "T1"]
    for name, expected in {"S1": sets.s1, "S2": sets.s2, "T1": sets.t1}.items():
        written = read(tiny.out / "miss25" / name).keep_classes(expected.classes)
        assert written.fingerprint() == expected.fingerprint()
    test, corners = read(tiny.out / "test"), ["x1", "y1", "x2", "y2"]
    assert {Image.open(path).size for path in test.images["path"]} == {(32, 16)}
    halved = read(tiny.root / "test").boxes[corners].to_numpy() / 2
    assert test.boxes[corners].to_numpy() == pytest.approx(halved, abs=0.01)


def test_an_export_numbers_the_classes_alike_in_every_set(tiny):
    own = {"0": 4, "1": 3, "2": 2, "3": 1}
    write(replace(read(tiny.root / "source"), category_ids=own), tiny.root / "coco", "coco")
    tiny.track.write_text(tiny.track.read_text().replace('["source"]', '["coco"]'))
    export(load_track(str(tiny.track)), tiny.root, tiny.out, "miss25")
    for folder in "miss25/S1", "miss25/T1", "test":
        assert read(tiny.out / folder).category_ids == {"0": 1, "1": 2, "2": 3, "3": 4}


def test_a_tracks_splits_share_their_parsed_files_and_no_header_is_read_twice(tiny, monkeypatch):
    for part, name in ("source", "train"), ("target", "val"), ("test", "test"):
        (tiny.root / "voc").mkdir(exist_ok=True)
        (tiny.root / part).rename(tiny.root / "voc" / name)
        tiny.track.write_text(tiny.track.read_text().replace(f'["{part}"]', f'["voc@{name}"]'))
    add(tiny, "source", "reduced = true")
    Image.open(small := tiny.root / "voc/train/source00.png").resize((32, 16)).save(small)
    track = load_track(str(tiny.track))
    check(track, tiny.root)  # which fills the cache of thumbnails
    files, parse, open_image = [], voc.read_xml, Image.open
    monkeypatch.setattr(voc, "read_xml", lambda file: files.append(file) or parse(file))
    monkeypatch.setattr(Image, "open", lambda file: files.append(file) or open_image(file))
    check(track, tiny.root)
    assert sorted(files) == sorted(map(str, tiny.root.glob("voc/*/*")))
