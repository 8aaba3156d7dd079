import json

import pytest

from missdet.bench.synthetic import glyphs
from missdet.splits import Dataset, split, write

CLASSES = tuple("234567")
SHORT = ("--set", "schedule.steps=2", "--set", "schedule.batch=4", "--detector", "plain")


def rendered(folder, count, seed, classes=CLASSES, size=(64, 32), height=(16, 24)):
    recipe = glyphs.Glyphs(
        images=count, seed=seed, size=size, count=(1, 2), height=height, aspect=(0.6, 0.8)
    )
    folder.mkdir(parents=True)
    paths = {f"{seed}-{n:03}": folder / f"{seed}-{n:03}.png" for n in range(count)}
    rows = []
    for number, (name, path) in enumerate(paths.items()):
        glyphs.paint(recipe, classes, number).save(path)
        rows += [(name, *glyph) for glyph in glyphs.layout(recipe, classes, number)]
    boxes = dict(
        zip(("image", "label", "x1", "y1", "x2", "y2"), zip(*rows, strict=True), strict=True)
    )
    return Dataset.build(
        {"id": list(paths), "path": list(map(str, paths.values()))}, boxes, classes
    )


class Own:
    """A user's source, a target that never had 3 and 6, and a test set, in three formats."""

    rendered, short = staticmethod(rendered), SHORT

    def __init__(self, root, missdet):
        self.root, self.missdet = root, missdet
        self.source = rendered(root / "files" / "source", 60, 1)
        self.whole_target = rendered(root / "files" / "target", 120, 2)
        self.target = split(self.source, self.whole_target, ["3", "6"]).t1
        write(self.source, root / "source", "coco")
        write(self.target, root / "target", "yolo")
        write(rendered(root / "files" / "test", 12, 3), root / "test", "voc")

    def adapt(self, *words, target="target", source="source", out="model"):
        """Gives the exit status or the message, and the output."""
        return self.missdet("adapt", "--source", source, "--target", target, "--out", out, *words)

    def outcome(self, *words, **options):
        code, text = self.adapt("--json", *words, **options)
        assert code == 0, code
        return json.loads(text)

    def plan(self, *words, **options):
        return self.outcome("--dry-run", *words, **options)


@pytest.fixture
def own(tmp_path, missdet, monkeypatch):
    """It trains in this process, and estimates no time."""
    from missdet.bench.adapt import running
    from missdet.bench.engines import local

    monkeypatch.setattr(
        local, "Separate", type("Separate", (), {"__new__": lambda _: local.Inline()})
    )
    monkeypatch.setattr(running, "expected_seconds", lambda plan: 1.0)
    return Own(tmp_path, missdet)
