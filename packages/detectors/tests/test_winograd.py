"""Winograd convolutions against torch's own."""

import pytest
import torch
import torch.nn.functional as F

from missdet.detectors.ops import winograd

PLAIN = (1, 1), (1, 1), (1, 1), 1


def inputs(count, height, width, kernel=3):
    torch.manual_seed(0)
    x = torch.randn(count, 128, height, width).contiguous(memory_format=torch.channels_last)
    weight = torch.randn(136, 128, kernel, kernel) / 34
    return [each.requires_grad_() for each in (x, weight, torch.randn(136))]


@pytest.mark.parametrize(
    "shape",
    [(2, 16, 16), (3, 16, 16), (3, 13, 10), (4, 13, 10), (8, 5, 7), (48, 1, 1), (1, 3, 130)],
)
def test_results_and_gradients_are_those_of_the_direct_way(shape):
    given = inputs(*shape)
    ours = winograd.conv2d(*given, *PLAIN)
    direct = F.conv2d(*(each.double() for each in given), *PLAIN).float()
    assert "Winograd" in ours.grad_fn.name()
    pull = torch.randn_like(direct)
    found, expected = ([out, *torch.autograd.grad(out, given, pull)] for out in (ours, direct))
    for mine, theirs in zip(found, expected, strict=True):
        assert (mine - theirs).abs().max() < 2e-4 * theirs.std()


@pytest.mark.parametrize(
    ("kernel", "geometry"),
    [
        (3, ((2, 2), (1, 1), (1, 1), 1)),
        (3, ((1, 1), (0, 0), (1, 1), 1)),
        (3, ((1, 1), (2, 2), (2, 2), 1)),
        (1, PLAIN),
    ],
)
def test_other_convolutions_go_the_direct_way(kernel, geometry):
    given = inputs(2, 16, 16, kernel)
    assert torch.equal(winograd.conv2d(*given, *geometry), F.conv2d(*given, *geometry))


def test_detection_does_not_depend_on_the_size_of_a_batch():
    given = inputs(2, 16, 16)
    with torch.no_grad():
        assert torch.equal(winograd.conv2d(*given, *PLAIN), F.conv2d(*given, *PLAIN))
