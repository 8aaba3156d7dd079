"""`missdet methods`, and the faults that `missdet methods check` must find."""

import json
import sys

import pytest

from missdet.bench import method_check
from missdet.bench.cli import main
from missdet.bench.methods.catalogue import built_in

METHOD = """
import os
import torch
from missdet.adapters.declaration import method
from missdet.adapters.settings import Schedule, Settings

@method(access="source", plugin={plugin})
def mine(run, settings: Settings):
    calls, schedule, own = [], settings.schedule, None
    def loss(batch):
        calls.append(1)
        losses = run.detector.losses(run.detector.features(batch.images), batch.truth)
        return {{"total": losses.total() + {extra} * losses.box}}
    {before}
    run.train("fit", schedule, loss, run.stream(run.data.source), settings=own)
"""


@pytest.fixture(autouse=True)
def short(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(method_check, "START_STEPS", 1)
    monkeypatch.setattr(method_check, "IMAGES", 8)


def missdet(monkeypatch, capsys, *words):
    monkeypatch.setattr(sys, "argv", ["missdet", "methods", *words])
    with pytest.raises(SystemExit) as stopped:
        main()
    return stopped.value.code, capsys.readouterr().out


def test_a_sound_plug_in_passes(tmp_path, monkeypatch, capsys):
    sound = METHOD.format(plugin=True, extra="torch.rand(()) * run.iteration", before="")
    (tmp_path / "m.py").write_text(sound)
    code, text = missdet(monkeypatch, capsys, "check", "m.py")
    assert code == 0
    assert [line.split(":")[0].split() for line in text.splitlines()] == [
        ["ok", "mine", check] for check in ("trains", "finite", "repeats", "resumes")
    ]
    assert [file.name for file in tmp_path.iterdir()] == ["m.py"]


NUDGE = "[p.data.add_(1) for p in run.detector.predictor().parameters()]"


@pytest.mark.parametrize(
    ("extra", "before", "check", "detail"),
    [
        ("0", "return", "trains", "0 of"),
        ("0", "run.data.target", "trains", "m.py, line 14: AccessError"),
        ("0", "schedule = Schedule()", "trains", "4,000 steps"),
        ("0", "run.detector.critic = torch.nn.Linear(1, 1)", "trains", "`extras`"),
        ("float('nan')", "", "finite", "'total' became nan at step 1"),
        ("int.from_bytes(os.urandom(2)) / 1e4", "", "repeats", "other weights"),
        ("len(calls)", "", "resumes", "stopped and resumed"),
        ("0", "own = os.urandom(8)", "resumes", "'fit' ran again"),
        ("0", f"return {NUDGE}", "resumes", "stores nothing"),
        ("0", f"return run.step('s', 0, lambda: {NUDGE} and {{}})", "resumes", "replaying"),
    ],
)
def test_each_fault_is_found(tmp_path, monkeypatch, capsys, extra, before, check, detail):
    (tmp_path / "m.py").write_text(METHOD.format(plugin=False, extra=extra, before=before))
    code, text = missdet(monkeypatch, capsys, "check", "m.py", "--set", "mine.schedule.steps=4")
    assert code == 1
    *passed, failed = text.splitlines()
    assert all(line.startswith("ok") for line in passed)
    assert failed.startswith(f"FAILED  mine {check}:")
    assert detail in failed


def test_the_list_has_every_method_with_its_paper_access_and_settings(monkeypatch, capsys):
    listed = json.loads(missdet(monkeypatch, capsys, "--json")[1])
    assert {method["name"] for method in listed} >= set(built_in())
    _, text = missdet(monkeypatch, capsys, "--methods", "dcip")
    for expected in "+dcip\n", "Qiu et al.", "labelled: S1", "lambda=0.1", "rate=2.5e-05":
        assert expected in text
    _, on_track = missdet(monkeypatch, capsys, "--methods", "dcip", "--track", "demo")
    assert "rate=2.5e-05" not in on_track
