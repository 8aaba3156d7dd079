import itertools
import json
import random
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

from missdet.splits import Dataset, InputError, convert, read, write, writing

FORMATS = ("voc", "coco", "yolo")
CAT = ("cat", 2, 4, 20, 25)
NAMES = ["zèbre", "no", "007", "a<b>&'c\"", "../up", "=1+1", "x: #y", "猫", "unused"]


def random_objects(rng):
    def span(side):
        digits = rng.choice([0, 1, 2, 3, 9])
        low = round(rng.uniform(0, side - 3), digits)
        return low, round(rng.uniform(low + 1, side), digits)

    def box():
        (x1, x2), (y1, y2) = span(64), span(48)
        return rng.choice(NAMES[:-1]), x1, y1, x2, y2

    stems = ["a", "photo 1", "é.v2", "R&D", "0007", "a~2"]
    return {stem: [box() for _ in range(rng.randrange(20))] for stem in stems} | {"empty": []}


@pytest.mark.parametrize(("first", "second"), list(itertools.product(FORMATS, repeat=2)))
@pytest.mark.parametrize("seed", range(4))
def test_any_two_formats_keep_the_boxes(pictured, tmp_path, first, second, seed):
    rng = random.Random(seed)
    objects = random_objects(rng)
    difficult = rng.choices([False, True], k=sum(map(len, objects.values())))
    dataset = pictured(objects, NAMES, difficult=difficult)
    write(dataset, tmp_path / "first", first)
    convert(tmp_path / "first", tmp_path / "second", second)
    result = read(tmp_path / "second")
    if "yolo" in (first, second):
        dataset = replace(dataset, boxes=dataset.boxes.with_columns(difficult=False))
    assert result.fingerprint() == dataset.fingerprint()
    assert result.classes == dataset.classes
    for ours, original in zip(result.images["path"], dataset.images["path"], strict=True):
        assert Path(ours).samefile(original)


@pytest.mark.parametrize(
    ("format", "flags"), [("voc", [(True, False)]), ("coco", [(False, True)]), ("yolo", [])]
)
def test_a_crowd_never_becomes_an_ordinary_box(pictured, tmp_path, format, flags):
    write(pictured({"a": [CAT]}, crowd=[True]), tmp_path / "out", format)
    assert read(tmp_path / "out").boxes["difficult", "crowd"].rows() == flags


@pytest.mark.parametrize("format", FORMATS)
def test_bad_boxes_stay_where_the_format_can_hold_them(pictured, tmp_path, caplog, format):
    corners = [(-1, 4, 20, 25), (10, 4, 200, 25), (30, 4, 20, 25), (70, 4, 80, 25)]
    write(pictured({"a": [("cat", *box) for box in corners]}), tmp_path / "out", format)
    if format == "yolo":
        corners = [corners[0], (10, 4, 64, 25)]
        assert "1 boxes were clipped, and 2 crowd or empty" in caplog.text
    assert read(tmp_path / "out").boxes["x1", "y1", "x2", "y2"].rows() == corners


def test_coco_ids_come_back(pictured, tmp_path):
    ids = {"image_ids": {"a": "first", "b": "0"}, "category_ids": {"cat": 0, "dog": 2**70}}
    write(replace(pictured({"a": [CAT], "b": []}, ["cat", "dog"]), **ids), tmp_path / "a", "coco")
    convert(tmp_path / "a/annotations.json", tmp_path / "b", "coco")
    content = json.loads((tmp_path / "b/annotations.json").read_text())
    assert [image["id"] for image in content["images"]] == ["first", "0"]
    assert [category["id"] for category in content["categories"]] == [0, 2**70]
    assert content["annotations"] == [
        {"id": 1, "image_id": "first", "category_id": 0}
        | {"bbox": [2, 4, 18, 21], "area": 378, "iscrowd": 0}
    ]


@pytest.mark.parametrize(("mode", "links"), [("link", [True]), ("copy", [False]), ("none", [])])
def test_image_modes(pictured, tmp_path, mode, links):
    write(pictured({"a": [CAT]}), tmp_path / "out", "coco", mode)
    assert [file.is_symlink() for file in (tmp_path / "out").rglob("*.jpg")] == links


def test_annotations_alone_are_enough_but_for_yolo(pictured, tmp_path, caplog):
    dataset = Dataset.build({"id": ["a"]}, pictured({"a": [CAT]}).boxes, ["cat"])
    for format in ("voc", "coco"):
        write(dataset, tmp_path / format, format)
        assert read(tmp_path / format).fingerprint() == dataset.fingerprint()
    assert "absent 'a'" in caplog.text
    with pytest.raises(InputError, match=r"size.*'a'"):
        write(dataset, tmp_path / "yolo", "yolo")


def test_a_wrong_size_is_reported_and_not_rescaled(pictured, tmp_path, caplog):
    dataset = pictured({"a": [CAT]})
    dataset = replace(dataset, images=dataset.images.with_columns(pl.col("width") * 2))
    write(dataset, tmp_path / "out", "coco")
    assert "'a' do not have the stated size" in caplog.text
    assert read(tmp_path / "out").boxes.equals(dataset.boxes)


def test_an_earlier_output_is_replaced_whole(pictured, tmp_path):
    out = tmp_path / "out"
    write(pictured({"a": [CAT]}), out, "yolo")
    (out / "labels/train.cache").write_text("left by ultralytics")
    write(pictured({"b": [CAT]}), out, "coco")
    assert {file.name for file in out.rglob("[!.]*")} == {"annotations.json", "images", "b.jpg"}


@pytest.mark.parametrize("earlier", [False, True])
def test_a_users_file_is_never_lost(pictured, snapshot, tmp_path, earlier):
    dataset, out = pictured({"a": [CAT]}), tmp_path / "out"
    if earlier:
        write(dataset, out, "yolo")
    (out / "runs").mkdir(parents=True)
    (out / "runs/best.pt").write_text("weights")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=r"runs/best\.pt"):
        write(dataset, out, "yolo")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("data", "out", "cause"),
    [
        ("copies", "copies", "holds the input"),
        ("copies", "copies/inner", "inside the input"),
        ("links", "copies", "holds the input"),
        ("bare/annotations.json", "bare", "holds the input"),
        ("copies", "bare/annotations.json", "is a file"),
        ("copies", "bare/annotations.json/x", "cannot be written"),
        ("copies", ".", "working directory"),
    ],
)
def test_inputs_are_never_changed(pictured, snapshot, tmp_path, monkeypatch, data, out, cause):
    monkeypatch.chdir(tmp_path)
    write(pictured({"a": [CAT]}), "copies", "voc", "copy")
    convert("copies", "links", "voc")
    convert("copies", "bare", "coco", "none")
    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=cause):
        convert(data, out, "coco")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("out", ["out", "new/parents/out"])
@pytest.mark.parametrize(
    ("fault", "raised"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError, InputError)]
)
def test_nothing_is_left_half_written(
    pictured, snapshot, tmp_path, monkeypatch, out, fault, raised
):
    dataset = pictured({"a": [CAT]})
    write(dataset, tmp_path / "out", "voc")
    before = snapshot(tmp_path)

    def fail(*_):
        raise fault

    monkeypatch.setattr(writing, "_place", fail)
    with pytest.raises(raised):
        write(dataset, tmp_path / out, "coco")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("format", FORMATS)
def test_paths_in_annotations_stay_inside_the_output(pictured, snapshot, tmp_path, format):
    pictured({"a": [], "b": []}, ["cat"])
    names = ["../pictures0/a.jpg", str(tmp_path / "pictures0/b.jpg"), "..\\..\\..\\c.jpg"]
    images = [{"id": n, "file_name": x, "width": 64, "height": 48} for n, x in enumerate(names)]
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.json").write_text(json.dumps({"images": images}))
    before, out = snapshot(tmp_path), tmp_path / "out"
    convert(tmp_path / "in/a.json", out, format, "copy")
    assert {p: x for p, x in snapshot(tmp_path).items() if not p.is_relative_to(out)} == before
    assert sorted(file.name for file in out.rglob("*.jpg")) == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize("stem", ["../a", "/a", "..", "a\\b", "a\nb", ""])
def test_an_id_that_is_no_file_name_is_refused(tmp_path, stem):
    with pytest.raises(InputError, match="cannot be a file name"):
        write(Dataset.build({"id": [stem]}, {}, ["cat"]), tmp_path / "out", "voc")
    assert not list(tmp_path.iterdir())
