import numpy as np
import polars as pl
import pytest

from missdet.bench.files.parquet import write_parquet
from missdet.bench.hashing import digest
from missdet.bench.leaderboard.track_reference import TrackReference
from missdet.bench.runs.cell_record import CellRecord
from missdet.bench.runs.output import Output
from missdet.bench.tracks.track import load_track
from missdet.evalkit import score

TRACK = """
extends = "demo"
classes = ["0", "1", "2", "3"]
source.render.images = 20
target.render.images = 20
dev.render.images = 40
test.render.images = 40
"""
GONE = {0: (), 25: ("3",), 30: ("3",), 50: ("2", "3"), 75: ("1", "2", "3")}


class Untrained:
    """An output folder whose detections are the true boxes, less those that were dropped."""

    def __init__(self, root):
        self.track, self.out = root / "digits.toml", root / "out"
        self.track.write_text(TRACK)
        self.truth = {
            on: TrackReference(load_track(str(self.track)), root, on).truth
            for on in ("test", "dev")
        }
        self.cells, self.clock = {}, 0

    def add(self, method, recall, ratios=(25, 50), seeds=(0, 1, 2), on="test", **changes):
        """`recall` is the chance of finding a box, or a function of the ratio and seed."""
        truth = self.truth[on]
        for ratio in ratios:
            for seed in seeds:
                stage = f"stage-{digest(method, ratio, seed, on, changes)}"
                luck = np.random.default_rng(int(stage[-8:], 16)).random(len(truth.boxes))
                found = truth.boxes.select("image", "label", "x1", "y1", "x2", "y2", score=0.9)
                found = found.filter(luck < (recall(ratio, seed) if callable(recall) else recall))
                write_parquet(found, self.out / (file := f"stages/{stage}/detections.parquet"))
                scores, self.clock = score(truth, found, "voc10"), self.clock + 1
                fields = {
                    **{"track": "digits", "detector": "plain", "method": method, "settings": ""},
                    **{"missing": ratio, "seed": seed, "on": on, "experiment": digest(on)[:8]},
                    **{"track_argument": str(self.track), "detector_argument": "plain"},
                    **{"methods_argument": method, "status": "ok", "cause": None, "data": {on: ""}},
                    **{"access": "labelled", "missing_classes": GONE[ratio], "own_files": {}},
                    **{"stages": (stage,), "stage_methods": (method,), "versions": ("first",)},
                    **{"planned": self.clock, "protocol": "voc10", "detections": file},
                    **{"truth": truth.fingerprint(), "scorer": "", "unscored_classes": ()},
                }
                cell = CellRecord(
                    **fields | changes, **scores.summary(GONE[ratio]), per_class=scores.per_class
                )
                cell = cell if cell.status == "ok" else cell.unscored()
                cell.write(Output(self.out).cells / f"{cell.experiment}-{digest(cell.key)}.json")
                self.cells[method, ratio, seed] = cell

    def detections(self, method, ratio, seed):
        return pl.read_parquet(self.out / self.cells[method, ratio, seed].detections)

    def mean(self, method, score="AP50", ratios=(25, 50), seeds=(0, 1, 2)):
        return np.mean([getattr(self.cells[method, r, s], score) for r in ratios for s in seeds])


@pytest.fixture
def runs(tmp_path):
    return Untrained(tmp_path)
