"""examples/track_stages.py, with mocks in the trackers' place."""

import runpy
import sys
from pathlib import Path
from unittest.mock import MagicMock, call

import pytest
from PIL import Image

from missdet.bench.runs.event_file import EventFile
from missdet.bench.runs.output import Output

SCRIPT = Path(__file__).parents[2] / "examples" / "track_stages.py"


@pytest.fixture
def events(tmp_path):
    (out := Output(tmp_path)).stage("mine-0").mkdir(parents=True)
    (file := EventFile(out, "mine-0")).numbers("fit", 7, {"λ (ramped)": 0.5})
    file.image("fit", 8, "view", Image.new("RGB", (6, 4)))
    return file


@pytest.fixture
def send(events, monkeypatch):
    def run(tracker, *options, stage=events.path.parents[1]):
        monkeypatch.setitem(sys.modules, tracker, mock := MagicMock())
        monkeypatch.setattr(sys, "argv", ["script", tracker, str(stage), *options])
        runpy.run_path(str(SCRIPT), run_name="__main__")
        return mock

    return run


def test_wandb(send):
    wandb = send("wandb")
    wandb.init.assert_called_once_with(project="missdet", name="mine-0")
    run = wandb.init.return_value.__enter__.return_value
    run.define_metric.assert_any_call("fit/λ (ramped)", step_metric="step of fit")
    assert run.log.call_args_list == [
        call({"fit/λ (ramped)": 0.5, "step of fit": 7}),
        call({"fit/images/view": wandb.Image.return_value, "step of fit": 8}),
    ]
    assert wandb.Image.call_args.args[0].size == (6, 4)


def test_mlflow_follows_a_stage_through_a_restart_to_its_end(send, events, monkeypatch, tmp_path):
    meanwhile = [
        lambda: events.numbers("fit", 9, {"box": 2}),
        lambda: EventFile(Output(tmp_path), "mine-0").numbers("fit", 10, {"box": 1}),
        Output(tmp_path).record_file("mine-0").touch,
    ]
    monkeypatch.setattr("time.sleep", lambda _: meanwhile.pop(0)())
    mlflow = send("mlflow", "--follow", "--project", "ours")
    mlflow.set_experiment.assert_called_once_with("ours")
    assert mlflow.log_metric.call_args_list == [
        call("fit/_ _ramped_", 0.5, step=7),
        call("fit/box", 2, step=9),
        call("fit/box", 1, step=10),
    ]
    assert mlflow.log_image.call_args.kwargs["key"] == "fit/images/view"


def test_another_folder_is_refused(send, tmp_path, capsys):
    with pytest.raises(SystemExit):
        send("wandb", stage=tmp_path)
    assert "Name a stage that has started" in capsys.readouterr().err
