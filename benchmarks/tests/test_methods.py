"""Every method trains and is scored with each detector family that it supports."""

from importlib.util import find_spec

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from missdet.bench.config import hashed_table
from missdet.bench.methods.catalogue import built_in
from missdet.bench.methods.loading import load_method
from missdet.bench.methods.settings_classes import settings_class
from missdet.splits import InputError

NEED_ROIS = ["aldi", "cdg", "d-adapt", "da-faster", "gpa", "htcn", "maf", "mtor"]
needs_yolo = pytest.mark.skipif(not find_spec("ultralytics"), reason="needs the extra `yolo`")


def assert_each_trained_its_own_weights(tiny, results):
    assert set(results["status"]) == {"ok"}
    files = [tiny.out / "stages" / stage / "weights.safetensors" for stage in results["stage"]]
    assert all(torch.isfinite(x).all() for file in files for x in load_file(file).values())
    assert len({file.read_bytes() for file in files}) == len(files)


def test_every_method_runs_with_faster_rcnn(tiny, caplog):
    # Two steps in, the detector is sure of nothing, so every box must do as a label.
    changes = ["cdg.theta=0", "self-training.threshold=0.1"]
    results = tiny.run("all,d-adapt+dcip,cdg+dcip,aldi+joint", changes)
    assert len(results) == len(built_in()) + 3
    assert_each_trained_its_own_weights(tiny, results)
    assert "has no" not in caplog.text  # no method passed over a part for lack of boxes


def test_every_method_runs_on_a_frozen_vit_and_shares_its_maps(tiny):
    save_file(timm.create_model("test_vit").state_dict(), file := tiny.root / "vit.safetensors")
    changes = ["detector.backbone=test_vit", f"detector.weights={file}", "detector.hidden=32"]
    changes += ["detector.sizing.pad=16", "detector.test_proposals=[48,16]"]
    changes += ["detector.anchor_sizes=[12,17]", "detector.channels=16", "detector.roi_samples=16"]
    results = tiny.run(
        "all", [*changes, "cdg.theta=0", "self-training.threshold=0.1"], detector="dinov2-s"
    )
    assert len(results) == len(built_in())
    assert_each_trained_its_own_weights(tiny, results)
    stored = {file: file.stat().st_mtime_ns for file in tiny.out.glob("maps/*")}
    assert len(stored) >= 6
    tiny.run("source-only", changes, detector="dinov2-s", seeds="1")
    assert stored.items() <= {f: f.stat().st_mtime_ns for f in tiny.out.glob("maps/*")}.items()


@needs_yolo
def test_every_method_without_rois_runs_with_yolo(tiny):
    changes = ["self-training.threshold=0", "dcip.lambda=1e6", "dcip.domain_epochs=2"]
    results = tiny.run("all", [*changes, "detector.sizing.pad=32"], detector="yolo11n")
    assert {name.split("+")[-1] for name in results["method"]} == set(built_in()) - set(NEED_ROIS)
    assert_each_trained_its_own_weights(tiny, results)


@pytest.mark.parametrize("method", NEED_ROIS)
def test_a_method_that_needs_rois_is_refused_with_yolo(tiny, method):
    with pytest.raises(InputError, match=f"{method} needs proposals and the features of any box"):
        tiny.plan(f"{method}+dcip", detector="yolo11n")


def test_a_misspelt_class_is_refused_before_its_base_trains(tiny):
    with pytest.raises(InputError, match="'persn' is not among 0, 1, 2, 3"):
        tiny.run("cdg", ["cdg.class_theta.persn=0.2"])
    assert not list(tiny.out.glob("stages/*"))


def test_the_cdg_papers_ablations_are_settings(tiny):
    changes = ["cdg.stages=1,2", "cdg.s=0", "cdg.mu=0,2", "cdg.theta=0", "cdg.class_theta.1=0.2"]
    results = tiny.run("cdg", changes)
    assert len(results) == 4
    assert_each_trained_its_own_weights(tiny, results)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("cdg.s=2", "s and overlap go from 0 to 1"),
        ("cdg.stages=0", "stages must be at least 1"),
        ("self-training.threshold=80", "threshold must be from 0 to below 1"),
        ("aldi.block=0", "block must be at least 1"),
        ("strong-weak.local_widths=[]", "a discriminator needs at least one hidden width"),
        ("d-adapt.category.confident=[10]", "confident needs at least one share, each from 0 to 1"),
        ("d-adapt.box.side=0", "side, context, width and ramp must be at least 1"),
    ],
)
def test_a_setting_out_of_range_is_refused_before_training(tiny, change, reason):
    method, *tables, _ = change.partition("=")[0].split(".")
    place = ".".join(tables) or "these settings"
    with pytest.raises(InputError, match=f"^The method {method}: {place}: {reason}"):
        tiny.run(method, [change])
    assert not list(tiny.out.rglob("*.safetensors"))


@pytest.mark.parametrize("name", built_in())
def test_settings_read_without_torch_are_the_methods_own(name):
    method = built_in()[name]
    real, read = load_method(method)[1], settings_class(method)
    assert hashed_table(read()) == hashed_table(real())
    assert [kind.__name__ for kind in read.__mro__] == [kind.__name__ for kind in real.__mro__]
