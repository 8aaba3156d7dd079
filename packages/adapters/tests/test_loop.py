import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

from missdet.adapters.errors import DivergedError
from missdet.adapters.inference import detect
from missdet.adapters.methods.source_only import source_only
from missdet.adapters.methods.unbiased_teacher import UnbiasedTeacher, unbiased_teacher
from missdet.adapters.settings import Schedule, Settings
from missdet.adapters.supervised import Supervised
from missdet.detectors.ops.geometry import iou

DESCENT = Schedule(steps=3, rate=1, momentum=0, weight_decay=0, clip=1e9)
LEARN = Schedule(steps=400, optimiser="adamw", rate=3e-4, backbone_rate=1, warmup=20)
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def weight_after(run, schedule, slope, **options):
    """Trains one weight from 0 on a loss whose slope at each stream position is given."""
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)
    loss = lambda x: {"line": model.weight * x}  # noqa: E731
    run.train("w", schedule, loss, lambda _, at: torch.tensor(slope(at)), model=model, **options)
    return model.weight.item()


def test_the_average_is_the_result(make_run):
    # The weight goes -1, -2, -3, and its average -0.25, -0.6875, -1.265625.
    schedule = replace(DESCENT, average=0.75)
    assert weight_after(make_run(Settings()), schedule, lambda _: 1.0) == -1.265625


def test_accumulation_takes_the_mean_of_new_batches(make_run):
    schedule = replace(DESCENT, accumulate=2)
    assert weight_after(make_run(Settings()), schedule, float) == -(0.5 + 2.5 + 4.5)


def test_gradients_are_clipped(make_run):
    schedule = replace(DESCENT, clip=2)
    assert weight_after(make_run(Settings()), schedule, lambda _: 50.0) == pytest.approx(-6)


def test_divergence_names_its_step_and_stores_nothing(make_run):
    run = make_run(Settings())
    with pytest.raises(DivergedError, match="'line' became nan at step 2 of 'w'"):
        weight_after(run, DESCENT, lambda at: float("nan") if at == 1 else 1.0)
    assert not list(run.folder.glob("*.safetensors"))


def test_rates():
    stepped = Schedule(steps=100, rate=1, warmup=3, milestones=(0.5, 0.75))
    rates = [stepped.rate_at(step) for step in (0, 3, 49, 50, 99)]
    assert rates == pytest.approx([0.25, 1, 1, 0.1, 0.01])
    assert Schedule(steps=10, rate=1, decay="exponential", gamma=0.04).rate_at(5) == 0.2
    assert Schedule(steps=10, rate=1, decay="cosine").rate_at(5) == pytest.approx(0.5)


def test_the_inverse_decay_follows_the_step_and_not_its_share(make_run):
    # (1 + 15 × step)^−0.75 is 1, 1/8 and 31^−0.75.
    schedule = replace(DESCENT, decay="inverse", gamma=15)
    assert replace(schedule, steps=1000).rate_at(1) == pytest.approx(1 / 8)
    moved = weight_after(make_run(Settings()), schedule, lambda _: 1.0)
    assert moved == pytest.approx(-(1 + 1 / 8 + 0.076117), abs=1e-5)


@pytest.mark.parametrize("multiplier", [0, 0.25, 1])
def test_only_the_backbone_has_its_learning_rate_multiplied(make_run, multiplier):
    run = make_run(Settings())
    detector, extras = run.detector, nn.Linear(1, 1)
    everything = nn.ModuleDict({"detector": detector, "extras": extras})
    before = copy.deepcopy(everything.state_dict())

    def loss(_):
        return {"slope 1": sum(parameter.sum() for parameter in everything.parameters())}

    schedule = replace(DESCENT, steps=1, backbone_rate=multiplier)
    run.train("w", schedule, loss, lambda *_: torch.zeros(1), extras=extras)
    slow = {id(parameter) for parameter in detector.backbone.parameters()}
    for name, parameter in everything.named_parameters():
        step = multiplier if id(parameter) in slow else 1
        torch.testing.assert_close(parameter.detach(), before[name] - step)


def test_steps_replay_until_their_inputs_change(make_run):
    computed = []

    def method(first, second):
        run = make_run(Settings())
        a = run.step("a", first, lambda: computed.append("a") or {"x": torch.rand(2)})
        between = torch.rand(1)
        b = run.step("b", second, lambda: computed.append("b") or {"x": torch.rand(2)})
        return torch.cat([a["x"], between, b["x"]])

    assert torch.equal(method(1, 1), method(1, 1))
    method(1, 2)
    method(2, 2)
    assert "".join(computed) == "ab" + "b" + "ab"


def test_training_follows_from_the_seed(make_run):
    settings, states = UnbiasedTeacher(schedule=replace(LEARN, steps=3, average=0.5)), []
    for folder, seed in ("a", 0), ("b", 0), ("c", 1):
        unbiased_teacher(run := make_run(settings, folder, seed=seed), settings)
        states.append(
            nn.utils.parameters_to_vector(p.contiguous() for p in run.detector.parameters())
        )
    assert torch.equal(states[0], states[1])
    assert not torch.equal(states[0], states[2])


@pytest.mark.parametrize("device", DEVICES)
def test_a_detector_learns_and_reports_in_the_pictures_own_frame(make_run, make_set, device):
    source_only(run := make_run(settings := Supervised(schedule=LEARN), device=device), settings)
    unseen = make_set(5, 6, (0, 1, 2))
    doubled = copy.copy(unseen)
    doubled.pictures = [replace(picture, size=(128, 64)) for picture in unseen.pictures]
    found = detect(run.detector, doubled, run.sizing, run.hardware)
    for image, objects in enumerate(unseen.objects):
        best = (found["score"] * (found["image"] == image)).argmax()
        assert found["label"][best] == objects.labels[0]
        assert iou(found["xyxy"][best][None], 2 * torch.from_numpy(objects.xyxy)) > 0.5


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_graphs_train_as_eager_steps_do(make_run):
    weights = []
    for graphs in True, False:
        schedule = Schedule(steps=6, rate=0.01, accumulate=2, average=0.5, graphs=graphs)
        settings = UnbiasedTeacher(schedule=schedule, threshold=0.2)
        start = (run := make_run(settings, device="cuda")).detector.head[1].weight.detach().clone()
        unbiased_teacher(run, settings)
        weights.append(run.detector.head[1].weight.detach() - start)
    assert (weights[0] - weights[1]).norm() < 0.05 * weights[1].norm()


@pytest.mark.parametrize("damaged", [False, True])
def test_an_interrupted_step_resumes_bit_for_bit(make_run, damaged):
    settings = UnbiasedTeacher(schedule=replace(LEARN, steps=6, average=0.5), threshold=0.2)
    unbiased_teacher(whole := make_run(settings, "whole"), settings)
    reported = []

    def interrupt_at_three(progress):
        reported.append(progress.done)
        if len(reported) == 3:
            raise KeyboardInterrupt

    def interruptible():
        run = make_run(settings)
        run.report, run.save_seconds = interrupt_at_three, 0
        return run

    with pytest.raises(KeyboardInterrupt):
        unbiased_teacher(run := interruptible(), settings)
    (checkpoint,) = run.folder.glob("*.checkpoint")
    if damaged:
        checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    unbiased_teacher(run := interruptible(), settings)
    assert reported == [1, 2, 3, *range(1 if damaged else 4, 7)]
    torch.testing.assert_close(
        run.detector.state_dict(), whole.detector.state_dict(), atol=0, rtol=0
    )
    assert not checkpoint.exists()
