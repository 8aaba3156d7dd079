"""What a stage keeps, what a dry run foresees, and what `missdet clean` deletes."""

import gc
import json
import subprocess
import sys

import pytest
import torch
from filelock import FileLock
from rich.progress import ProgressSample
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from missdet.bench import plan
from missdet.bench.cli import main
from missdet.bench.matrix import estimate_matrix
from missdet.bench.runs import jobs
from missdet.bench.runs.cleaning import GiveUp, remove, size, unused
from missdet.bench.runs.output import Output
from missdet.bench.runs.provenance import commit
from missdet.bench.runs.results import read_records
from missdet.bench.worker import execute
from missdet.bench.worker.stopping import Stopped
from missdet.splits import InputError


def test_a_stage_and_a_record_keep_what_made_them(tiny):
    tiny.run("+joint", save_seconds=0)
    [record] = read_records(out := Output(tiny.out))
    assert record.track_argument == str(tiny.track)
    assert record.methods_argument == "unbiased-teacher+joint"
    stage = json.loads(out.record_file(name := record.stages[0]).read_text())
    assert stage["versions"]["torch"].split("+")[0] == torch.__version__.split("+")[0]
    assert stage["commit"] == commit()
    assert stage["seconds"] > 0
    events = EventAccumulator(str(out.stage(name) / "tensorboard")).Reload()
    [tag] = [tag for tag in events.Tags()["scalars"] if tag.endswith("/gradient")]
    assert [point.step for point in events.Scalars(tag)] == [1, 2]
    assert f"gradient {events.Scalars(tag)[1].value:.4g}" in out.log(name).read_text()


def test_a_commit_is_named_only_for_tracked_code(tmp_path):
    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        return subprocess.check_output(["git", *identity, *words], cwd=tmp_path, text=True).strip()

    (file := tmp_path / "code.py").touch()
    git("init")
    git("commit", "--allow-empty", "-m", "Start")
    assert commit.__wrapped__(file) is None
    git("add", ".")
    git("commit", "-m", "Add")
    assert commit.__wrapped__(file) == git("rev-parse", "HEAD")
    file.write_text("edited")
    assert commit.__wrapped__(file) == git("rev-parse", "HEAD") + "-dirty"


def test_a_long_stage_gathers_no_objects(tiny, monkeypatch):
    counts, train = {}, execute.train

    def watched(stage, out, hardware, report, save_seconds, watcher):
        def counting(now):
            report(now)
            if now.done in (10, 50):
                gc.collect()
                # The progress bar keeps up to 1,000 samples.
                counts[now.done] = sum(type(x) is not ProgressSample for x in gc.get_objects())

        return train(stage, out, hardware, counting, 0, watcher)

    monkeypatch.setattr(execute, "train", watched)
    tiny.run(changes=["source-only.schedule.steps=50"])
    assert counts[50] - counts[10] < 20


def test_estimates_come_from_a_probe_and_then_from_finished_stages(tiny):
    def estimates(*args, **options):
        return estimate_matrix(tiny.request(*args, **options), tiny.plan(*args, **options))

    [guess] = estimates()
    assert guess.seconds > 0
    [stage] = tiny.run()["stage"]
    real = sum(map(size, tiny.out.glob("st*/*")))
    assert guess.bytes == pytest.approx(real, rel=0.1)
    assert estimates() == [None]
    took = json.loads(Output(tiny.out).record_file(stage).read_text())["seconds"]
    [longer] = estimates(changes=["source-only.schedule.steps=20"])
    assert longer == (pytest.approx(10 * took), pytest.approx(real, rel=0.1))


def test_clean_lists_first_and_deletes_only_what_no_result_uses(tiny, monkeypatch, capsys):
    [old] = tiny.run("+joint")["stage"]
    code = plan.stage_code  # as after an edit of the method
    monkeypatch.setattr(plan, "stage_code", lambda m, f: code(m, f) + "!" * (m.name == "joint"))
    monkeypatch.setattr(jobs, "stage_code", plan.stage_code)
    results = tiny.run("+joint")

    def clean(*words):
        monkeypatch.setattr(sys, "argv", ["missdet", "clean", str(tiny.out), *words])
        with pytest.raises(SystemExit, match="0"):
            main()
        return capsys.readouterr().out, len(list(tiny.out.glob("st*/**/*.safetensors")))

    listing, files = clean()
    assert old in listing
    assert files == 8
    assert clean("--yes")[1] == 6
    assert not (tiny.out / "stages" / old).exists()
    assert tiny.plan("+joint").stages["cached"].all()
    assert tiny.run("+joint").equals(results)
    assert clean()[0] == "Nothing is unused.\n"


def test_clean_spares_stopped_work_unless_told_and_running_work_always(tiny, monkeypatch):
    def stop(self, now):
        if now.step == "teach":
            raise Stopped

    monkeypatch.setattr("missdet.bench.worker.journal.Journal.report", stop)
    with pytest.raises(Stopped):
        tiny.run("+joint")
    out = Output(tiny.out)
    assert unused(out) == []
    listed = unused(out, GiveUp(unfinished=True))
    with FileLock(out.lock(listed[0].name)), pytest.raises(InputError, match="is training"):
        remove(out, listed, GiveUp(unfinished=True))
    assert all(path.exists() for path in listed)
    remove(out, listed, GiveUp(unfinished=True))
    assert not [*tiny.out.glob("st*/*"), *tiny.out.glob("cells/*")]


def test_clean_refuses_where_it_cannot_know(tiny):
    with pytest.raises(InputError, match="not an output folder"):
        unused(Output(tiny.root))
    tiny.run()
    next(tiny.out.glob("cells/*")).write_text("{")
    with pytest.raises(InputError, match="damaged"):
        unused(Output(tiny.out))
