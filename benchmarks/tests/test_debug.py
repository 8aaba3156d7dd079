"""`bench --debug`."""

import os
import subprocess
import sys

import pytest

from missdet.adapters.cuda_graphs import Replayed
from missdet.bench.engines.cluster import Cluster
from missdet.bench.worker import execute
from missdet.splits import InputError

STOPS = """
import os

from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.settings import Settings


@method(access="source", after=None)
def stops(run: Run, settings: Settings):
    breakpoint()
    return
"""


def bench(tiny, *words, typed=""):
    """Gives the exit status, standard output and standard error."""
    (tiny.root / "stops.py").write_text(STOPS)
    command = [sys.executable, "-m", "missdet.bench", "bench", "--track", "tiny.toml", *words]
    command += ["--data", ".", "--matrix", "miss25", "--devices", "cpu", "--methods", "stops.py"]
    done = subprocess.run(
        command,
        cwd=tiny.root,
        env=os.environ | {"PYTHONBREAKPOINT": "pdb.set_trace"},
        input=typed,
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout, done.stderr


def test_a_breakpoint_stops_in_the_commands_own_process(tiny):
    status, _, errors = bench(tiny)
    assert status == 1
    assert "breakpoint() needs the terminal, so use missdet bench --debug" in errors

    status, _, errors = bench(tiny, "--debug", typed="quit\ny\n")
    assert status
    assert "Traceback" not in errors

    status, printed, _ = bench(tiny, "--debug", typed="p run.classes, os.getppid()\ncontinue\n")
    assert status == 0
    assert f"(('0', '1', '2', '3'), {os.getpid()})" in printed or sys.platform == "win32"
    assert "results.csv" in printed


def test_the_first_error_is_raised_with_its_traceback(tiny, own):
    with pytest.raises(RuntimeError, match="by design") as raised:
        tiny.run("own.py:raises", seeds="0,1", devices="cpu,cpu", isolate=True, debug=True)
    assert raised.traceback[-1].name == "raises"
    assert len(list(tiny.out.glob("stages/raises-*/failure.json"))) == 1


def test_a_file_that_fails_to_load_shows_its_traceback(tiny, missdet, monkeypatch):
    (tiny.root / "broken.py").write_text(f"{STOPS}\nos.nothing\n")
    shown = []
    monkeypatch.setattr("traceback.print_exception", shown.append)
    words = "bench", "--track", "tiny.toml", "--matrix", "miss25", "--methods", "broken.py"
    assert "cannot be loaded" in missdet(*words)[0]
    assert not shown
    assert "cannot be loaded" in missdet(*words, "--debug")[0]
    assert [type(error) for error in shown] == [AttributeError]


def test_it_does_without_graphs_and_keeps_the_stages_names(tiny, monkeypatch, caplog):
    enabled, train = [], execute.train
    monkeypatch.setattr("torch.cuda.graph_pool_handle", lambda: None)
    monkeypatch.setattr(
        execute, "train", lambda *a: enabled.append(Replayed(print, True).enabled) or train(*a)
    )
    [stage] = tiny.run(debug=True)["stage"]
    assert "already trained" not in caplog.text
    assert tiny.run(seeds="0,1")["stage"][0] == stage
    assert enabled == [False, True]
    tiny.run(debug=True)
    assert f"--debug sees nothing of stages that are already trained: '{stage}'" in caplog.text


@pytest.mark.parametrize("option", [{"workers": 2}, {"cluster": Cluster()}])
def test_it_refuses_other_processes(tiny, option):
    with pytest.raises(InputError, match="--debug trains in this process"):
        tiny.run(debug=True, **option)
