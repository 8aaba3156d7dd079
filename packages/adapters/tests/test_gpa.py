import itertools

import pytest
import torch

from missdet.adapters.methods.gpa import contrastive_losses, prototypes
from missdet.detectors.batches import Proposals
from missdet.detectors.ops.geometry import iou


def test_prototypes_merge_what_has_spread_over_each_images_graph():
    torch.manual_seed(0)
    corners = 10 * torch.rand(4, 5, 2)
    boxes = torch.cat([corners, corners + 8], -1)
    embedded, chances = torch.randn(4, 5, 6), torch.randn(4, 5, 3).softmax(-1)
    valid = (torch.arange(5) < 4).expand(4, 5)
    found = prototypes(embedded, chances, Proposals(boxes, valid))
    for domain, label in itertools.product(range(2), range(3)):
        features, weights = 0, 0
        for image in 2 * domain, 2 * domain + 1:
            graph, chance = iou(boxes[image, :4], boxes[image, :4]), chances[image, :4, label, None]
            features += (graph @ (chance * embedded[image, :4])).sum(0)
            weights += (graph @ chance).sum()
        torch.testing.assert_close(found[domain, label], features / weights)


def test_the_contrastive_losses_by_hand():
    both = torch.tensor([[0.0, 1], [0.5, 4]])[..., None].expand(2, 2, 7).requires_grad_()
    intra, inter = contrastive_losses(both, margin=2)
    assert intra.item() == pytest.approx((0.5**2 + 3**2) / 2)
    # Of the four pairs of different classes, two are nearer than the margin: by 1 and by 1.5.
    assert inter.item() == pytest.approx((1**4 + 1.5**4) / 2**2 / 4)
    assert torch.autograd.grad(inter, both)[0].isfinite().all()
