import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file
from torchvision.ops import box_convert

from missdet.detectors.batches import EMPTY, Boxes, Images
from missdet.detectors.build import build
from missdet.detectors.settings import YoloSettings

pytestmark = pytest.mark.skipif(not find_spec("ultralytics"), reason="needs the extra `yolo`")

XYXY = torch.tensor([[[4.0, 4, 38, 46], [50, 6, 84, 58]], [[10, 2, 64, 42], [0, 0, 0, 0]]])
TRUTH = Boxes(XYXY, torch.tensor([[0, 2], [1, EMPTY]]), torch.ones(2, 2))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """An ultralytics model, ours with its weights, and a batch."""
    from missdet.detectors.yolo.offline import DetectionModel

    torch.manual_seed(0)
    theirs = DetectionModel("yolo11n.yaml", nc=3, verbose=False)
    theirs.args = SimpleNamespace(box=7.5, cls=0.5, dfl=1.5)
    save_file(theirs.state_dict(), file := tmp_path_factory.mktemp("yolo") / "state.safetensors")
    images = Images(torch.rand(2, 3, 64, 96), torch.tensor([[96.0, 64.0]] * 2))
    return theirs, build(YoloSettings(weights=str(file)), 3), images, file


def test_the_loss_is_ultralytics_own(pair):
    theirs, ours, images, _ = pair
    real = TRUTH.labels != EMPTY
    batch = {
        "img": images.pixels,
        "batch_idx": real.nonzero()[:, 0],
        "cls": TRUTH.labels[real],
        "bboxes": box_convert(XYXY[real], "xyxy", "cxcywh") / torch.tensor([96, 64, 96, 64]),
    }
    box, category, spread = theirs.train().loss(batch)[0]
    losses = ours.train().losses(ours.features(images), TRUTH)
    assert list(losses) == ["category", "box"]
    torch.testing.assert_close(losses.category.sum(), category, rtol=1e-3, atol=0)
    torch.testing.assert_close(losses.box.sum(), box + spread, rtol=1e-3, atol=0)
    halved = ours.losses(ours.features(images), TRUTH._replace(weights=TRUTH.weights / 2))
    torch.testing.assert_close(halved.box, losses.box / 2)


def test_the_best_detection_is_ultralytics_own(pair):
    theirs, ours, images, _ = pair
    ours.train(), theirs.train()  # an untrained model tells cells apart only by batch statistics
    theirs.model[-1].training = False
    outputs = theirs(images.pixels)[0][0].T
    best = outputs[outputs[:, 4:].amax(1).argmax()]
    found = ours.detect(ours.features(images), above=0)
    expected = (
        box_convert(best[:4], "cxcywh", "xyxy").clamp(min=0).minimum(torch.tensor([96, 64] * 2))
    )
    torch.testing.assert_close(found.xyxy[0, 0], expected, atol=0.1, rtol=0)
    assert found.labels[0, 0] == best[4:].argmax()


@pytest.mark.parametrize("wide", [False, True])
def test_the_predictor_alone_gets_the_same_losses(pair, wide):
    _, ours, images, _ = pair
    ours.eval().zero_grad()
    losses = ours.predictor_losses(ours.predictor_inputs(images, TRUTH, wide), wide)
    torch.testing.assert_close(losses, ours.losses(ours.features(images), TRUTH).total())
    losses.sum().backward()
    reached = {id(p) for p in ours.parameters() if p.grad is not None}
    assert reached == {id(p) for p in ours.predictor(wide).parameters()}


def test_weights_fit_other_classes_but_not_another_model(pair):
    _, ours, _, file = pair
    other = build(YoloSettings(weights=str(file)), 7)
    assert torch.equal(other.backbone[0].conv.weight, ours.backbone[0].conv.weight)
    with pytest.raises(ValueError, match="not a state of this model"):
        build(YoloSettings(model="yolo11s", weights=str(file)), 3)


def test_it_makes_no_connection_and_patches_nothing():
    script = """
import sys, torch, PIL.Image
before, events = (PIL.Image.open, torch.save, torch.get_num_threads()), []
def refuse(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        events.append(event)
        raise OSError
sys.addaudithook(refuse)
from missdet.detectors.build import build
from missdet.detectors.settings import YoloSettings
build(YoloSettings(), 2)
print(events, before == (PIL.Image.open, torch.save, torch.get_num_threads()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[] True\n"
