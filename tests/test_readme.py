"""The README's table against the leaderboard's."""

import re
from pathlib import Path

import polars as pl
import pytest

from missdet.bench.tracks.track import load_track

ROOT = Path(__file__).parents[1]
TRACKS = "plates", "photo-art", "voc-toon"


@pytest.mark.parametrize("track", TRACKS)
def test_the_headline_scores_are_the_leaderboards(track):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\S+)` \|[^|]+\|((?: [\d.]+ / [\d.]+ \|){3})$", readme, re.MULTILINE)
    assert len(rows) == 6
    board = pl.read_csv(ROOT / f"leaderboard/tables/{track}.csv").filter(
        pl.col("missing").is_in([20, 50]), detector=load_track(track).detector_name
    )
    for name, cells in rows:
        own = board.filter(method=re.sub(r"^\+", "unbiased-teacher+", name))
        assert len(own) == 2
        stated = [float(each) for each in cells.split("|")[TRACKS.index(track)].split("/")]
        assert stated == pytest.approx(own["AP50", "AP50_missing"].mean().row(0), abs=0.056)
