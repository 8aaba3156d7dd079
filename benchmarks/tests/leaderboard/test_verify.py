import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from missdet.bench.leaderboard import entry_folders, verify
from missdet.bench.leaderboard.entry import MOST_BYTES
from missdet.splits import read

COMMITTED = Path(__file__).parents[3] / "leaderboard"


class Submitted:
    """An entry that finds two boxes in three, and ways to spoil it."""

    def __init__(self, tiny, missdet):
        self.tiny, self.missdet = tiny, missdet
        boxes = read(tiny.root / "test").boxes.drop("difficult", "crowd")
        (tiny.root / "found").mkdir()
        found = boxes.filter(pl.int_range(pl.len()) % 3 > 0).with_columns(score=0.5)
        found.write_csv(tiny.root / "found/miss25-seed0.csv")
        missdet("data", "export", "tiny.toml", "--matrix", "miss25", "--out", "export")
        words = "submit found --elsewhere export --track tiny.toml --name x --access labelled"
        assert (
            missdet(*words.split(), "--detector=plain", "--pretraining=no", "--authors=a")[0] == 0
        )
        self.folder = tiny.root / "leaderboard/entries/tiny/x"
        self.metadata = self.folder / "entry.json"
        self.detections = self.folder / "miss25-seed0.parquet"

    def set(self, path, value):
        table = inner = json.loads(self.metadata.read_text())
        *steps, last = (int(word) if word.isdigit() else word for word in path.split("."))
        for step in steps:
            inner = inner[step]
        inner[last] = value
        self.metadata.write_text(json.dumps(table))

    def change(self, how):
        how(pl.read_parquet(self.detections.read_bytes())).write_parquet(self.detections)

    def relabel(self, part):
        self.tiny.annotate(self.tiny.root / part / f"{part}00.png", [("0", 1, 1, 9, 9)])

    def make_its_test_set_the_dev_set(self):
        shutil.copytree(self.tiny.root / "test", self.tiny.root / "dev")
        self.tiny.track.write_text(self.tiny.track.read_text() + '[dev]\nfiles = ["dev"]\n')
        self.relabel("test")

    def link_detections(self):
        self.detections.symlink_to(self.detections.rename(self.tiny.root / "moved"))

    def verify(self):
        return self.missdet("leaderboard", "verify", "--track", "tiny.toml")


SPOILED = {
    "score": (
        lambda e: e.set("runs.0.scores.AP50", 99),
        "changed: miss25, seed 0 states AP50 = 99",
    ),
    "class": (lambda e: e.set("runs.0.per_class.1", 1.5), "AP50 of 1 = 1.5"),
    "boxes": (lambda e: e.set("boxes_to_find.0", 9999), "boxes_to_find were changed"),
    "draws": (lambda e: e.set("runs.0.draws.AP50", "A" * 534 + "=="), "draws of miss25"),
    "detections": (lambda e: e.change(lambda table: table.head(1)), "A score was changed"),
    "no detections": (
        lambda e: (e.set("runs.0.detections", None), e.detections.unlink()),
        "both scores and detections",
    ),
    "missing classes": (lambda e: e.set("splits.0.missing_classes", ["0"]), "another split"),
    "target": (lambda e: e.relabel("target"), "another split at miss25"),
    "source": (lambda e: e.relabel("source"), "another split at miss25"),
    "test": (lambda e: e.relabel("test"), "another test set"),
    "protocol": (lambda e: e.set("protocol", "voc07"), "the track uses voc10"),
    "dev": (lambda e: e.set("on", "dev"), "dev scores"),
    "dev called test": (Submitted.make_its_test_set_the_dev_set, "dev scores"),
    "image": (
        lambda e: e.change(lambda table: table.with_columns(image=pl.lit("other"))),
        "unknown image 'other'",
    ),
    "label": (
        lambda e: e.change(lambda table: table.with_columns(label=pl.lit("yak"))),
        "unknown class 'yak'",
    ),
    "size": (lambda e: e.detections.write_bytes(bytes(MOST_BYTES + 1)), "limit of 5,000,000"),
    "rows": (
        lambda e: e.change(lambda table: table[np.zeros(2_000_001, int)]),
        "past the limit of 2,000,000",
    ),
    "damage": (lambda e: e.detections.write_bytes(b"PAR1"), "is damaged"),
    "path": (lambda e: e.set("runs.0.detections", "../../x.parquet"), "runs.0.detections"),
    "link": (Submitted.link_detections, "not a plain file"),
    "code": (lambda e: (e.folder / "method.py").write_text("1 / 0"), "Remove 'method.py'"),
    "format": (lambda e: e.set("format", 4), "format 4, not 3"),
    "json": (lambda e: e.metadata.write_text("{"), "is not JSON"),
    "track": (lambda e: e.set("track", "demo"), "is for the track demo"),
    "data": (lambda e: shutil.rmtree(e.tiny.root / "test"), "test', which is not there"),
}


def test_a_sound_entry_passes_but_needs_its_track(tiny, missdet):
    code, text = Submitted(tiny, missdet).verify()
    assert (code, text.splitlines()[-1]) == (0, "Verified 1 of 1 entries.")
    code, text = missdet("leaderboard", "verify")
    assert code == "Refused 1 of 1 entries."
    assert "Name its file with --track" in text
    assert "is no leaderboard" in missdet("leaderboard", "verify", "--leaderboard", "typo")[0]


@pytest.mark.parametrize("kind", SPOILED)
def test_a_spoiled_entry_is_refused_with_the_reason(tiny, missdet, kind):
    entry, (spoil, reason) = Submitted(tiny, missdet), SPOILED[kind]
    spoil(entry)
    code, text = entry.verify()
    assert code == "Refused 1 of 1 entries."
    assert reason in text


@pytest.mark.realdata
def test_the_committed_entries_verify(data_root):
    if not (folders := entry_folders(COMMITTED)):
        pytest.skip("the leaderboard has no entries")
    assert [verdict for verdict in verify(folders, data_root) if verdict.refusal] == []
