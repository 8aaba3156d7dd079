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
        (["--out", "model.onnx"], "pip install '.[onnx]'"),
    ],
)
def test_a_mistake_is_named(tiny, missdet, monkeypatch, words, message):
    tiny.run()
    monkeypatch.setattr(exporting, "find_spec", lambda name: None)
    assert message in missdet("export", "out", *words)[0]
