from dataclasses import replace

import pytest
import torch

from missdet.adapters.methods.mtor import Mtor, affinities, class_contrast, confident_mean, mtor
from missdet.adapters.settings import Augment

HIDDEN = torch.tensor([[[3.0, 0], [3, 4], [0, 2]]])


def test_the_graph_and_its_contrast_by_hand():
    assert affinities(HIDDEN)[0, 1].tolist() == pytest.approx([0.6, 1, 0.8])
    contrast = class_contrast(HIDDEN, torch.tensor([[0, 0, 1]]), margin=7)
    assert contrast[0, 0].tolist() == pytest.approx([0, 16 / 2, 7 - 13 / 2])


def test_only_confident_regions_count():
    confident = torch.tensor([[True, True, False], [False] * 3])
    assert confident_mean(torch.tensor([[1.0, 5, 9]] * 2), confident).tolist() == [2, 0]


@pytest.mark.parametrize(("jitter", "threshold"), [(0, 0), (0.9, 0), (0.9, 0.9)])
def test_a_student_like_its_teacher_differs_by_its_view_alone(make_run, jitter, threshold):
    run, losses = make_run(Mtor(threshold=threshold, proposals=8)), {}
    run.augment = replace(Augment(hue=0, grey=0, blur=0, erase=0), jitter=jitter)
    run.train = lambda _, schedule, loss, *streams, **options: losses.update(
        loss(*(draw(0, 0) for draw in streams))
    )
    mtor(run, run.settings)
    for name in "target region", "target inter-graph":
        assert (losses[name].sum() > 1e-8) == (jitter and not threshold)
    assert (losses["target intra-graph"].sum() > 0) == (not threshold)
