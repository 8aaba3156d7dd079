import random

import polars as pl
import pytest

from missdet.splits import Dataset, InputError, join, missing_classes, parse_matrix, read, split


@pytest.mark.parametrize(
    ("text", "percents"),
    [
        ("miss20", [20]),
        ("miss30, miss0,miss30", [0, 30]),
        ("miss10..50", [10, 20, 30, 40, 50]),
        ("miss5..miss25,miss99", [5, 15, 25, 99]),
    ],
)
def test_parse_matrix(text, percents):
    assert parse_matrix(text) == percents


@pytest.mark.parametrize("text", ["", "20", "miss100", "miss-5", "miss50..10", "miss10..25"])
def test_bad_matrix(text):
    with pytest.raises(InputError, match=f"'{text}'"):
        parse_matrix(text)


@pytest.mark.parametrize(
    ("percent", "missing"), [(0, ""), (1, "e"), (29, "e"), (30, "De"), (50, "cDe"), (99, "bcDe")]
)
def test_missing_classes(percent, missing):
    assert missing_classes("eDcba", percent) == tuple(missing)


def test_one_class_cannot_go_missing():
    assert missing_classes(["car"], 0) == ()
    with pytest.raises(InputError, match="miss0"):
        missing_classes(["car"], 20)


def random_dataset(rng):
    ids = [str(number) for number in range(30)]
    boxes = {
        "image": rng.choices(ids, k=40),
        "label": rng.choices("abcde", k=40),
        "difficult": rng.choices([False, True], k=40),
        "crowd": rng.choices([False, True], k=40),
    }
    return Dataset.build({"id": ids}, boxes | {"x1": 0, "y1": 0, "x2": 1, "y2": 1}, "abcde")


@pytest.mark.parametrize("count", range(5))
def test_each_domain_is_partitioned_by_the_missing_classes(count):
    rng = random.Random(count)
    source, target, missing = random_dataset(rng), random_dataset(rng), rng.sample("abcde", count)
    parts = split(source, target, missing)
    for whole, without, holding in ((source, parts.s1, parts.s2), (target, parts.t1, parts.t2)):
        expected = {image for image, label, *_ in whole.boxes.rows() if label in missing}
        assert set(holding.images["id"]) == expected
        assert join([without, holding]).fingerprint() == whole.fingerprint()


def test_unknown_missing_class():
    dataset = random_dataset(random.Random(0))
    with pytest.raises(InputError, match="'z'"):
        split(dataset, dataset, ["z"])


@pytest.fixture(scope="module")
def voc(data_root):
    return join(read(data_root / f"VOCdevkit/VOC{year}@trainval") for year in (2007, 2012))


@pytest.fixture(scope="module")
def clipart(data_root):
    return read(data_root / "clipart@train")


@pytest.mark.realdata
def test_real_totals(voc, clipart, data_root):
    assert (len(voc), voc.boxes.height, voc.boxes["difficult"].sum()) == (16_551, 47_223, 7_165)
    assert (len(clipart), clipart.boxes.height) == (500, 1_639)
    test = read(data_root / "clipart@test")
    assert (len(test), test.boxes.height, (test.boxes["label"] == "bus").sum()) == (500, 1_526, 8)


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("percent", "newly_missing", "images", "t1_boxes"),
    [
        (10, ("train", "tvmonitor"), [14_864, 1_687, 450, 50], 1_497),
        (20, ("sheep", "sofa"), [13_524, 3_027, 417, 83], 1_352),
        (30, ("person", "pottedplant"), [7_649, 8_902, 167, 333], 419),
        (40, ("horse", "motorbike"), [7_042, 9_509, 155, 345], 398),
        (50, ("diningtable", "dog"), [5_638, 10_913, 136, 364], 317),
    ],
)
def test_voc_to_clipart(voc, clipart, percent, newly_missing, images, t1_boxes):
    parts = split(voc, clipart, missing_classes(voc.classes, percent))
    assert parts.missing == newly_missing + missing_classes(voc.classes, percent - 10)
    assert [len(part) for part in (parts.s1, parts.s2, parts.t1, parts.t2)] == images
    assert parts.t1.boxes.height == t1_boxes


@pytest.mark.realdata
def test_difficult_boxes_put_images_in_s2(voc, clipart):
    parts = split(voc, clipart, missing_classes(voc.classes, 20))
    boxes = parts.s2.keep_classes(parts.missing).boxes
    assert boxes.group_by("image").agg(pl.col("difficult").all())["difficult"].sum() == 341


@pytest.mark.realdata
def test_real_yolo_splits(data_root):
    config = data_root / "UC3M-LP-yolo/cfg/UC3M-LP-ocr.yaml"
    assert [len(read(f"{config}@{name}")) for name in ("train", "val")] == [2_056, 491]
