from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torchvision.ops import box_iou

from missdet.adapters.blocks import adversarial
from missdet.adapters.imagesets import ImageSet, Picture
from missdet.adapters.methods.d_adapt import DAdapt, crops, d_adapt, stored_regions
from missdet.adapters.methods.d_adapt.box_adaptor import BoxAdaptor, disparity_loss, refine
from missdet.adapters.methods.d_adapt.category_adaptor import (
    CategoryAdaptor,
    conditioned,
    relabel,
    source_rows,
    target_rows,
)
from missdet.adapters.methods.d_adapt.crops import Cutter
from missdet.adapters.methods.d_adapt.proposals import Proposed
from missdet.adapters.settings import Augment, Schedule
from missdet.detectors.batches import EMPTY, Boxes
from missdet.detectors.faster_rcnn.model import FasterRcnn
from missdet.detectors.settings import DETECTORS

BRISK = Schedule(steps=60, batch=16, optimiser="adam", rate=5e-3, backbone_rate=1, decay="cosine")
CATEGORY = CategoryAdaptor(
    schedule=BRISK,
    side=16,
    view=Augment(jitter=0, hue=0, grey=0, blur=0, erase=0),
    width=16,
    discriminator_widths=(8,),
    ignored_scores=(0, 0),
)
BOX = BoxAdaptor(pretraining=BRISK, schedule=BRISK, side=24, width=16, least_iou=0.1)


def shaken(images, each=10):
    """Proposals a few pixels off the true boxes, all said to be of class 0."""
    image = torch.arange(len(images)).repeat_interleave(each)
    true_xyxy, true_label = (
        torch.from_numpy(np.concatenate([found[field] for found in images.objects]))[image]
        for field in (0, 1)
    )
    xyxy = true_xyxy + 6 * torch.rand(len(image), 2).repeat(1, 2) - 3
    boxes = {"image": image, "xyxy": xyxy, "true_xyxy": true_xyxy, "true_label": true_label}
    boxes |= {"label": 0 * image, "score": torch.ones(len(image)), "detected": image >= 0}
    return Proposed(boxes | {"iou": box_iou(xyxy, true_xyxy).diagonal()}, Cutter(images))


def test_the_category_adaptor_corrects_the_detectors_labels(make_run):
    run = make_run(DAdapt())
    source, target = shaken(run.data.source), shaken(run.data.target)
    labels = relabel(run, 1, CATEGORY, run.detector.backbone, source, target)
    assert (labels == target.boxes["true_label"]).float().mean() > 0.9


def test_the_box_adaptor_moves_boxes_towards_their_objects(make_run):
    run = make_run(DAdapt())
    source, target = shaken(run.data.source), shaken(run.data.target)
    target.boxes["label"] = target.boxes["true_label"].clone()
    target.boxes["label"][:10] = 3  # relabelled as background
    settings = replace(BOX, pretraining=replace(BRISK, steps=300))
    refined = refine(run, 1, settings, run.detector.backbone, source, target)
    assert len(refined["xyxy"]) == 90
    after = box_iou(refined["xyxy"], refined["true_xyxy"]).diagonal()
    assert after.mean() > refined["iou"].mean() + 0.1


def test_the_disparity_loss_by_hand():
    first = torch.tensor([[1.0, 2, 3, 4], [0, 0, 0, 0]], requires_grad=True)
    second = torch.tensor([[1.5, 1, 3, 4.5], [1, -1, 2, 2]], requires_grad=True)
    loss = disparity_loss(first, second, 4)
    assert loss == 4 * 0.5 - 1.5
    loss.backward()
    assert first.grad is None
    assert second.grad.tolist() == [[1, -1, 0, 1], [-0.25, 0.25, -0.25, -0.25]]


def test_the_box_adaptors_features_get_a_tenth_of_the_ramp_reversed(make_run, monkeypatch):
    def gradient():
        run, found = make_run(DAdapt()), []
        run.iteration.fill_(1000)

        def train(name, schedule, loss, *streams, model, **options):
            if name == "box adaptor 1":
                loss(*(draw(0, 0) for draw in streams))["disparity"].backward()
                assert model.head.output.weight.grad is None
                found.append(model.shared[0].weight.grad)

        run.train = train
        refine(run, 1, BOX, run.detector.backbone, shaken(run.data.source), shaken(run.data.target))
        return found[0]

    reversed_ = gradient()
    monkeypatch.setattr(adversarial._Reversal, "apply", lambda x, strength: x)
    assert (reversed_ + 0.0462117 * gradient()).norm() < 1e-4 * reversed_.norm()


def test_cdan_reverses_the_features_gradient_and_sends_none_to_the_logits():
    features = torch.tensor([[1.0, 2]], requires_grad=True)
    logits = torch.tensor([[0.25, 0.75]]).log().requires_grad_()
    joint = conditioned(features, logits, 0.5)
    assert joint[0].tolist() == pytest.approx([0.25, 0.5, 0.75, 1.5])
    joint.sum().backward()
    assert features.grad[0].tolist() == pytest.approx([-0.5, -0.5])
    assert logits.grad is None


def test_which_proposals_the_category_adaptor_trains_on():
    boxes = {
        "row": torch.arange(8),
        "image": torch.tensor([3, 3, 3, 3, 3, 3, 1, 1]),
        "detected": torch.tensor([1, 1, 1, 1, 0, 0, 1, 0]).bool(),
        "label": torch.tensor([0, 1, 0, 0, 2, 2, 1, 2]),
        "score": torch.tensor([0.9, 0.8, 0.6, 0.2, 0.1, 0.7, 0.85, 0.95]),
        "iou": torch.tensor([0.9, 0.45, 0.3, 0.7, 0.0, 0.6, 0.5, 0.4]),
        "true_label": torch.ones(8).long(),
    }
    source = source_rows(boxes, CategoryAdaptor(per_image=2), 2)
    assert source["row"].tolist() == [0, 2, 4, 5, 7]
    assert source["label"].tolist() == [1, 2, 2, 1, 2]
    target = target_rows(boxes, CategoryAdaptor(per_image=2), 0.5)
    assert target["row"].tolist() == [0, 1, 5, 6, 7]
    assert target["label"].tolist() == [0, EMPTY, EMPTY, 1, 2]
    assert set(target_rows(boxes, CategoryAdaptor(), 0)["label"].tolist()) == {EMPTY}


def test_stored_boxes_are_the_regions_and_a_quarter_are_foreground():
    labels = torch.tensor([[0, 1] * 5 + [2] * 20 + [EMPTY] * 2, [1, 2] + [EMPTY] * 30])
    stored = Boxes(torch.rand(2, 32, 4), labels, torch.ones(2, 32))
    sample = stored_regions(stored, 16, 2)
    assert torch.equal(sample.labels, labels.gather(1, sample.places))
    assert torch.equal(sample.xyxy[0], stored.xyxy[0, sample.places[0]])
    assert [(sample.labels[0] < 2).sum(), (sample.labels[0] == 2).sum()] == [4, 12]
    assert sample.weights[1].sum() == 2


def test_a_crop_is_its_box_in_the_pictures_frame_and_zero_outside():
    pixels = np.arange(1, 1 + 8 * 8 * 3, dtype=np.uint8).reshape(8, 8, 3)
    cutter = Cutter(ImageSet([Picture("", (8, 8), lambda: Image.fromarray(pixels))]))
    boxes = {"image": torch.tensor([0]), "xyxy": torch.tensor([[0.0, 2, 4, 6]])}
    assert np.array_equal(cutter.cut(boxes, 4).raw[0], pixels[2:6, :4])
    padded = np.pad(pixels[:, :6], ((0, 0), (2, 0), (0, 0)))
    assert np.array_equal(cutter.cut(boxes, 8, context=2).raw[0], padded)
    halfway = cutter.cut(boxes | {"xyxy": boxes["xyxy"] + torch.tensor([0, 0.5, 0, 0.5])}, 4)
    assert np.array_equal(halfway.raw[0, 1:], pixels[3:6, :4] + 12)


def test_an_epoch_of_crops_decodes_each_picture_once_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(crops, "_WINDOW_BYTES", 5 * 4 * 8 * 8)
    opened = []
    picture = Picture("", (8, 8), lambda: opened.append(1) or Image.new("RGB", (8, 8)))
    cutter = Cutter(ImageSet([picture] * 40))
    row = torch.arange(240)
    boxes = {"row": row, "image": row // 6, "xyxy": torch.tensor([0.0, 0, 4, 4]).expand(240, 4)}
    draw = cutter.stream(boxes, 8, 4)
    epoch = torch.cat([draw(0, position).columns["row"] for position in range(30)])
    assert torch.equal(epoch.sort().values, row)
    assert len(opened) == 40
    assert cutter._decoded.cache_info().currsize == 10
    assert torch.equal(cutter.stream(boxes, 8, 4)(0, 7).columns["row"], epoch[56:64])
    assert not torch.equal(draw(0, 30).columns["row"], epoch[:8])


def test_the_adaptors_start_from_the_pretrained_weights_with_nothing_frozen(tmp_path):
    pretrained = timm.create_model("resnet10t").state_dict()
    save_file(pretrained, file := tmp_path / "model.safetensors")
    settings = replace(DETECTORS["resnet18-s8"], backbone="resnet10t", weights=str(file))
    backbone = FasterRcnn(replace(settings, frozen_stride=4), 3, load=False).starting_backbone(32)
    assert backbone.strides[-1] == 32
    assert all(torch.equal(x, pretrained[name]) for name, x in backbone.body.state_dict().items())
    assert all(parameter.requires_grad for parameter in backbone.parameters())


def test_a_run_stopped_in_any_adaptor_ends_as_an_unbroken_one(make_run):
    short = replace(BRISK, steps=2, batch=4)
    category, box = (
        replace(CATEGORY, schedule=short),
        replace(BOX, schedule=short, pretraining=short),
    )
    settings = DAdapt(schedule=short, rounds=2, category=category, box=box)
    d_adapt(whole := make_run(settings, "whole"), settings)
    stops = ["category adaptor 1", "box adaptor 1", "box pretraining 2", "detector 2"]

    def report(progress):
        if progress.step in stops:
            stops.remove(progress.step)
            raise KeyboardInterrupt

    def attempt():
        run = make_run(settings, "broken")
        run.report = report
        d_adapt(run, settings)
        return run.detector.state_dict()

    for _ in range(4):
        with pytest.raises(KeyboardInterrupt):
            attempt()
    torch.testing.assert_close(attempt(), whole.detector.state_dict(), rtol=0, atol=0)


def test_a_round_without_proposals_leaves_the_detector_and_says_so(make_run, caplog):
    settings = DAdapt(rounds=1, category=CATEGORY, box=BOX)
    run = make_run(settings)
    run.detector.rpn.output.bias.data[1::5] = 1e4  # every proposal lands outside its image
    before = {name: tensor.clone() for name, tensor in run.detector.state_dict().items()}
    d_adapt(run, settings)
    torch.testing.assert_close(run.detector.state_dict(), before)
    assert "no proposal on the target" in caplog.text
