"""No file is parsed, and no folder walked, twice for one answer."""

import json
import os
from pathlib import Path

import pytest

from missdet.splits import check, coco, cvat, read, voc
from missdet.splits.image_folders import read_images

OBJECT = (
    "<annotation><object><name>{}</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax>"
    "<ymax>9</ymax></bndbox></object></annotation>"
)


@pytest.fixture
def opened(monkeypatch):
    """Gives a list of the file names that these modules' function is called with from now on."""

    def watch(function, *modules):
        names, real = [], getattr(modules[0], function)

        def noting(path, **options):
            names.append(Path(path).name)
            return real(path, **options)

        for module in modules:
            monkeypatch.setattr(module, function, noting)
        return names

    return watch


def test_a_coco_folder_whose_splits_differ_in_classes(tree, opened):
    def content(number, name):
        images = [{"id": number, "file_name": f"{name}.jpg"}]
        return json.dumps({"images": images, "categories": [{"id": number, "name": name}]})

    folder = tree({"train.json": content(1, "cat"), "val.json": content(2, "dog")})
    names = opened("read_json", coco)
    assert read(f"{folder}@val").classes == ("cat", "dog")
    assert sorted(names) == ["train.json", "val.json"]


def test_cvats_folder(tree, opened):
    image = '<image name="a.png"><box label="fox" xtl="1" ytl="1" xbr="9" ybr="9"/></image>'
    folder = tree({"annotations.xml": f"<!-- -->\n<annotations>{image}</annotations>"})
    names = opened("read_xml", voc, cvat)
    assert read(folder).classes == ("fox",)
    assert names == ["annotations.xml"]


def test_vocs_splits(tree, opened):
    folder = tree({"train/a.xml": OBJECT.format("cat"), "val/b.xml": OBJECT.format("dog")})
    names, parsed = opened("read_xml", voc), {}
    assert check(folder).classes == {"cat": 1, "dog": 1}
    assert sorted(names) == ["a.xml", "b.xml"]
    names.clear()
    for split, label in ("train", "cat"), ("val", "dog"):
        dataset = read(f"{folder}@{split}", parsed=parsed)
        assert (dataset.classes, dataset.boxes["label"].to_list()) == (("cat", "dog"), [label])
    assert sorted(names) == ["a.xml", "b.xml"]
    tree({"val/b.xml": OBJECT.format("fox")})
    assert read(f"{folder}@train").classes == ("cat", "fox")


def test_a_folder_of_images(tree, opened):
    folder = tree({"a.png": None, "deep/b.png": None})
    walked = opened("walk", os)
    assert len(read_images(folder)) == 2
    assert walked == [folder.name]
