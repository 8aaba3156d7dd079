import math
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from missdet.bench import exporting
from missdet.detectors.export import formats


def test_a_file_is_kept_only_if_it_agrees_with_the_model(tiny, missdet, monkeypatch):
    tiny.run("source-only,+joint")
    words = "export", "out", "--method", "+joint", "--check", "test", "--out", "files/model.pt2"
    code, text = missdet(*words)
    assert code == 0
    assert "On 10 images" in text
    kept = (tiny.root / "files/model.pt2").read_bytes()
    module = torch.export.load("files/model.pt2").module()
    assert module(torch.zeros(40, 90, 3, dtype=torch.uint8))[0].shape[1] == 4
    assert "--replace" in missdet(*words)[0]

    def shifted(image):
        boxes, scores, labels = module(image)
        return formats.Found(boxes + 5, scores, labels)

    monkeypatch.setattr(formats, "write", lambda trained, to, file: file.write_text("wrong"))
    monkeypatch.setattr(formats, "read", lambda to, file: (shifted, list("0123")))
    assert "was not kept" in missdet(*words, "--replace")[0]
    assert [file.read_bytes() for file in tiny.root.glob("files/*")] == [kept]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--out", "model"], "Give --to"),
        (["--out", "model.pt2", "--to", "onnx"], "Give --to"),
        (["--out", "test", "--to", "pt2"], "is a folder"),
        (["--out", "tiny.toml/model.pt2"], "cannot write"),
        (["--out", "model.onnx", "--int8"], "together with --calibrate"),
        (["--out", "model.onnx", "--calibrate", "test"], "together with --calibrate"),
        (["--out", "model.pt2", "--int8", "--calibrate", "test"], "is for ONNX"),
        (["--out", "model.onnx"], "pip install '.[onnx]'"),
    ],
)
def test_a_mistake_is_named(tiny, missdet, monkeypatch, words, message):
    tiny.run()
    monkeypatch.setattr(exporting, "find_spec", lambda name: None)
    assert message in missdet("export", "out", *words)[0]


@pytest.mark.skipif(not find_spec("onnxscript"), reason="the extra onnx is absent")
def test_an_int8_file_is_kept_only_if_it_finds_the_same_objects(tiny, missdet, monkeypatch):
    import onnx

    from missdet.detectors.export import int8

    tiny.run("source-only", ["source-only.schedule.steps=300"])
    quantise, unquantised = int8.quantise, []

    def noting(file, images):
        unquantised.append(file.read_bytes())
        quantise(file, images)

    monkeypatch.setattr(int8, "quantise", noting)
    words = "export", "out", "--int8", "--calibrate", "source", "--out", "model.onnx", "--replace"
    code, text = missdet(*words)
    assert code == 0, text
    assert "detections are in both" in text
    kept = (tiny.root / "model.onnx").read_bytes()
    graph = onnx.load_from_string(kept).graph
    sizes = {onnx.TensorProto.INT8: 0, onnx.TensorProto.FLOAT: 0}
    for tensor in graph.initializer:
        sizes[tensor.data_type] = sizes.get(tensor.data_type, 0) + math.prod(tensor.dims)
    assert sizes[onnx.TensorProto.INT8] > sizes[onnx.TensorProto.FLOAT] > 0

    def mislabelling(file, images):
        """As if rounding had cost the classes: the last layer's rows change places."""
        model = onnx.load(file)
        for tensor in model.graph.initializer:
            if 5 in tensor.dims and tensor.data_type == onnx.TensorProto.FLOAT:
                rolled = np.roll(onnx.numpy_helper.to_array(tensor), 1, list(tensor.dims).index(5))
                tensor.CopyFrom(onnx.numpy_helper.from_array(rolled, tensor.name))
        file.write_bytes(model.SerializeToString())

    monkeypatch.setattr(formats, "write", lambda _, to, file: file.write_bytes(unquantised[0]))
    monkeypatch.setattr(int8, "quantise", mislabelling)
    assert "leave out --int8" in str(missdet(*words))
    assert (tiny.root / "model.onnx").read_bytes() == kept
