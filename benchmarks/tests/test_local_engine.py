"""Workers in processes of their own, as the command line starts them."""

import json
import os
import random
import re
import signal
import sys
import time
from pathlib import Path

import polars as pl
import pytest

from missdet.bench.engines.local import parse_devices
from missdet.splits import InputError

WINDOWS = sys.platform == "win32"
DEATH = "ended with status" if WINDOWS else "killed by SIGKILL"
LONGER = ["gated.schedule.steps=6"]


def steps():
    return list(map(int, Path("steps").read_text().split()))


def test_devices_are_read_as_people_write_them():
    assert parse_devices(" 0, CUDA:2 cuda,cpu,", 2) == ["cuda:0", "cuda:2", "cuda:0", "cpu"]
    assert parse_devices(None, 1) == []


def test_a_killed_worker_costs_only_its_stage(tiny, commands, own, one_thread):
    rows = "own.py:dies,own.py:dies+joint,unbiased-teacher,+dcip"
    _, errors = commands.run(rows, "--devices", "cpu", "--workers", "2", status=1)
    results = pl.read_csv(tiny.out / "results.csv")
    assert results["status"].to_list() == ["failed", "failed", "ok", "ok"]
    [cause] = set(results["cause"].drop_nulls())
    assert DEATH in cause
    assert cause in errors
    assert DEATH in (tiny.out / cause.rpartition("See ")[2]).read_text()
    assert not list(tiny.out.glob("stages/joint-*"))

    tiny.run("unbiased-teacher,+dcip", out=tiny.root / "alone")
    assert commands.files("*.parquet") == commands.files("*.parquet", "alone") != {}


@pytest.mark.parametrize("how", ["ctrl-c", "only the command is killed"])
def test_a_stopped_command_saves_and_goes_on(tiny, commands, own, how):
    if WINDOWS and how == "ctrl-c":
        pytest.skip("Windows would send it to the tests as well")
    Path("gate").touch()
    process = commands.start("own.py:gated", changes=LONGER)
    commands.until(Path("waiting").exists, process)
    os.killpg(process.pid, signal.SIGINT) if how == "ctrl-c" else process.kill()
    time.sleep(0.5)
    Path("gate").unlink()
    _, errors = process.communicate(timeout=60)  # the pipes close once the worker has ended too
    assert process.returncode
    assert "Traceback" not in errors
    assert ("The same command goes on" in errors) == (how == "ctrl-c")
    assert steps() == [0, 1, 2]

    [before] = commands.files("progress.json").values()
    assert tiny.run("own.py:gated", LONGER)["status"].to_list() == ["ok"]
    assert steps() == [0, 1, 2, 3, 4, 5]
    [after] = commands.files("stage.json").values()
    assert json.loads(after)["seconds"] > json.loads(before)["seconds"] > 0.5


def test_two_commands_share_a_folder_and_train_each_stage_once(tiny, commands, own):
    Path("gate").touch()
    first = commands.start("own.py:gated,source-only", changes=LONGER)
    commands.until(Path("waiting").exists, first)
    second = commands.start("own.py:gated+joint,source-only", changes=LONGER)
    commands.until(lambda: commands.files("*.parquet"), second)  # it went on to source-only
    Path("gate").unlink()
    errors = [process.communicate(timeout=300)[1] for process in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0), errors
    assert "another command is at it" in errors[1]
    assert steps() == [0, 1, 2, 3, 4, 5]
    assert [log.count(b" load\n") for log in commands.files("log.txt").values()] == [1, 1, 1]
    assert pl.read_csv(tiny.out / "results.csv")["status"].to_list() == ["ok"] * 3


ROWS = "unbiased-teacher,+dcip,cdg,d-adapt"
STEPS = {
    "source-only.schedule": 20,
    "unbiased-teacher.schedule": 8,
    "strong-weak.schedule": 3,
    "cdg.schedule": 6,
    "d-adapt.schedule": 3,
    "d-adapt.category.schedule": 3,
    "d-adapt.box.pretraining": 2,
    "d-adapt.box.schedule": 3,
}
SETTINGS = [f"{schedule}.steps={count}" for schedule, count in STEPS.items()]
SETTINGS += ["unbiased-teacher.threshold=0.1", "cdg.theta=0", "d-adapt.rounds=2"]


def test_a_matrix_killed_at_random_ends_like_one_left_alone(tiny, commands, one_thread):
    """MISSDET_KILLS=20 makes it the full check."""

    def progress(out="out"):  # the training steps that the logs have seen
        logs = commands.files("log.txt", out).items()
        return len({(f, mark) for f, log in logs for mark in re.findall(rb" (\D.*/\d+),", log)})

    alone = tiny.run(ROWS, SETTINGS, out=tiny.root / "alone", save_seconds=0)
    assert set(alone["status"]) == {"ok"}
    kills, chance = int(os.environ.get("MISSDET_KILLS", 3)), random.Random(0)
    share = (progress("alone") - 2) / kills
    for kill in range(kills):  # one in each share of the work, so that every method is hit
        moment = (kill + chance.random()) * share
        process = commands.start(ROWS, "--save-seconds", "0", changes=SETTINGS)
        commands.until(lambda: progress() > moment, process)  # noqa: B023
        time.sleep(chance.uniform(0, 0.03))
        commands.kill(process)
        assert process.returncode
    assert tiny.run(ROWS, SETTINGS).equals(alone)
    for pattern in "weights.safetensors", "detections-*":
        assert commands.files(pattern) == commands.files(pattern, "alone")
    assert all(len(pl.read_parquet(file)) for file in tiny.out.glob("stages/*/detections-*"))
    assert max(log.count(b"started") for log in commands.files("log.txt").values()) > 1


@pytest.mark.parametrize(
    ("cores", "threads", "options", "workers"),
    [
        (8, "", [], 2),
        (1, "", [], 1),
        (8, "8", [], 1),
        (8, "4,2", [], 2),
        (8, "", ["--debug"], 1),
        (8, "", ["--engine", "slurm"], 1),
        (8, "", ["--track", "plates"], 1),
        (1, "", ["--workers", "3"], 3),
    ],
)
def test_the_demo_has_two_workers_where_they_fit(
    missdet, monkeypatch, cores, threads, options, workers
):
    def refuse(request):
        raise InputError(f"{request.workers} workers")

    monkeypatch.setattr("missdet.bench.matrix.run_matrix", refuse)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    assert f"{workers} workers" in missdet("bench", *options)[0]
