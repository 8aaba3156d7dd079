import io
import os
import subprocess
import sys

import pytest

from missdet.bench.cli import main


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--track", "plate"], "no track 'plate'"),
        (["--methods", "source-only,teacher"], "no method 'teacher'"),
        (["--methods", "dcip"], "dcip is a plug-in"),
        (["--methods", "upper-bound+dcip"], "nothing chains onto it"),
        (["--methods", "source-only+unbiased-teacher"], "cannot follow a '+'"),
        (["--matrix", "miss120"], "miss120"),
        (["--matrix", "half"], "half"),
        (["--seeds", "2..0"], "--seeds"),
        (["--seeds", "0..999999999"], "--seeds"),
        (["--detector", "ssd"], "'ssd'"),
        (["--set", "detector.name=vgg16"], "Use --detector"),
        (["--on", "source"], "--on"),
        (["--set", "lambda=1"], "--set"),
        (["--set", "finetune.strong=true"], "'finetune' is not in this run"),
        (["--set", "dcip.lamda=1"], "no setting 'lamda'"),
        (["--set", "dcip.lambda=-1", "--dry-run"], "lambda must not be negative"),
        (["--set", "dcip.lambda=big", "--dry-run"], "lambda: Input should be a valid number"),
        (["--set", "detector.neck=fpn", "--dry-run"], "needs a backbone of 4 stages"),
        (["--track", "plates", "--data", "nowhere"], "nowhere/UC3M-LP"),
        (["--out", "file/runs"], "cannot write to"),
        (["--engine", "ray"], "no engine 'ray'"),
        (["--devices", "gpu"], "cannot read 'gpu'"),
        (["--devices", "99", "--dry-run"], "there is no cuda:99"),
        (["--workers", "0"], "--workers"),
        (["--workers", "1000"], "--workers"),
        (["--partition", "gpu"], "need --engine slurm"),
        (["--engine", "slurm", "--devices", "0"], "use --gpus"),
        (["--engine", "slurm", "--time", "8h"], "write time as"),
        (["--engine", "slurm", "--gpus", "4"], "a stage uses one GPU"),
        (["--engine", "slurm", "--slurm", "absent.toml"], "cannot read absent.toml"),
    ],
)
def test_a_mistake_gets_one_message_before_anything_trains(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.setattr(sys, "argv", ["missdet", "bench", *options])
    with pytest.raises(SystemExit) as stopped:
        main()
    assert stopped.value.code.startswith("Error: ")
    assert message in stopped.value.code
    assert not list(tmp_path.glob("runs/st*"))


def missdet(*words, cwd):
    """Also gives the names of the modules that the command imported."""
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "missdet.bench", *words]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout, {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_the_demo_runs_and_then_needs_no_torch(tmp_path):
    words = ["bench", "--matrix", "miss10,miss50", "--set", "schedule.steps=2"]
    first, imported = missdet(*words, cwd=tmp_path)
    for expected in "unbiased-teacher+dcip", "upper-bound", "miss50", "is a demo", "--track plates":
        assert expected in first
    assert "torch" in imported
    second, imported = missdet(*words, cwd=tmp_path)
    assert second == first
    assert "torch" not in imported


def test_help_is_light(tmp_path):
    text, imported = missdet("bench", "--help", cwd=tmp_path)
    assert "--matrix" in text
    assert "typer" in imported
    assert not {"torch", "polars"} & imported


def test_a_dry_run_lists_absent_data(tmp_path):
    words = "bench", "--track", "plates", "--data", "no"
    text, imported = missdet(*words, "--methods", "all", "--dry-run", cwd=tmp_path)
    assert "add --estimate" in text
    assert "torch" not in imported
    text, _ = missdet(*words, "--estimate", cwd=tmp_path)
    assert "Absent: no/UC3M-LP" in text
    assert "unbiased-teacher+dcip miss30 seed 0" in text
    assert "Time: roughly" in text
    assert "Disk: roughly" in text
    assert not list(tmp_path.iterdir())


def test_output_to_a_file_survives_a_narrow_encoding(monkeypatch):
    monkeypatch.setattr(sys, "stdout", file := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    monkeypatch.setattr(sys, "argv", ["missdet", "methods", "--methods", "two-stage"])
    with pytest.raises(SystemExit, match=r"^0$"):
        main()
    file.flush()
    assert rb"\u03bb" in file.buffer.getvalue()
