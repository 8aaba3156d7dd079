import copy

import pytest
import torch

from missdet.adapters.blocks.teacher import Lesson, Teaching, hard_losses, hard_views, teach
from missdet.adapters.methods.aldi import Aldi, aldi, distil, mask
from missdet.adapters.settings import Schedule
from missdet.detectors.batches import Images


def test_the_teacher_is_the_students_average_and_is_the_result(make_run):
    plain = Schedule(steps=3, rate=1, momentum=0, weight_decay=0, average=0.75)
    run, seen = make_run(settings := Teaching(schedule=plain)), []

    def study(lesson):  # the student's bias goes 0, 1, 2, 3
        seen.append(lesson.teacher.predict.classifier.bias[0].item())
        return {"fall": -run.detector.predict.classifier.bias[0]}

    teach(run, settings, study)
    assert seen == [0, 0.25, 0.75 * 0.25 + 0.25 * 2]
    assert run.detector.predict.classifier.bias[0] == 0.75 * 0.6875 + 0.25 * 3


@pytest.fixture
def run(make_run):
    return make_run(Aldi())


@pytest.fixture
def lesson(run):
    """With the true boxes as the teacher's labels."""
    source, target = (run.stream(images)(0, 0) for images in (run.data.source, run.data.target))
    teacher = copy.deepcopy(run.detector)
    seen = teacher.features(target.images)
    return Lesson(source.images, source.truth, target.images, target.truth, teacher, seen)


def test_hard_labels_train_no_regression(run, lesson):
    losses = hard_losses(run, lesson, run.detector.features(hard_views(run, lesson)), 1)
    on_source = dict.fromkeys(("objectness", "anchor_box", "category", "box"), 8)
    counts = {f"source {name}": count for name, count in on_source.items()}
    counts |= {"target objectness": 4, "target category": 4}
    assert {name: len(term) for name, term in losses.items()} == counts
    (losses["target objectness"] + losses["target category"]).sum().backward()
    assert run.detector.predict.classifier.weight.grad.any()
    assert run.detector.predict.regressor.weight.grad is None


def test_a_student_like_its_teacher_has_nothing_to_learn(run, lesson):
    distil(run.detector, run.detector.features(lesson.target), lesson).total().sum().backward()
    assert max(p.grad.abs().max() for p in run.detector.parameters()) < 1e-5
    assert all(p.grad is None for p in lesson.teacher.parameters())


@pytest.mark.parametrize(("favoured", "box"), [(0, 4 * 0.5 * 0.25), (3, 0)])
def test_soft_losses_by_hand(run, lesson, favoured, box):
    for detector in run.detector, lesson.teacher:
        for layer in detector.predict, detector.rpn.output:
            for parameter in layer.parameters():
                parameter.data.zero_()
    chances = torch.full((4,), 0.1).index_fill(0, torch.tensor(favoured), 0.7)
    lesson.teacher.predict.classifier.bias.data = chances.log()
    lesson.teacher.predict.regressor.bias.data += 0.5
    run.detector.predict.classifier.bias.data = torch.tensor([0.4, 0.1, 0.1, 0.4]).log()
    losses = distil(run.detector, run.detector.features(lesson.target), lesson)
    expected = [0.693147, 0, 0.8 * 0.916291 + 0.2 * 2.302585, box]
    assert [loss.mean().item() for loss in losses.values()] == pytest.approx(expected, rel=1e-5)


def test_the_mask_zeroes_whole_blocks():
    torch.manual_seed(0)
    pixels = mask(Images(torch.ones(50, 3, 20, 30), torch.ones(50, 2)), 8, 0.3).pixels
    corners = pixels[:, :1, ::8, ::8]
    spread = corners.repeat_interleave(8, 2).repeat_interleave(8, 3)[..., :20, :30]
    assert torch.equal(pixels, spread.expand_as(pixels))
    assert corners.mean() == pytest.approx(0.7, abs=0.06)


def test_aldi_weighs_each_domain_by_a_half(run, lesson, monkeypatch):
    losses = {}
    monkeypatch.setattr(
        "missdet.adapters.methods.aldi.teach", lambda *all: losses.update(all[2](lesson))
    )
    monkeypatch.setattr("missdet.adapters.methods.aldi.distil", lambda *_: {"box": torch.ones(4)})
    run.detector.losses = lambda *_: {"box": torch.ones(4)}
    aldi(run, run.settings)
    assert {name: term.mean() for name, term in losses.items()} == {
        "source box": 0.5,
        "target box": 0.5,
    }


@pytest.mark.parametrize("settings", [Teaching(), Aldi()])
def test_a_teacher_warms_up_from_below_the_burn_ins_learning_rate(settings):
    assert settings.schedule.rate_at(0) < 1e-3 < settings.schedule.rate_at(1000)
