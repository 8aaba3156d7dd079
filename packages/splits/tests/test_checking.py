import shutil

import pytest
from PIL import Image

from missdet.splits import check, write

CAT = ("cat", 2, 4, 20, 25)


@pytest.fixture
def saved(pictured, tmp_path):
    def save(format, name="data", **objects):
        dataset = pictured(objects or {stem: [CAT] for stem in "abcd"})
        write(dataset, tmp_path / name, format, "copy")
        return tmp_path / name

    return save


def assert_problems(report, expected):
    """Exactly these kinds, each with one line for each of the given texts."""
    assert report.problems.keys() == expected.keys()
    for kind, texts in expected.items():
        for text, line in zip(texts, report.problems[kind], strict=True):
            assert text in line


@pytest.mark.parametrize("format", ["voc", "coco", "yolo"])
def test_a_clean_dataset(saved, format):
    assert vars(check(saved(format))) == {
        "images": 4,
        "boxes": 4,
        "classes": {"cat": 4},
        "problems": {},
    }


def test_each_bad_box_is_listed(saved):
    boxes = [CAT, ("cat", -1, 0, 9, 9), ("cat", 5, 5, 5, 9), ("Cat", 9, 0, 5, 9)]
    assert_problems(
        check(saved("voc", a=boxes)),
        {
            "bad box": ["a: Cat (9, 0, 5, 9): inverted", "past the edge", "no area"],
            "class in two spellings": ["Cat=cat"],
        },
    )


@pytest.mark.parametrize(("format", "folder"), [("voc", "JPEGImages"), ("coco", "images")])
def test_bad_files(saved, format, folder):
    root = saved(format)
    (root / folder / "a.jpg").rename(root / folder / "stray.jpg")
    (root / folder / "b.jpg").write_bytes((root / folder / "b.jpg").read_bytes()[:-20])
    Image.new("RGB", (32, 24)).save(root / folder / "c.jpg")
    Image.new("RGB", (48, 64)).save(root / folder / "d.jpg")
    assert_problems(
        check(root),
        {
            "annotation without image": [": a"],
            "image without annotation": ["stray.jpg"],
            "unreadable image": ["b.jpg"],
            "reduced copy": ["c.jpg is 32x24, stated 64x48"],
            "wrong size": ["d.jpg is 48x64"],
        },
    )


def test_yolo_goes_on_past_bad_files(saved):
    root = saved("yolo")
    (root / "images/train/a.jpg").unlink()
    (root / "images/train/b.jpg").write_text("not found")
    (root / "labels/train/c.txt").write_text("0 0.5")
    assert_problems(
        check(root),
        {
            "annotation without image": ["a.txt"],
            "unreadable image": ["b.jpg"],
            "unreadable annotation": ["c.txt, line 1"],
        },
    )


def test_voc_goes_on_past_bad_files(saved):
    root = saved("voc")
    (root / "Annotations/a.xml").write_text("<annotation>")
    (root / "ImageSets/Main/test.txt").write_text("gone")
    assert_problems(
        check(root), {"unreadable annotation": ["a.xml"], "unreadable split": ["gone.xml"]}
    )


def test_one_image_under_two_names_in_two_datasets(saved):
    first, second = saved("voc", "2007", a=[CAT], b=[]), saved("coco", "2012", x=[CAT], y=[])
    shutil.copy(first / "JPEGImages/b.jpg", second / "images/x.jpg")
    expected = f"{first}@train: b.jpg = {second}: x.jpg"
    assert_problems(check(f"{first}@train", second), {"image in two splits": [expected]})


@pytest.mark.parametrize("pixels", [True, False])
@pytest.mark.parametrize(("test", "leaks"), [("d", 0), ("c d", 2), ("c", 2)])
def test_lists_that_share_an_image(saved, pixels, test, leaks):
    root = saved("voc")
    lists = {"train": "a b", "val": "c", "trainval": "a b c", "cat_train": "a b", "test": test}
    for name, ids in lists.items():
        (root / f"ImageSets/Main/{name}.txt").write_text(ids.replace(" ", "\n"))
    if not pixels:
        shutil.rmtree(root / "JPEGImages")
    assert len(check(root).problems.get("image in two splits", [])) == leaks


def test_a_repeated_image(saved):
    root = saved("yolo")
    shutil.copy(root / "images/train/a.jpg", root / "images/train/d.jpg")
    assert_problems(check(root), {"repeated image": ["d.jpg"]})
