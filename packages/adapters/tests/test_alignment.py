"""Gradient reversal, alone and in each method that uses it."""

import math

import pytest
import torch
from torch import nn

from missdet.adapters.blocks import adversarial
from missdet.adapters.blocks.adversarial import domain_loss, location_mean, ramp, reverse
from missdet.adapters.methods.adaptive_teacher import AdaptiveTeacher, adaptive_teacher
from missdet.adapters.methods.da_faster import DaFaster, da_faster
from missdet.adapters.methods.strong_weak import StrongWeak, _early_stage, strong_weak
from missdet.detectors.batches import Images


def test_reversal_keeps_values_and_scales_gradients():
    x = torch.tensor([1.0, -2], requires_grad=True)
    y = reverse(x, torch.tensor(0.25))
    assert torch.equal(y, x)
    y.square().sum().backward()
    assert x.grad.tolist() == [-0.5, 1]
    for step in 0, 300, 5000:
        expected = 2 / (1 + math.exp(-step / 1000)) - 1
        assert float(ramp(torch.tensor(float(step)), 1000)) == pytest.approx(expected, rel=1e-5)


def test_domain_losses_by_hand():
    logits = torch.full((2,), math.log(3))  # 3/4 for the target, said of a source and a target
    assert domain_loss(logits).tolist() == pytest.approx([math.log(4), math.log(4 / 3)])
    focal = [0.75**5 * math.log(4), 0.25**5 * math.log(4 / 3)]
    assert domain_loss(logits, 5).tolist() == pytest.approx(focal, rel=1e-5)


def test_padding_is_left_out_of_a_maps_mean():
    images = Images(torch.zeros(2, 3, 16, 32), torch.tensor([[32.0, 16], [12, 8]]))
    assert location_mean(torch.arange(8.0).expand(2, 8).view(2, 1, 2, 4), images).tolist() == [
        3.5,
        0.5,
    ]


def test_a_map_of_one_cell_gets_the_same_gradient_in_bf16():
    torch.manual_seed(0)
    discriminator, maps = adversarial.image_discriminator(64, (32,), 0), torch.randn(8, 64, 1, 1)
    gradients = []
    for bf16 in False, True:
        with torch.autocast("cpu", torch.bfloat16, bf16):
            loss = domain_loss(discriminator(maps)).mean()
        gradients += torch.autograd.grad(loss, next(discriminator.parameters()))
    assert (gradients[0] - gradients[1]).norm() < 0.3 * gradients[0].norm()


def test_a_frozen_stage_is_not_the_one_aligned(make_run):
    run = make_run(StrongWeak())
    assert _early_stage(run, 4) == 1
    for stage in 0, 1:
        run.detector.backbone.body[stage].requires_grad_(False)
    assert _early_stage(run, 4) == 2


@pytest.mark.parametrize(
    ("method", "settings", "name", "strength"),
    [
        (strong_weak, StrongWeak(), "local", 1),
        (strong_weak, StrongWeak(), "global", 1),
        (da_faster, DaFaster(), "image", 0.1),
        (da_faster, DaFaster(), "instance", 0.1),
        (da_faster, DaFaster(), "consistency", 0.1),
        (adaptive_teacher, AdaptiveTeacher(), "domain", 1),
    ],
)
def test_the_detector_climbs_the_loss_that_the_discriminator_descends(
    make_run, monkeypatch, method, settings, name, strength
):
    def gradients():
        run, found = make_run(settings), []

        def train(_, schedule, loss, *streams, extras, **options):
            loss(*(draw(0, 0) for draw in streams))[name].mean().backward()
            for module in run.detector, extras:
                grads = [p.grad for p in module.parameters() if p.grad is not None]
                found.append(nn.utils.parameters_to_vector(g.contiguous() for g in grads))

        run.train = train
        method(run, settings)
        return found

    detector, discriminator = gradients()
    monkeypatch.setattr(adversarial._Reversal, "apply", lambda x, strength: x)
    plain_detector, plain_discriminator = gradients()
    assert plain_detector.norm() > 0
    assert (detector + strength * plain_detector).norm() < 1e-4 * detector.norm()
    torch.testing.assert_close(discriminator, plain_discriminator)
