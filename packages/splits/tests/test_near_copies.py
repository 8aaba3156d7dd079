import os

import numpy as np
import pytest
from PIL import Image, ImageDraw

from missdet.splits import InputError, build, check, near_copies, thumbnails


def plate(text):
    image = Image.new("RGB", (160, 40), (235, 235, 225))
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 14, 40), "navy")
    draw.text((22, 4), text, "black", font_size=28)
    return image


def scene(seed, size=(640, 480)):
    coarse = np.random.default_rng(seed).integers(256, size=(12, 16, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


@pytest.fixture
def save(tmp_path):
    def save(name, image, label="bolt", **options):
        (file := tmp_path / name).parent.mkdir(exist_ok=True)
        image.save(file, **options)
        box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
        xml = f"<annotation><object><name>{label}</name>{box}</object></annotation>"
        file.with_suffix(".xml").write_text(xml)
        return str(file)

    return save


@pytest.mark.parametrize("original", [plate("4821 KLM"), scene(0)], ids=["plate", "scene"])
def test_each_way_of_saving_again_is_found(save, original):
    width, height = original.size
    test = save("test/a.png", original)
    copies = [
        save("train/lossless.png", original, compress_level=0),
        save("train/rough.jpg", original, quality=30),
        save("train/half.jpg", original.resize((width // 2, height // 2))),
        save("train/double.webp", original.resize((2 * width, 2 * height))),
        save("train/stretched.jpg", original.resize((416, 416))),
        save("train/grey.png", original.convert("L")),
    ]
    others = [save("train/other.png", scene(1)), save("train/turned.png", original.rotate(180))]
    assert near_copies.near_copies([*copies, *others], [test]) == [(c, test) for c in copies]


def test_like_looking_images_are_not_copies(save):
    tests = [save("test/plate.png", plate("4821 KLM")), save("test/scene.png", scene(0))]
    trains = [save(f"train/{d}.jpg", plate(f"4{d}21 KLM")) for d in "012345679B"]
    ImageDraw.Draw(marked := scene(0)).ellipse((300, 200, 308, 208), "black", "white")
    trains.append(save("train/one small object more.png", marked))
    hashes = thumbnails.thumbnails([tests[0], *trains])["hash"]
    assert near_copies.differing_bits(hashes[1:], hashes[:1]).min() <= 2  # so pixels decide
    assert near_copies.near_copies(trains, tests) == []


def test_the_index_finds_every_hash_within_seven_bits():
    random = np.random.default_rng(0)
    hashes = random.integers(2**64, size=2000, dtype=np.uint64)
    flips = [sum(1 << int(bit) for bit in random.choice(64, 7, replace=False)) for _ in hashes]
    rows, columns = near_copies._BandIndex(hashes).near(hashes ^ np.array(flips, np.uint64))
    assert set(rows[rows == columns]) == set(range(2000))
    assert (rows != columns).sum() < 2000**2 / 500


def test_a_second_search_opens_only_what_has_changed(save, monkeypatch):
    test, copy = save("test/a.png", scene(0)), save("train/a.jpg", scene(0))
    assert near_copies.near_copies([copy], [test])
    opened, load = [], thumbnails.load_image
    for module in thumbnails, near_copies:
        monkeypatch.setattr(module, "load_image", lambda p, **o: opened.append(p) or load(p, **o))
    assert near_copies.near_copies([copy], [test])
    assert not opened
    save("train/a.jpg", scene(1))
    assert not near_copies.near_copies([copy], [test])
    assert opened == [copy]
    os.truncate(thumbnails._cache_file(test.rpartition(os.sep)[0]), 100)
    assert not near_copies.near_copies([copy], [test])
    assert opened == [copy, test]


def test_check_reports_them_between_splits(save, tmp_path):
    save("test/a.png", scene(0))
    save("train/b.jpg", scene(0, (320, 240)))
    save("train/c.jpg", scene(1))
    problems = check(tmp_path / "train", tmp_path / "test").problems
    assert problems == {
        "near copy in two splits": [f"{tmp_path / 'train'}: b.jpg ~ {tmp_path / 'test'}: a.png"]
    }


def test_build_leaves_copies_of_test_images_out_of_training(save, tmp_path):
    for name, seed in (
        ("source/a.png", 0),
        ("target/b.png", 1),
        ("target/c.jpg", 2),
        ("test/d.png", 2),
    ):
        save(name, scene(seed))
    source, target, test = (tmp_path / name for name in ("source", "target", "test"))
    manifest = build(source, target, "miss0", tmp_path / "out", test=test)
    assert manifest.load()["miss0"].t1.images["id"].to_list() == ["b"]


def test_build_refuses_a_class_that_the_target_spells_otherwise(save, tmp_path):
    for name, label in ("source/a", "bolt"), ("source/b", "washer"), ("target/c", "Washer"):
        save(f"{name}.png", scene(0, (16, 16)), label)
    with pytest.raises(InputError, match="--rename 'Washer=washer'"):
        build(tmp_path / "source", tmp_path / "target", "washer", tmp_path / "out")
