"""What `run.log` and `run.log_images` hand to a watcher, and that they change nothing."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from missdet.adapters.cuda_graphs import Replayed
from missdet.adapters.methods.source_only import source_only
from missdet.adapters.settings import Schedule, Settings
from missdet.adapters.supervised import Supervised
from missdet.adapters.training import loop
from missdet.adapters.training.logbook import Watcher

DESCENT = Schedule(steps=3, rate=1, momentum=0, weight_decay=0, clip=1e9)
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


class Notes(Watcher):
    wants_images = True

    def __init__(self):
        self.logged, self.points, self.shown, self.states = [], [], [], {}

    def means(self, values):
        self.logged.append(dict(values))

    def number(self, *point):
        self.points.append(point)

    def images(self, *shown):
        self.shown.append(shown)

    def wants_weights(self, done, total):
        return True

    def weights(self, step, at, state):
        self.states[at] = {name: tensor.clone() for name, tensor in state.items()}


@pytest.fixture
def watched(make_run):
    """A run that reads its numbers after every update."""

    def make(settings=None, *args, **options):
        run = make_run(settings or Settings(), *args, **options)
        return replace(run, watcher=Notes(), save_seconds=0)

    return make


def train_line(run, log, schedule=DESCENT, **options):
    """Trains one weight on a loss whose slope is the stream's position. Gives the weight."""
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)

    def loss(x):
        log(x)
        return {"line": model.weight * x}

    run.train("w", schedule, loss, lambda _, at: torch.tensor(float(at)), model=model, **options)
    return model.weight.item()


def test_a_logged_number_is_no_loss_and_may_be_nan(watched):
    run, reported = watched(), []
    run.report = reported.append

    def log(x):
        run.log("mean", torch.stack([x, 3 * x]).long())
        run.log("undefined", math.nan)
        if x == 1:
            run.log("rare", 7)

    assert train_line(run, log, after_backward=lambda step: run.log("after", -step)) == -3
    logged = run.watcher.logged
    assert [each["mean"] for each in logged] == [0, 2, 4]
    assert [each["after"] for each in logged] == [0, -1, -2]
    assert [each.get("rare") for each in logged] == [None, 7, None]
    assert all(math.isnan(each["undefined"]) and each["learning rate"] == 1 for each in logged)
    assert {name for now in reported for name in now.losses} == {"line", "gradient"}
    assert not run.watcher.states  # the detector was not trained


def test_outside_a_loss_each_call_is_the_next_point(watched):
    run = watched()
    run.log("count", torch.tensor([1, 2]))
    run.step("mine", None, lambda: run.log("count", 5) or {"x": torch.ones(1)})
    run.log("count", 3)
    assert run.watcher.points == [
        ("", 1, "count", 1.5),
        ("mine", 1, "count", 5),
        ("", 2, "count", 3),
    ]


@pytest.fixture
def graphs_on_the_cpu(monkeypatch):
    """A replay fills the captured call's outputs anew, and has no other effect in Python."""

    class Graph:
        def __init__(self, function, held):
            self.function, self.held, self.outputs = function, held, function(held)

        def replay(self):
            _, losses, page = self.function(self.held)
            assert not page.images
            kept = self.outputs[1], self.outputs[2].numbers
            for old, new in zip(*map(tree_leaves, (kept, (losses, page.numbers))), strict=True):
                old.copy_(new)

    def capture(replayed, held):
        graph = Graph(replayed._function, held)
        return graph, held, graph.outputs

    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    monkeypatch.setattr(Replayed, "_aside", staticmethod(lambda function, inputs: function(inputs)))
    monkeypatch.setattr(Replayed, "_capture", capture)
    monkeypatch.setattr(loop, "Replayed", lambda function, _: Replayed(function, True))


@pytest.mark.parametrize("device", DEVICES)
def test_replayed_steps_log_their_own_numbers_and_images(watched, request, device):
    if device == "cpu":
        request.getfixturevalue("graphs_on_the_cpu")
    run = watched(device=device)
    images = run.hardware.move(run.stream(run.data.source)(0, 0)).images

    def log(x):
        run.log("position", x)
        run.log("constant", 2)
        run.log_images("lit", images._replace(pixels=images.pixels * 0 + x))

    train_line(run, log, replace(DESCENT, steps=20, accumulate=2), static=True)
    assert [each["position"] for each in run.watcher.logged] == list(range(1, 40, 2))
    assert {each["constant"] for each in run.watcher.logged} == {2}
    shown = [(at, images.pixels.max().item()) for _, at, _, images, _ in run.watcher.shown]
    assert shown == [(1, 1), (5, 9), (10, 19), (15, 29), (20, 39)]


def test_each_streams_images_are_logged_unasked_and_change_nothing(make_run, watched):
    settings = Supervised(schedule=Schedule(steps=3, batch=6, average=0.5), strong=True)
    source_only(plain := make_run(settings, "plain"), settings)
    source_only(run := watched(settings), settings)
    result = run.detector.state_dict()
    torch.testing.assert_close(result, plain.detector.state_dict(), atol=0, rtol=0)
    assert {name for _, _, name, *_ in run.watcher.shown} == {"stream 1", "strong view"}
    *_, images, boxes = run.watcher.shown[0]
    assert len(images.pixels) == len(boxes.labels) == 4
    for pixels, xyxy, labels in zip(images.pixels, boxes.xyxy, boxes.labels, strict=True):
        x, y = (xyxy[0, :2] + xyxy[0, 2:]).div(2).int().tolist()
        assert pixels[labels[0], y, x] == 1


@pytest.mark.parametrize("whole", [True, False])
def test_a_watcher_gets_the_weights_that_would_be_the_result(watched, whole):
    def trained(steps):
        run = watched(Settings(), f"{steps} steps")

        def loss(batch):
            return run.detector.losses(run.detector.features(batch.images), batch.truth)

        schedule = Schedule(steps=steps, rate=0.01, average=0.5)
        model = run.detector if whole else run.detector.predictor(False)
        run.train("fit", schedule, loss, run.stream(run.data.source), model=model)
        return run

    midway, result = trained(3).watcher.states[2], trained(2).detector.state_dict()
    torch.testing.assert_close(midway, result, atol=0, rtol=0)


def test_without_a_watcher_logging_does_nothing(make_run):
    run = make_run(Settings())
    batch = run.stream(run.data.source)(0, 0)
    before = torch.get_rng_state()
    run.log("count", torch.ones(2))
    run.log_images("view", batch.images, batch.truth)
    assert torch.equal(before, torch.get_rng_state())
