"""`bench --dev-every`."""

import gc
from types import FunctionType, ModuleType

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from missdet.bench.data.samples import Samples
from missdet.bench.runs.output import Output
from missdet.bench.worker import execute
from missdet.splits import Dataset, InputError

DEV = """
[dev.render]
images = 12
seed = 9
size = [64, 32]
count = [1, 2]
height = [16, 24]
aspect = [0.6, 0.8]
"""


@pytest.fixture
def with_dev(tiny):
    tiny.track.write_text(tiny.track.read_text() + DEV)
    return tiny


def dev_curves(out, stage):
    events = EventAccumulator(str(Output(out).stage(stage) / "tensorboard")).Reload()
    tags = [tag for tag in events.Tags()["scalars"] if "/dev " in tag]
    return {tag: {point.step: point.value for point in events.Scalars(tag)} for tag in tags}


def test_it_changes_no_stage_and_no_weight(with_dev):
    def weights(out, **options):
        with_dev.run("+dcip", out=(out := with_dev.root / out), **options)
        return {f.parent.name: f.read_bytes() for f in out.glob("stages/*/weights.safetensors")}

    plain = weights("plain")
    assert weights("scored", dev_every=1) == plain
    assert len(plain) == 3
    for stage in plain:
        assert dev_curves(with_dev.root / "scored", stage)
        assert not dev_curves(with_dev.root / "plain", stage)


def test_each_point_is_the_score_of_a_training_that_ends_there(with_dev, caplog):
    def run(steps, **options):
        changes = {"steps": steps, "optimiser": "adamw", "rate": 1e-3, "average": 0.8}
        changes |= {"decay": "step", "milestones": []}
        words = [f"source-only.schedule.{name}={value}" for name, value in changes.items()]
        return with_dev.run(changes=words, matrix="miss25,miss50", on="dev", **options)

    whole, half = run(70, dev_every=40), run(40)
    curves = dev_curves(with_dev.out, stage := whole["stage"][0])
    [step] = {tag.partition("/")[0] for tag in curves}
    assert 0 < half["AP50"][0] != whole["AP50"][0]
    for row, ratio in enumerate(["miss25", "miss50"]):
        for name in "AP50", "AP", f"AP50_kept {ratio}", f"AP50_missing {ratio}":
            column = name.split()[0]
            expected = {40: half[column][row], 70: whole[column][row]}
            assert curves[f"{step}/dev {name}"] == pytest.approx(expected, abs=1e-3)
    assert f"{step} 40, dev AP50 " in Output(with_dev.out).log(stage).read_text()
    run(70, dev_every=40)
    assert "--dev-every sees nothing of stages that are already trained" in caplog.text


def test_a_method_reaches_neither_devs_labels_nor_its_images(with_dev, monkeypatch):
    reached, train = [], execute.train

    def searched(*arguments):
        seen, waiting = set(), [run := train(*arguments)]
        while waiting:
            if id(item := waiting.pop()) in seen or isinstance(item, type | ModuleType):
                continue
            seen.add(id(item))
            reached.append(type(item))
            is_function = isinstance(item, FunctionType)
            waiting += (item.__closure__ or ()) if is_function else gc.get_referents(item)
        return run

    monkeypatch.setattr(execute, "train", searched)
    with_dev.run(dev_every=1)
    assert execute.Journal in reached
    assert not {Dataset, Samples} & set(reached)


def test_it_needs_a_dev_set_and_a_count(tiny):
    with pytest.raises(InputError, match=r"--dev-every: the track tiny has no 'dev' set"):
        tiny.run(dev_every=5)
    with pytest.raises(InputError, match=r"--dev-every: give a number"):
        tiny.run(dev_every=0)
