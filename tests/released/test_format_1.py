"""What users of the release at commit d11400e stored or wrote still opens and runs.

`make_format_1.py` made the archive with that commit's code. Never make it again with later code.
"""

import ast
import importlib
import json
import runpy
import sys
import tarfile
from pathlib import Path

import polars as pl
import pytest

from missdet.bench.cli import main
from missdet.bench.data.format_1 import as_in_format_1
from missdet.bench.leaderboard.track_reference import TrackReference
from missdet.bench.matrix import plan_matrix, run_matrix
from missdet.bench.plan import Request
from missdet.bench.tracks.track import load_track
from missdet.detectors.trained import load
from missdet.splits import read_manifest

ARCHIVE = Path(__file__).with_name("format-1.tar.xz")


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MISSDET_DATA", raising=False)
    stored = [*Path().glob("runs/cells/*.json"), *Path().glob("*/*/*/stage.json"), *entries()]
    assert {json.loads(file.read_bytes())["format"] for file in stored} == {1}


def entries(leaderboard="leaderboard"):
    return sorted(Path(leaderboard).glob("entries/*/*/entry.json"))


@pytest.fixture
def missdet(monkeypatch, capsys):
    def run(*words):
        monkeypatch.setattr(sys, "argv", ["missdet", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            main()
        assert stopped.value.code == 0
        return capsys.readouterr().out

    return run


def test_predict_gives_each_stages_stored_detections(missdet):
    stages = pl.read_csv("runs/results.csv")["stage"]
    assert len(stages) == 4
    for stage in (Path("runs/stages", name) for name in stages):
        missdet("predict", stage, "data/test/images", "--min-score", "0.05", "--no-pictures")
        then = pl.read_parquet(next(stage.glob("detections-*")))
        now = pl.read_csv("predictions/detections.csv", schema=then.schema)
        best = [
            table.sort("score").group_by("image").last().sort("image").drop("image", "label")
            for table in (then, now)
        ]
        assert len(best[0]) == 8
        assert best[1].to_numpy() == pytest.approx(best[0].to_numpy(), abs=0.01)
        found = load(stage)(sorted(Path("data/test/images").iterdir()))
        scores = [float(each.scores[0]) for each in found]
        assert scores == pytest.approx(best[0]["score"].to_list(), abs=0.02)
    assert "by cdg-" in missdet("predict", "runs", "data/test/images", "--method", "cdg")


def test_report_shows_every_row_and_figure(missdet):
    missdet("report", "runs", "--images", "1")
    shown, stored = (pl.read_csv(f"runs/{name}.csv") for name in ("report/tables", "results"))
    shown, stored = (table.sort("method", "AP50") for table in (shown, stored))
    assert shown["method"].equals(stored["method"])
    assert shown["AP50"].to_list() == pytest.approx(stored["AP50"].to_list(), abs=0.006)
    assert shown.filter(method="source-only+dcip").select("base", "paired").row(0) == (
        "source-only",
        True,
    )
    kinds = {file.stem.rpartition("-test-")[2] for file in Path("runs/report").rglob("*.png")}
    assert kinds == {"counts", "detections-1", "cdg"}


def test_submit_states_what_the_release_stated(missdet):
    missdet("submit", "runs", "--authors", "The testers", "--leaderboard", "new")
    assert len(entries("new")) == 4
    for files in zip(entries(), entries("new"), strict=True):
        then, now = (json.loads(file.read_bytes()) for file in files)
        for key in "name", "base", "pretraining", "settings", "command", "commits", "splits":
            assert now[key] == then[key]
        # By these, a run that is submitted today pairs with a base that was submitted then.
        assert now["runs"][0]["stages"] == then["runs"][0]["stages"]
    words = ["--leaderboard", "new", "--track", "small.toml"]
    assert "Verified 4 of 4" in missdet("leaderboard", "verify", *words)


def test_entries_verify_and_build(missdet):
    assert "Verified 4 of 4" in missdet("leaderboard", "verify", "--track", "small.toml")
    missdet("leaderboard", "build")
    assert len(pl.read_csv("leaderboard/tables/small.csv")) == 4


def test_the_folder_takes_new_rows_and_keeps_its_own(missdet):
    before = pl.read_csv("runs/results.csv", infer_schema=False)
    words = ["--methods", "source-only", "--matrix", "miss20", "--set", "schedule.steps=2"]
    missdet("bench", *words)
    after = pl.read_csv("runs/results.csv", infer_schema=False).filter(track="small")
    assert after.select(before.columns).equals(before)
    assert missdet("clean", "runs") == "Nothing is unused.\n"


def test_reduced_and_redrawn_images_keep_the_digests_that_stages_recorded():
    """`submit` and `report` check a run's data by these. The release gave the values."""
    Path("copies.toml").write_text(
        'extends = "demo"\n'
        'source = { files = ["data/miss25/S2"], longer_side = 48 }\n'
        'target = { files = ["data/miss25/T1"], longer_side = 48, cartoon = true }\n'
        'test = { files = ["data/test"] }\n'
    )
    data = as_in_format_1(TrackReference(load_track("copies.toml"), None).data)
    digests = {"missing": None, "source": "3a9bbe3b448cf645", "target": "62e32deda00ae7df"}
    assert data.grant("oracle", ()).digests == digests


def test_the_manifest_loads():
    manifest = read_manifest("splits")
    split = manifest.load(source=["data/miss25/S2"], target=["data/dev"])["miss25"]
    assert split.missing == ("3",)
    assert len(split.t1) + len(split.t2) == 8


def test_every_documented_import_is_where_it_was():
    imports = {
        (node.module, alias.name)
        for file in Path("snippets").iterdir()
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("missdet")
        for alias in node.names
    }
    assert len(imports) > 30
    # The docs named these in their prose.
    imports |= {
        ("missdet.bench.engines.cluster", "Cluster"),
        ("missdet.detectors.batches", "concat"),
    }
    imports |= {("missdet.detectors.settings", "FasterRcnnSettings")}
    imports |= {("missdet.splits.images", name) for name in ("load_image", "image_size")}
    fronts = {"missdet.splits", "missdet.evalkit", "missdet.bench.leaderboard"}
    names = "draft_runs", "draft_elsewhere", "write_drafts", "verify", "build"
    for module, name in imports | {("missdet.bench.leaderboard", name) for name in names}:
        found = getattr(importlib.import_module(module), name)
        assert module in fronts or getattr(found, "__module__", module) == module


@pytest.mark.parametrize("page", ["adapters-README", "detectors-README", "docs-bench"])
def test_the_documented_programs_run(page):
    runpy.run_path(f"snippets/{page}-0.py")


def test_the_example_method_trains():
    request = Request(methods="fda.py", matrix="miss20", changes=["schedule.steps=2"])
    assert run_matrix(request)["status"].to_list() == ["ok"]


def test_every_track_file_plans():
    files = sorted(Path("tracks").glob("*.toml"))
    assert len(files) == 8
    for file in files:
        assert plan_matrix(Request(track=str(file), methods="all")).cells
    request = Request(track="tracks/demo.toml", matrix="miss20", changes=["schedule.steps=2"])
    assert set(run_matrix(request)["status"]) == {"ok"}
