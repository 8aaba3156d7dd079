from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from missdet.adapters.blocks.box_tables import labelled_by
from missdet.adapters.methods.dino_teacher import (
    DinoTeacher,
    cosine_distance,
    label_target,
    train_student,
)
from missdet.adapters.settings import Schedule
from missdet.detectors.batches import Images
from missdet.detectors.ops.geometry import iou

SETTINGS = DinoTeacher(
    labelling=Schedule(steps=200, optimiser="adam", rate=1e-3),
    zoom=2,
    threshold=0.5,
    width=8,
)
ONE_BOX = {
    "image": torch.tensor([2]),
    "label": torch.tensor([1]),
    "xyxy": torch.tensor([[9.0, 5, 23, 25]]),
}


@pytest.fixture
def run(make_run, tiny_vit):
    run = make_run(replace(SETTINGS, labeller=tiny_vit, aligner=tiny_vit))
    run.models = {tiny_vit: Path(tiny_vit.removeprefix("local-dir:"))}
    return run


def test_the_distance_is_of_directions_and_leaves_out_padding():
    wanted = torch.tensor([[1.0, 1, 1, 1], [0, 0, 0, 0]]).view(1, 2, 1, 4)
    projected = torch.tensor([[5.0, 0, -1, -1], [0, 2, 0, 0]]).view(1, 2, 1, 4)
    images = Images(torch.zeros(1, 3, 16, 64), torch.tensor([[48.0, 16]]))
    assert cosine_distance(projected, wanted, images).item() == pytest.approx((0 + 1 + 2) / 3)


def test_labels_are_in_the_pictures_frames_and_no_step_stores_the_vit(run, tmp_path):
    labels = label_target(run, run.settings, tmp_path / "maps")
    truth = [run.data.target.objects[image] for image in labels["image"]]
    boxes = torch.tensor([each.xyxy.tolist() for each in truth])
    assert len(labels["image"].unique()) >= 8
    assert (iou(boxes, labels["xyxy"][:, None]) > 0.5).float().mean() > 0.7
    assert not any(".network." in key for key in load_file(run.stored[0]))


def test_pseudo_labels_train_no_regression_and_alignment_reaches_the_backbone(run, tmp_path):
    losses = {}
    run.train = lambda _, schedule, loss, *streams, **options: losses.update(
        loss(*(draw(0, 0) for draw in streams))
    )
    train_student(run, run.settings, ONE_BOX, tmp_path / "maps")
    assert [name for name in losses if "target" in name] == ["target objectness", "target category"]
    losses["alignment"].sum().backward()
    assert all(parameter.grad.any() for parameter in run.detector.backbone.parameters())


def test_images_without_a_label_can_be_kept(make_set):
    images = labelled_by(ONE_BOX, make_set(0, 4, (0,)), keep_empty=True)
    assert [each.labels.tolist() for each in images.objects] == [[], [], [1], []]
