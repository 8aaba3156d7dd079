"""The papers' tracks: their commands plan, and their architectures train."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file

from missdet.bench.cli import main
from missdet.bench.data.sets import load_parts
from missdet.bench.matrix import plan_matrix, run_matrix
from missdet.bench.plan import Request
from missdet.bench.tracks.track import load_track
from missdet.detectors.ops.resizing import scaled_size
from missdet.splits import InputError, cityscapes, missing_classes, split

PAGE = Path(__file__).parents[2] / "docs" / "papers.md"
COMMANDS = re.findall(r"^missdet .*", PAGE.read_text(encoding="utf-8"), re.MULTILINE)
CELLS = [
    7,
    18,
    4,
    7,
    2,
    1,
    6,
    6,
    7,
    4,
    4,
    2,
]  # of DCIP's Tables I to III, CDG's 1 to 7, and DINO Teacher's
BACKBONES = dict.fromkeys(("voc-clipart", "voc-watercolor", "voc-comic"), "resnet101.tv_in1k")
BACKBONES |= dict.fromkeys(("city-foggy", "sim10k-city"), "vgg16.tv_in1k")
SMALL = [
    "schedule.steps=2",
    "schedule.batch=1",
    "detector.weights=none",
    "detector.sizing={short=[96], test_short=96, long=128}",
    "detector.roi_samples=4",
    "detector.test_proposals=[8, 2]",
]


@pytest.mark.parametrize(
    ("command", "cells"), list(zip(COMMANDS, CELLS, strict=True)), ids=range(len(CELLS))
)
def test_each_listed_command_plans_without_data(command, cells, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [*shlex.split(command), "--dry-run", "--data", "."])
    with pytest.raises(SystemExit, match=r"^0$"):
        main()
    assert f"\n{cells} cells need" in capsys.readouterr().out


@pytest.mark.parametrize("name", BACKBONES)
def test_every_method_plans_at_every_ratio(name, tmp_path):
    matrix, ratios = ("miss0", 1) if name == "sim10k-city" else ("miss0..50", 6)
    request = Request(track=name, matrix=matrix, methods="all", data=tmp_path, out=tmp_path)
    plan = plan_matrix(request)
    assert sum(cell.key.method == "cdg" for cell in plan.cells) == ratios
    assert plan.absent
    start = next(cell for cell in plan.cells if cell.key.method == "cdg").stages[-2].method.name
    others = {"sim10k-city": "source-only", "city-foggy": "domain-transfer"}
    assert start == others.get(name, "strong-weak")


def noise(file, seed):
    file.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(list(seed.encode())).integers(0, 256, (48, 96, 3), np.uint8)
    Image.fromarray(pixels).save(file)


def write_voc(folder, name, labels):
    """A list in the devkit's layout, with an image for each label."""
    for made in "Annotations", "ImageSets/Main":
        (folder / made).mkdir(parents=True, exist_ok=True)
    (folder / f"ImageSets/Main/{name}.txt").write_text("".join(f"{name}{n}\n" for n in labels))
    box = "<bndbox><xmin>9</xmin><ymin>9</ymin><xmax>60</xmax><ymax>40</ymax></bndbox>"
    for label in labels:
        noise(folder / f"JPEGImages/{name}{label}.jpg", f"{folder}{name}{label}")
        xml = f"<annotation><object><name>{label}</name>{box}</object></annotation>"
        (folder / f"Annotations/{name}{label}.xml").write_text(xml)


def write_frame(folder, part, frame, instance):
    mask = np.zeros((48, 96), np.uint16)
    mask[8:40, 8:60] = instance
    name = f"{part}/town/town_{part}_{frame:06}"
    (folder / "gtFine" / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(mask).save(folder / f"gtFine/{name}_gtFine_instanceIds.png")
    noise(folder / f"leftImg8bit/{name}_leftImg8bit.png", name)
    noise(folder / f"leftImg8bit_foggy/{name}_leftImg8bit_foggy_beta_0.02.png", f"fog{name}")


@pytest.fixture
def small(tmp_path):
    """A data folder with a few files of each data set, in its official layout."""
    for year in 2007, 2012:
        write_voc(tmp_path / f"VOCdevkit/VOC{year}", "trainval", ["cat", "sofa"])
    write_voc(tmp_path / "sim10k/VOC2012", "trainval10k", ["car", "motorbike"])
    shutil.rmtree(tmp_path / "sim10k/VOC2012/ImageSets")  # users cannot get it
    for name in "train", "test":
        write_voc(tmp_path / "watercolor", name, ["cat"])
        write_voc(tmp_path / "comic", name, ["cat"])
    for part in "train", "val":
        write_frame(tmp_path / "cityscapes", part, 0, 26001)
        write_frame(tmp_path / "cityscapes", part, 1, 24000)
    return tmp_path


def trial(name, folder, more=""):
    (file := folder / "trial.toml").write_text(f'extends = "{name}"\npartial = true\n{more}')
    return str(file)


def assert_trains(name, track, data, out):
    request = Request(
        track=track, matrix="miss0", methods="source-only", changes=SMALL, data=data, out=out
    )
    assert run_matrix(request)["status"].to_list() == ["ok"]
    (stage,) = out.glob("stages/source-only-*")
    assert BACKBONES[name] in (stage / "stage.json").read_text()
    with safe_open(stage / "weights.safetensors", "pt") as weights:
        assert weights.get_tensor("predict.classifier.bias").any()  # it starts at zero
    shutil.rmtree(out)  # VGG16's weights are half a gigabyte


@pytest.mark.parametrize("name", list(BACKBONES)[1:])
def test_the_architecture_trains_on_the_official_layout(name, small):
    assert_trains(name, trial(name, small), small, small / "out")


BRIEF = {
    "dino-teacher": ["labeller=VIT", "aligner=VIT", "labelling={steps=2, batch=1}"],
    "htcn": ["translation.steps=2", "proposals=4"],
    **{name: ["proposals=4"] for name in ("gpa", "maf", "mtor")},
}


@pytest.mark.parametrize("method", BRIEF)
def test_a_compared_method_takes_steps_with_its_papers_settings(method, small, tiny_vit):
    # VGG16's convolutions, under a narrower head: its own weighs half a gigabyte.
    own = (f"{method}.{each}".replace("VIT", tiny_vit) for each in BRIEF[method])
    changes = [*SMALL, "detector.head=mlp", *own]
    track, out = trial("city-foggy", small), small / "out"
    request = Request(
        track=track, matrix="miss0", methods=method, changes=changes, data=small, out=out
    )
    assert run_matrix(request)["status"].to_list() == ["ok"]
    before, after = (
        load_file(next(out.glob(f"stages/{name}-*/weights.safetensors")))["predict.classifier.bias"]
        for name in ("source-only", method)
    )
    assert not before.equal(after)


@pytest.mark.realdata
def test_voc_clipart_trains_on_real_images(data_root, tmp_path):
    more = "[source]\nspan = [1, 20]\nreduced = true\n[test]\nspan = [1, 60]"
    assert_trains("voc-clipart", trial("voc-clipart", tmp_path, more), data_root, tmp_path / "out")


@pytest.mark.realdata
def test_the_voc_clipart_counts(data_root, tmp_path):
    parts = load_parts(load_track("voc-clipart"), data_root, tmp_path)
    source, target = parts["source"].dataset, parts["target"].dataset
    sets = split(source, target, missing_classes(source.classes, 20))
    # T1 has 417 images with 681633840.
    assert [len(part) for part in (sets.s1, sets.s2, sets.t1, sets.t2)] == [13524, 3027, 416, 83]


@pytest.mark.parametrize(
    ("name", "images", "boxes"), [("voc-watercolor", 2, ["cat"] * 2), ("sim10k-city", 2, ["car"])]
)
def test_other_classes_are_background(small, name, images, boxes):
    source = load_parts(load_track(trial(name, small)), small, small)["source"].dataset
    assert (len(source), source.boxes["label"].to_list()) == (images, boxes)


def test_bench_refuses_a_copy_that_differs_from_the_official_one(small):
    with pytest.raises(InputError, match="has 2 images, but the official list has 2,975"):
        run_matrix(Request(track="city-foggy", data=small, out=small / "out"))
    assert not (small / "out").exists()


def test_masks_are_read_again_only_after_a_change(small, monkeypatch):
    opened, instances = [], cityscapes._instances
    monkeypatch.setattr(cityscapes, "_instances", lambda f: opened.append(f) or instances(f))

    def load():
        opened.clear()
        parts = load_parts(load_track(trial("city-foggy", small)), small, small / "generated")
        for part in parts.values():
            part.make_files()
        return parts["test"].dataset

    first = load()
    assert opened
    assert (load().fingerprint(), opened) == (first.fingerprint(), [])
    write_frame(small / "cityscapes", "val", 0, 28001)
    assert load().boxes["label"].to_list() == ["bus", "person"]
    next(small.glob("cityscapes/leftImg8bit_foggy/val/town/*")).unlink()
    assert len(load()) == 1


@pytest.mark.parametrize(
    ("name", "ratios"), [("sim10k-city", [0]), ("city-foggy", [10, 20, 30, 40, 50])]
)
def test_a_track_has_its_own_default_matrix(name, ratios, tmp_path):
    plan = plan_matrix(Request(track=name, methods="source-only", data=tmp_path, out=tmp_path))
    assert [cell.key.missing for cell in plan.cells] == ratios


@pytest.mark.parametrize("name", BACKBONES)
def test_cdgs_published_theta_meets_the_unsquared_residual(name, tmp_path):
    plan = plan_matrix(
        Request(track=name, matrix="miss0", methods="cdg", data=tmp_path, out=tmp_path)
    )
    assert plan.cells[0].stages[-1].resolved["squared"] is False


@pytest.mark.parametrize("name", ["city-foggy", "voc-watercolor"])
def test_a_frame_of_cityscapes_keeps_a_short_side_of_600(name, tmp_path):
    plan = plan_matrix(Request(track=name, methods="source-only", data=tmp_path, out=tmp_path))
    sizing = plan.cells[0].stages[0].detector.settings["sizing"]
    assert scaled_size(2048, 1024, sizing["test_short"], sizing["long"]) == (1200, 600)
