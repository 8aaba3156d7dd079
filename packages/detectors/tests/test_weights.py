"""Loading weights: a backbone's pretrained ones, and a trained detector's."""

import copy
import pickle
import re
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec

import pytest
import timm
import torch
from safetensors.torch import save_file

from missdet.detectors.batches import Images
from missdet.detectors.build import build
from missdet.detectors.families import FAMILIES
from missdet.detectors.interface import PredictorDetector, TwoStageDetector
from missdet.detectors.pretrained import timm_model
from missdet.detectors.settings import DETECTORS

IMAGES = Images(torch.rand(1, 3, 64, 64), torch.tensor([[64.0, 64.0]]))
SMALL = replace(DETECTORS["resnet18-s8"], backbone="test_resnet")


def trained_state(backbone):
    """With batch norms that are not the identity."""
    torch.manual_seed(0)
    state = timm.create_model(backbone).state_dict()
    for tensor in state.values():
        if tensor.ndim == 1:
            tensor.uniform_(0.4, 0.9)
    return state


def outputs(detector):
    features = detector.eval().features(IMAGES)
    return detector.box_features(features, torch.tensor([[[8.0, 8, 40, 56]]]))


@pytest.mark.parametrize(
    "settings",
    [
        DETECTORS["resnet18-s8"],
        replace(DETECTORS["resnet101-c4"], backbone="resnet26"),
        replace(SMALL, backbone="test_efficientnet"),
    ],
    ids=lambda settings: settings.backbone,
)
def test_weights_load_whatever_the_detector_started_from(settings, tmp_path):
    save_file(trained_state(settings.backbone), file := tmp_path / "backbone.safetensors")
    pretrained = replace(settings, weights=str(file))
    trained = build(pretrained, 2)
    scratch = build(replace(settings, weights="none"), 2)
    scratch.load_state_dict(dict(trained.state_dict()))
    torch.testing.assert_close(outputs(scratch), outputs(trained), atol=1e-3, rtol=1e-3)
    assert all(parameter.requires_grad for parameter in scratch.parameters())

    back = copy.deepcopy(build(pretrained, 2, load=False))
    back.load_state_dict(dict(scratch.state_dict()))
    assert torch.equal(outputs(back), outputs(trained))


def test_a_vgg_has_one_state_and_reads_that_of_format_1():
    settings = replace(SMALL, backbone="vgg11", stride=4, weights="hub")
    fused, scratch = build(settings, 2, load=False), build(replace(settings, weights="none"), 2)
    state = scratch.state_dict()
    assert state.keys() == fused.state_dict().keys()
    wrapped = {re.sub(r"(features_\d+)", r"\1.conv", key): x for key, x in state.items()}
    assert wrapped.keys() != state.keys()
    fused.load_state_dict(wrapped)
    torch.testing.assert_close(outputs(fused), outputs(scratch))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the pickle was read",)


@pytest.mark.parametrize("name", ["weights.pth", "weights.safetensors"])
@pytest.mark.parametrize("save", [torch.save, lambda x, file: file.write_bytes(pickle.dumps(x))])
def test_a_pickle_is_refused_unread_by_every_way_in(tmp_path, name, save):
    save(Trap(), file := tmp_path / name)
    settings = replace(SMALL, weights=str(file))
    for load in (
        lambda: timm_model("test_resnet", file),
        lambda: build(settings, 2),
        lambda: build(settings, 2, load=False).starting_backbone(8),
    ):
        with pytest.raises(ValueError, match="a pickle, which can run code"):
            load()


@pytest.mark.parametrize(
    "change",
    [
        lambda state: {f"backbone.{key}": x for key, x in state.items()},
        lambda state: {key: x for key, x in state.items() if not key.startswith("layer2")},
        lambda state: {key: x for key, x in state.items() if "running" not in key},
    ],
    ids=["prefixed", "a stage absent", "no statistics"],
)
def test_a_file_that_leaves_a_layer_random_is_refused(tmp_path, change):
    save_file(change(trained_state("test_resnet")), file := tmp_path / "weights.safetensors")
    with pytest.raises(ValueError, match="is not a state of test_resnet: it has nothing for"):
        build(replace(SMALL, weights=str(file)), 2)


def test_a_file_need_not_hold_the_layers_that_are_not_used(tmp_path):
    state = trained_state("test_resnet")
    used = {key: x.half() for key, x in state.items() if not key.startswith(("layer4", "fc"))}
    save_file(used, file := tmp_path / "weights.safetensors")
    loaded = build(replace(SMALL, weights=str(file)), 2).backbone.body.state_dict()
    assert torch.equal(loaded["layer3.0.conv1.weight"], used["layer3.0.conv1.weight"].float())


def test_plain_does_not_pass_over_a_file():
    with pytest.raises(ValueError, match="takes no weights"):
        build(replace(DETECTORS["plain"], weights="some.safetensors"), 2)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_table_of_families_is_true_and_needs_no_torch(name):
    if name == "yolo" and not find_spec("ultralytics"):
        pytest.skip("needs the extra `yolo`")
    family = FAMILIES[name]
    kind = getattr(import_module(family.module), family.class_name)
    assert issubclass(kind, TwoStageDetector) == ("two_stage" in family.interfaces)
    assert issubclass(kind, PredictorDetector) == ("predictor" in family.interfaces)
    code = "import sys, missdet.detectors.families; sys.exit('torch' in sys.modules)"
    subprocess.check_call([sys.executable, "-c", code])
