"""Failures, damaged files, bad disks, and changes under a running plan."""

import ast
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import polars as pl
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import missdet.adapters
from missdet.adapters import imagesets
from missdet.bench.worker import execute
from missdet.bench.worker.stopping import Stopped
from missdet.splits import InputError

ROWS = "source-only,unbiased-teacher,+joint,upper-bound"


@pytest.fixture
def before_training(monkeypatch):
    """Has a function called with each stage that is about to train."""
    train = execute.train

    def install(function):
        def watched(stage, *rest):
            function(stage)
            return train(stage, *rest)

        monkeypatch.setattr(execute, "train", watched)

    return install


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda: torch.empty(2**60, dtype=torch.uint8), "out of memory"),
        (lambda: {}["key"], "KeyError: 'key'"),
        (lambda: sys.exit(3), "SystemExit: 3"),
    ],
)
def test_a_failure_is_marked_and_tried_again(tiny, before_training, fault, cause):
    before_training(lambda stage: stage.method.name == "unbiased-teacher" and fault())
    results = tiny.run(ROWS)
    assert results["status"].to_list() == ["ok", "failed", "failed", "ok"]
    assert cause in results["cause"][2]
    assert "Traceback" in (tiny.out / results["cause"][2].rpartition("See ")[2]).read_text()
    before_training(lambda stage: None)
    assert set(tiny.run(ROWS)["status"]) == {"ok"}
    assert not list(tiny.out.glob("stages/*/failure.json"))


def test_a_diverged_stage_is_not_tried_again(tiny, before_training):
    first, trained = tiny.run(ROWS, ["unbiased-teacher.target_weight=inf"]), []
    before_training(trained.append)
    assert tiny.run(ROWS, ["unbiased-teacher.target_weight=inf"]).equals(first)
    assert not trained


def test_an_unreadable_image_fails_only_the_stages_that_open_it(tiny):
    for image in tiny.root.glob("target/*.png"):
        image.write_bytes(image.read_bytes()[:-200])
    results = tiny.run(ROWS)
    assert results["status"].to_list() == ["ok", "failed", "failed", "failed"]
    assert ".png cannot be read as an image" in results["cause"][1]


@pytest.mark.parametrize("kept", [0, 0.5])
def test_any_file_that_is_cut_short_is_made_again(tiny, commands, kept):
    first, weights = tiny.run("+joint"), commands.files("weights.safetensors")
    for patterns in (
        ["stages/*/weights.safetensors"],
        ["stages/*/weights.safetensors", "steps/*.safetensors"],
        ["stages/*/*.json"],
        ["stages/*/*.parquet", "cells/*", "files.parquet", "results.csv"],
    ):
        for pattern in patterns:
            files = list(tiny.out.glob(pattern))
            assert files
            for file in files:
                file.write_bytes(file.read_bytes()[: int(file.stat().st_size * kept)])
        assert tiny.run("+joint").equals(first)
        assert commands.files("weights.safetensors") == weights


def test_a_cut_checkpoint_restarts_its_step(tiny, commands, monkeypatch, caplog):
    def stop(self, now):
        if now.done == 1:
            raise Stopped

    with monkeypatch.context() as patch, pytest.raises(Stopped):  # noqa: PT012
        patch.setattr("missdet.bench.worker.journal.Journal.report", stop)
        tiny.run()
    [checkpoint] = tiny.out.glob("steps/*.checkpoint")
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    tiny.run()
    tiny.run(out=tiny.root / "alone")
    assert commands.files("*.parquet") == commands.files("*.parquet", "alone")
    assert b"is cut short" in next(iter(commands.files("log.txt").values()))


def test_a_damaged_record_of_another_command_stops_nothing(tiny, caplog):
    tiny.run(seeds="1")
    [record] = tiny.out.glob("cells/*")
    record.write_text("{")
    tiny.run()
    assert pl.read_csv(tiny.out / "results.csv")["seed"].to_list() == [0]
    assert f"{record} is damaged" in caplog.text


SMALL_DISK = """
import pickle, shutil, subprocess, sys
from missdet.bench.matrix import run_matrix
from missdet.splits import InputError

request = pickle.load(sys.stdin.buffer)
subprocess.check_call(["mount", "--bind", "-o", "ro", request.data, request.data])
subprocess.check_call(["mount", "-t", "tmpfs", "-o", "size=4k", "none", request.out])
for kilobytes in 4, 16, 40, 64, 400, 1000, 2000, 3000, 4000, 6000, 99000:
    subprocess.check_call(["mount", "-o", f"remount,size={kilobytes}k", request.out])
    try:
        causes = set(run_matrix(request)["cause"].drop_nulls())
    except InputError as error:
        causes = {str(error)}
    finished = {f.parent.name: f.stat().st_ino for f in request.out.glob("stages/*/stage.json")}
    print(repr((sorted(causes), finished)))
"""


def test_a_full_disk_and_read_only_data(tiny, tmp_path_factory):
    private = ["unshare", "--map-root-user", "--mount"]
    out = tmp_path_factory.mktemp("disk")
    mount = [*private, "mount", "-t", "tmpfs", "none", out]
    if not shutil.which("unshare") or subprocess.run(mount).returncode:
        pytest.skip("needs a mount namespace of its own")
    request = pickle.dumps(tiny.request(ROWS, out=out))
    done = subprocess.run(
        [*private, sys.executable, "-c", SMALL_DISK], input=request, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    assert b"Traceback" not in done.stderr
    rounds = [ast.literal_eval(line) for line in done.stdout.decode().splitlines()]
    for (causes, finished), (_, later) in pairwise(rounds):
        assert all("is full" in cause or "No space left" in cause for cause in causes)
        assert finished.items() <= later.items()
    assert any(causes and finished for causes, finished in rounds)
    assert (rounds[-1][0], len(rounds[-1][1])) == ([], 4)


@pytest.mark.parametrize("part", ["source", "test"])
def test_an_image_that_changes_under_a_run_leaves_no_result(tiny, before_training, commands, part):
    image = tiny.root / part / f"{part}00.png"
    original = image.read_bytes()
    before_training(lambda stage: Image.new("RGB", (64, 32)).save(image))
    imagesets.forget_decoded()
    longer = ["source-only.schedule.steps=4"]
    assert f"{image} has changed" in tiny.run(changes=longer)["cause"][0]

    image.write_bytes(original)
    before_training(lambda stage: None)
    tiny.run(changes=longer)
    imagesets.forget_decoded()
    tiny.run(changes=longer, out=tiny.root / "alone")
    assert commands.files("*.parquet") == commands.files("*.parquet", "alone")


def test_a_worker_with_other_code_refuses(tiny, monkeypatch):
    attempt = execute.attempt

    def planned_elsewhere(job, *rest):
        return attempt(replace(job, stage=replace(job.stage, code="other")), *rest)

    monkeypatch.setattr(execute, "attempt", planned_elsewhere)
    assert "The code of source-only or its detector has changed" in tiny.run()["cause"][0]
    assert not list(tiny.out.glob("stages/*/*.safetensors"))


def test_a_process_that_has_read_older_code_refuses(tiny, own):
    tiny.plan("own.py:gated")
    Path("own.py").write_text(Path("own.py").read_text() + "# a remark")
    tiny.plan("own.py:gated")
    Path("own.py").write_text(Path("own.py").read_text() + "\nRATE = 2")
    with pytest.raises(InputError, match=r"own.py has changed .* Restart Python"):
        tiny.run("own.py:gated")


def test_editing_a_method_renames_only_its_stages_and_those_after(tiny, monkeypatch):
    adapters = tiny.root / "copy" / "missdet" / "adapters"
    shutil.copytree(missdet.adapters.__path__[0], adapters)
    with (adapters / "methods" / "strong_weak.py").open("a") as file:
        file.write("EDITED = True\n")
    code = (
        "import pickle, sys; sys.path.insert(0, 'copy')\n"
        "from missdet.bench.matrix import _planned, stages_of\n"
        "print(*(s.name for s in stages_of(_planned(pickle.load(sys.stdin.buffer)).cells)))"
    )
    rows = f"{ROWS},+dcip,cdg"
    request = pickle.dumps(tiny.request(rows))
    edited = subprocess.check_output([sys.executable, "-c", code], input=request, cwd=tiny.root)
    changed = set(tiny.plan(rows).stages["folder"]) - set(edited.decode().split())
    assert {name.rpartition("-")[0] for name in changed} == {"strong-weak", "cdg"}


@pytest.mark.parametrize("name", ["absent.safetensors", "."])
def test_absent_weights_are_named_where_they_were_sought(tiny, monkeypatch, name):
    monkeypatch.chdir(tiny.root)
    with pytest.raises(InputError, match="from the current folder") as refused:
        tiny.run(changes=["detector.backbone=test_resnet", f"detector.weights={name}"])
    assert f"there is no file {Path.cwd() / name}." in str(refused.value)


def test_weights_in_a_pickle_are_refused_unread(tiny):
    import timm

    state = timm.create_model("test_resnet").state_dict()
    torch.save(state, tiny.root / "weights.pth")
    save_file(state, tiny.root / "weights.safetensors")

    def run(file):
        changes = ["backbone=test_resnet", f"weights={file}"]
        return tiny.run(changes=[f"detector.{change}" for change in changes])

    with pytest.raises(InputError, match="a pickle"):
        run(tiny.root / "weights.pth")
    assert run(tiny.root / "weights.safetensors")["status"].to_list() == ["ok"]
