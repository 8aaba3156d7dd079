import subprocess
import sys

import pytest

from missdet.splits import Dataset, InputError, join

BOXES = {
    "image": ["b", "a", "a"],
    "label": ["cat", "dog", "cat"],
    "x1": [0, 1.5, 2],
    "y1": [0, 0, 0],
    "x2": [5, 6, 7],
    "y2": [9, 9, 9],
}


def build(ids=("c", "b", "a"), classes=("cat", "dog"), **columns):
    return Dataset.build({"id": ids}, BOXES | columns, classes)


def test_build_sorts_casts_and_fills():
    dataset = build()
    assert dataset.images.rows() == [(stem, None, None, None) for stem in "abc"]
    assert dataset.boxes.row(0) == ("a", "dog", 1.5, 0, 6, 9, False, False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": ["a", "b", "a"]}, "twice: 'a'"),
        ({"ids": ["a"]}, "unknown image 'b'"),
        ({"classes": ["cat"]}, "unknown class 'dog'"),
        ({"x2": [5, float("nan"), 7]}, "x2 is nan in row 1"),
        ({"label": ["cat", "dog", None]}, "label is None in row 2"),
        ({"x2": ["five", "6", "7"]}, "x2"),
    ],
)
def test_build_refuses(change, message):
    with pytest.raises(InputError, match=message):
        build(**change)


def test_subset():
    part = build().subset(["c", "b"])
    assert (len(part), part.boxes["image"].to_list(), part.classes) == (2, ["b"], ("cat", "dog"))
    with pytest.raises(InputError, match="no image 'z'"):
        build().subset(["z"])


def test_an_empty_dataset_takes_every_method():
    empty, clipped, dropped = build().subset([]).rename({}).keep_classes([]).clipped()
    assert (len(empty), clipped, dropped) == (0, 0, 0)
    assert empty.fingerprint() == join([]).fingerprint()


def test_fingerprint_ignores_order_paths_sizes_and_dust():
    images = {"id": ["a", "b", "c"], "path": "/elsewhere", "width": 10, "height": 10}
    boxes = {name: column[::-1] for name, column in BOXES.items()} | {"y1": [0.001, -0.001, 0]}
    assert Dataset.build(images, boxes, ["dog", "cat"]).fingerprint() == build().fingerprint()


@pytest.mark.parametrize(
    "change",
    [
        {"ids": ["a", "b"]},
        {"classes": ["cat", "dog", "eel"]},
        {"label": ["cat", "cat", "dog"]},
        {"y2": [9, 9, 9.01]},
        {"difficult": [False, False, True]},
        {"crowd": [False, False, True]},
    ],
)
def test_fingerprint_covers(change):
    assert build(**change).fingerprint() != build().fingerprint()


def test_rename_swaps_and_merges():
    swapped = build().rename({"cat": "dog", "dog": "cat"})
    assert swapped.boxes["label"].to_list() == ["cat", "dog", "dog"]
    assert build().rename({"dog": "cat"}).classes == ("cat",)


def test_keep_classes_keeps_the_images():
    kept = build().keep_classes(["eel", "dog"])
    assert (len(kept), kept.boxes["label"].to_list(), kept.classes) == (3, ["dog"], ("eel", "dog"))


def test_clipping_without_a_size_has_only_near_edges():
    dataset, clipped, dropped = build(x1=[-2, -9, 2], x2=[5, -1, 9000]).clipped()
    assert dataset.boxes.select("x1", "x2").rows() == [(2, 9000), (0, 5)]
    assert (clipped, dropped) == (1, 1)


def test_join_keeps_clashing_ids_apart():
    joined = join([build(), build(ids=["a", "b", "a~2"]).rename({"dog": "eel"})])
    assert joined.images["id"].to_list() == ["a", "a~2", "a~3", "b", "b~2", "c"]
    assert joined.subset(["a~3"]).boxes["label"].to_list() == ["eel", "cat"]
    assert joined.classes == ("cat", "dog", "eel")


def test_light_imports_do_without_polars():
    code = (
        "import sys, missdet.splits.images; from missdet.splits import InputError, parse_matrix;"
        "sys.exit('polars' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
