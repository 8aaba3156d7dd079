"""The docs' tables of keys and shapes say what the code does."""

import json
import re
import tomllib
from dataclasses import MISSING, fields
from pathlib import Path

import torch

from missdet.bench.config import as_table, fill
from missdet.bench.synthetic.glyphs import Glyphs
from missdet.detectors.batches import Images
from missdet.detectors.faster_rcnn.model import FasterRcnn
from missdet.detectors.settings import DETECTORS

DOCS = Path(__file__).parents[2] / "docs"


def section(page, heading):
    """Its text, and its first block of code."""
    text = (DOCS / page).read_text(encoding="utf-8").partition(f"# {heading}\n")[2]
    text = text.partition("\n#")[0]
    return text, re.search(r"(?s)```\w+\n(.+?)```", text)[1]


def test_the_render_recipe_lists_every_key_with_its_default():
    text, example = section("tracks.md", "The `render` recipe")
    recipe = as_table(fill(Glyphs, tomllib.loads(example)["source"]["render"], "the example"))
    rows = re.findall(r"(?m)^\| `(\w+)` \| (?:`(.+?)` )?\|", text)
    listed = {key: json.loads(default) if default else None for key, default in rows}
    assert listed == {
        field.name: None if field.default is MISSING else recipe[field.name]
        for field in fields(Glyphs)
    }


def test_proposals_and_predict_have_the_documented_shapes():
    _, example = section("new-method.md", "The detector's outputs")
    detector = FasterRcnn(DETECTORS["plain"], 3)
    features = detector.features(Images(torch.rand(2, 3, 32, 64), torch.tensor([[64.0, 32]] * 2)))
    exec(example, made := {"detector": detector, "features": features})
    count = made["proposals"].valid.shape[1]
    assert 0 < count <= detector.settings.test_proposals[1]
    assert made["proposals"].xyxy.shape == made["boxes"].shape == (2, count, 4)
    assert made["logits"].shape == (2, count, 4)
    assert made["deltas"].shape == (2, count, 1 if detector.agnostic else 3, 4)
    assert made["scores"].shape == (2, count)
