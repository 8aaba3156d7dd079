import json
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from safetensors.torch import save_file

from missdet.detectors.batches import Features, Images
from missdet.detectors.build import build
from missdet.detectors.export import checking, formats
from missdet.detectors.ops import roi_align as pooling
from missdet.detectors.ops.resizing import scaled_size
from missdet.detectors.settings import DETECTORS, Sizing
from missdet.detectors.trained import Found, TrainedDetector, load

CLASSES = ("cat", "=dog", "žába")
SMALL = Sizing(short=(96,), test_short=96, long=160)
needs_onnx = pytest.mark.skipif(not find_spec("onnxscript"), reason="the extra onnx is absent")


def untrained(name):
    """With scores far enough apart that the last bits decide no order."""
    settings = replace(DETECTORS[name], sizing=SMALL)
    if hasattr(settings, "test_proposals"):
        settings = replace(settings, test_proposals=(200, 30))
    torch.manual_seed(0)
    detector = build(settings, len(CLASSES), load=False)
    trained = TrainedDetector(detector, SMALL, CLASSES)
    if name.startswith("yolo"):
        for norm in detector.modules():  # or the maps fade away, or grow until scores tie at 1
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.momentum = 1.0
                norm.weight.fill_(0.3)
        pixels = torch.stack([picture(160 + n, 96)[:, :160] for n in range(8)]).permute(0, 3, 1, 2)
        batch = Images(pixels / 255, torch.tensor([[160.0, 96]] * 8))
        detector.train().detect(detector.features(batch))
        layers, bias = detector.eval().predict[3:], -3.2
    else:
        layers, bias = (detector.rpn.output, detector.predict.classifier), 0

    def spread(layer, inputs, output):
        layer.weight.div_(2 * output.std())

    for layer in layers:
        layer.bias.fill_(bias)
    hooks = [layer.register_forward_hook(spread) for layer in layers]
    trained(picture(160, 96))
    for hook in hooks:
        hook.remove()
    return trained


def picture(width, height):
    return checking._shapes(width, height)


@pytest.mark.parametrize(
    ("name", "to"),
    [
        ("plain", "pt2"),
        *(
            pytest.param(name, "onnx", marks=needs_onnx)
            for name in DETECTORS
            if name not in ("dinov2-b", "yolo11s", "yolo11m", "yolo11l", "yolo11x")  # only wider
        ),
    ],
)
def test_a_file_finds_what_its_model_finds_at_any_size(name, to, tmp_path):
    if name == "yolo11n" and not find_spec("ultralytics"):
        pytest.skip("the extra yolo is absent")
    trained, file = untrained(name), tmp_path / "model"
    formats.write(trained, to, file)
    run, classes = formats.read(to, file)
    assert classes == list(CLASSES)
    sizes = (1201, 707), (31, 250), (300, 9), (20, 20), (1, 1)
    found = checking.agreement(trained, run, [picture(*size) for size in sizes])
    assert found.detections > 50
    assert found.holds
    boxes, scores, labels = run(picture(1201, 707))
    assert (boxes.dtype, scores.dtype, labels.dtype) == (torch.float32, torch.float32, torch.int64)
    assert 600 < boxes[:, 2].max() <= 1201
    assert scores.min() > 0.05
    assert scores.tolist() == sorted(scores.tolist(), reverse=True)


@pytest.mark.parametrize("to", ["pt2", pytest.param("onnx", marks=needs_onnx)])
def test_no_object_gives_empty_outputs_and_the_check_still_has_something_to_compare(to, tmp_path):
    trained = untrained("plain")
    trained.detector.predict.classifier.bias[-1] = 4
    formats.write(trained, to, tmp_path / "model")
    run, _ = formats.read(to, tmp_path / "model")
    nothing = run(torch.zeros(50, 70, 3, dtype=torch.uint8))
    assert [list(output.shape) for output in nothing] == [[0, 4], [0], [0]]
    assert checking.agreement(trained, run, []).holds
    assert not checking.agreement(trained, lambda image: nothing, []).holds


@pytest.mark.parametrize(
    "spoil",
    [
        lambda found: found._replace(boxes=found.boxes * 1.2),
        lambda found: found._replace(labels=(found.labels + 1) % 3),
        lambda found: Found(*(output[:1] for output in found)),
    ],
)
def test_the_check_notices_a_wrong_file(spoil):
    trained = untrained("plain")
    assert not checking.agreement(trained, lambda image: spoil(trained(image)), []).holds


def test_an_export_pools_each_box_from_its_own_level(monkeypatch):
    torch.manual_seed(0)
    strides, maps = (4, 8, 16, 32), [torch.randn(1, 3, 160 >> n, 176 >> n) for n in range(5)]
    corners, sides = torch.rand(1, 40, 2) * 300 - 20, torch.linspace(2, 600, 40)[None, :, None]
    boxes = torch.cat([corners, corners + sides], -1)
    assert pooling._levels(boxes, strides).unique().tolist() == [0, 1, 2, 3]
    expected = pooling.roi_align(Features([], maps, boxes[:, 0, :2]), boxes, strides, 7)
    monkeypatch.setattr(pooling, "_GATHERED_VALUES", 5000)  # several parts, and a short last one
    torch.testing.assert_close(pooling._exported_roi_align(maps, boxes, strides, 7), expected)


@pytest.fixture
def folder(tmp_path):
    detector = untrained("plain").detector
    state = {name: tensor.contiguous() for name, tensor in detector.state_dict().items()}
    save_file(state, tmp_path / "weights.safetensors")
    record = {
        "format": 2,
        "family": "faster-rcnn",
        "classes": CLASSES,
        "detector": detector.settings,
    }
    (tmp_path / "stage.json").write_text(json.dumps(record, default=vars))
    return tmp_path


def test_every_form_of_an_image_gives_the_same_boxes(folder):
    detector, pixels = load(folder), picture(201, 90)
    expected, image = detector(pixels), Image.fromarray(pixels.numpy())
    assert detector.classes == CLASSES
    assert len(expected.boxes) > 5
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(folder / "turned.png", exif=exif)
    bgr = np.ascontiguousarray(np.asarray(image)[..., ::-1])
    forms = [
        image,
        image.convert("RGBA"),
        np.asarray(image),
        bgr[..., ::-1],
        np.asarray(image) / 255,
        pixels.permute(2, 0, 1),
        pixels.permute(2, 0, 1) / 255,
        folder / "turned.png",
        Image.open(folder / "turned.png"),
    ]
    for found in *map(detector, forms), *detector(forms), *detector(torch.stack([pixels] * 2)):
        torch.testing.assert_close(found, expected)
    grey = image.convert("L")
    torch.testing.assert_close(detector(np.asarray(grey)), detector(grey))
    assert detector(image, score_thresh=0.3).scores.tolist() == pytest.approx(
        [score for score in expected.scores.tolist() if score > 0.3]
    )


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (torch.randn(3, 20, 20), "not normalised"),
        (np.full((20, 20, 3), 200.0), "floats from 0 to 1"),
        (np.zeros((20, 20, 3), np.uint16), "uint8"),
        (np.zeros((20, 20, 4), np.uint8), r"not \[20, 20, 4\]"),
        (np.zeros((0, 20, 3), np.uint8), "an image is"),
        (Image.new("I;16", (20, 20)), "convert it to 8 bits"),
    ],
)
def test_an_image_that_could_be_misread_is_refused(folder, image, message):
    with pytest.raises(ValueError, match=message):
        load(folder)(image)


def test_a_wrong_folder_is_named(folder):
    with pytest.raises(FileNotFoundError, match=r"needs stage\.json"):
        load(folder / "absent")
    record = json.loads((folder / "stage.json").read_text())
    for change, message in [
        ({"checksums": ["0" * 32]}, "is damaged"),
        ({"format": 99}, "Upgrade missdet"),
        ({"family": "fcos"}, "needs the code of the detector fcos"),
    ]:
        (folder / "stage.json").write_text(json.dumps(record | change))
        with pytest.raises(ValueError, match=message):
            load(folder)


def test_the_scaled_size_is_the_rounded_product():
    for width, height in np.random.default_rng(0).integers(1, 3000, (500, 2)).tolist():
        scale = min(600 / min(width, height), 1000 / max(width, height))
        exact = max(1, width * scale), max(1, height * scale)
        assert scaled_size(width, height, 600, 1000) == pytest.approx(exact, abs=0.5001)
        assert scaled_size(float(width), float(height), 600, 1000) == scaled_size(
            width, height, 600, 1000
        )
