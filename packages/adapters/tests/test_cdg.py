from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.decomposition import sparse_encode
from sklearn.linear_model import Ridge
from torchvision.ops import box_iou

from missdet.adapters.blocks import pseudo_labels
from missdet.adapters.blocks.box_tables import labelled_by, rows
from missdet.adapters.methods.cdg import Cdg, judge, margins, residual_weights
from missdet.adapters.methods.cdg.box_samples import background_boxes, background_proposals
from missdet.adapters.methods.cdg.dictionaries import (
    Coder,
    learn_dictionary,
    objective,
    sparse_codes,
)
from missdet.adapters.settings import Schedule
from missdet.adapters.supervised import Supervised, supervise
from missdet.detectors.batches import EMPTY, Boxes, Proposals


def units(count, seed=0, width=24):
    return F.normalize(torch.rand(count, width, generator=torch.Generator().manual_seed(seed)))


def test_eq_1_the_codes_are_scikit_learns():
    samples, atoms = units(30), units(8, 1)
    theirs = sparse_encode(samples.double().numpy(), atoms.double().numpy(), alpha=0.05 / 2)
    assert (theirs == 0).any()
    np.testing.assert_allclose(sparse_codes(samples, atoms, 0.05), theirs, atol=1e-4)


def test_eq_1_the_objective_falls_and_atoms_stay_unit():
    samples, values = units(80), []
    for alternations in 0, 1, 2, 5, 25:
        torch.manual_seed(0)
        atoms = learn_dictionary(samples, 8, 0.01, alternations)
        torch.testing.assert_close(atoms.norm(dim=1), torch.ones(8))
        values.append(objective(samples, atoms, sparse_codes(samples, atoms, 0.01), 0.01))
    assert (np.diff(values) < 0).all()
    # No 8 atoms can fit better than the 8 principal directions.
    floor = float(torch.linalg.svdvals(samples)[8:].square().sum())
    assert floor < values[-1] < 1.05 * floor + 0.01 * 80 * 1.5


def test_eq_1_by_hand_and_with_few_samples():
    codes = torch.tensor([[0.5, -0.25]])
    assert objective(torch.tensor([[0.6, 0.8]]), torch.eye(2), codes, 0.1) == pytest.approx(1.1875)
    assert learn_dictionary(units(3), 8, 0.01, 25).shape == (3, 24)
    assert learn_dictionary(units(0), 8, 0.01, 25).shape == (0, 24)


def test_eq_2_residuals_are_those_of_one_ridge_fit_over_all_dictionaries():
    dictionaries, samples = [units(5, 1), units(0), units(3, 2)], units(7)
    fit = Ridge(alpha=0.1, fit_intercept=False).fit(torch.cat(dictionaries).T, samples.T)
    codes = torch.from_numpy(fit.coef_).float().split([5, 0, 3], 1)
    expected = [(samples - p @ d).square().sum(1) for p, d in zip(codes, dictionaries, strict=True)]
    torch.testing.assert_close(
        Coder(dictionaries, 0.1).residuals(samples), torch.stack(expected, 1)
    )


def test_eq_3_the_margin_is_to_every_other_class_and_the_background():
    residuals = torch.tensor([[0.2, 0.9, 0.7], [0.2, 0.9, 0.25], [0.5, 0.3, 0.9]])
    own, margin = margins(residuals, torch.tensor([0, 0, 0]))
    assert own.tolist() == pytest.approx([0.2, 0.2, 0.5])
    assert margin.tolist() == pytest.approx([0.5, 0.05, -0.2])


def test_eq_4_weighs_the_source_by_mu_and_each_pseudo_box_by_its_own(make_run):
    def first_losses(mu, weight):
        settings = Cdg(schedule=Schedule(steps=1, batch=4), stages=1, epochs=0, mu=mu)
        run, seen = make_run(settings, f"{mu} {weight}"), []
        run.report = seen.append
        xyxy = torch.from_numpy(np.concatenate([each.xyxy for each in run.data.target.objects]))
        boxes = {"image": torch.arange(10), "xyxy": xyxy, "label": torch.zeros(10).long()}
        pseudo_labels.train_in_stages(
            run, settings, lambda: boxes | {"weight": torch.full((10,), weight)}, None
        )
        losses = seen[-1].losses
        return {
            domain: sum(loss for name, loss in losses.items() if name.startswith(domain))
            for domain in ("source", "target")
        }

    full, half, none = first_losses(1, 1.0), first_losses(2, 0.5), first_losses(3, 0.0)
    assert [half["source"], none["source"]] == pytest.approx([k * full["source"] for k in (2, 3)])
    assert 0 < none["target"] < full["target"]  # background still weighs 1
    assert half["target"] == pytest.approx((none["target"] + full["target"]) / 2)


def test_eq_5():
    weights = residual_weights(torch.tensor([0.3, 0.1, 0.5, 0.2]), 0.4)
    assert weights.tolist() == pytest.approx([0.8, 1, 0.6, 0.9])
    assert residual_weights(torch.tensor([0.3, 0.3]), 0.4).tolist() == [1, 1]
    assert residual_weights(torch.zeros(0), 0.4).tolist() == []


def test_an_epoch_is_the_smaller_set_and_images_without_a_box_are_skipped(make_run, caplog):
    settings = Cdg(schedule=Schedule(batch=2), stages=1, epochs=2)
    xyxy = torch.tensor([[1.0, 1, 9, 9]]).repeat(4, 1)
    boxes = {"image": torch.tensor([7, 2, 7, 4]), "xyxy": xyxy, "label": torch.tensor([0, 1, 2, 0])}
    run, seen = make_run(settings), []
    run.report = seen.append
    labelled = labelled_by(boxes, run.data.target)
    assert labelled.pictures == run.data.target.select([2, 4, 7]).pictures
    assert [each.labels.tolist() for each in labelled.objects] == [[1], [0], [0, 2]]
    pseudo_labels.train_in_stages(run, settings, lambda: boxes, None)
    assert seen[-1].total == 2 * 2

    settings = replace(settings, schedule=Schedule(steps=1), epochs=0)
    pseudo_labels.train_in_stages(run, settings, lambda: rows(boxes, torch.arange(0)), None)
    assert {name.split()[0] for name in seen[-1].losses} == {"source", "gradient"}
    assert "no pseudo box" in caplog.text


def test_background_boxes_barely_touch_the_truth():
    torch.manual_seed(0)
    xyxy = torch.tensor([[10.0, 10, 30, 40], [25, 20, 60, 50], [0, 0, 0, 0]]).repeat(2, 1, 1)
    truth = Boxes(xyxy, torch.tensor([[0, 1, EMPTY], [EMPTY] * 3]), torch.ones(2, 3))
    boxes, filled = background_boxes(truth, torch.tensor([[80.0, 60]] * 2), 20)
    assert filled.sum(1).tolist() == [20, 0]
    best = box_iou(boxes[0], xyxy[0, :2]).amax(1)
    assert 0 < best.min() <= best.max() <= 0.1


def test_the_authors_backgrounds_are_the_best_proposals_that_touch_no_object():
    truth = Boxes(torch.tensor([[[0.0, 0, 10, 10]]]), torch.tensor([[0]]), torch.ones(1, 1))
    lefts = torch.tensor([[9.0, 30, 20, 40]])[..., None]
    xyxy = torch.cat([lefts, 0 * lefts, lefts + 5, 0 * lefts + 5], -1)
    boxes, filled = background_proposals(truth, Proposals(xyxy, lefts[..., 0] < 40), 3)
    assert boxes[filled][:, 0].tolist() == [30, 20]


def test_kept_candidates_are_the_true_objects_in_their_pictures_frames(make_run, make_set):
    schedule = Schedule(steps=400, optimiser="adamw", rate=3e-4, backbone_rate=1, warmup=20)
    run = make_run(learning := Supervised(schedule=schedule))
    supervise(run, "source", learning, run.data.source)
    images = make_set(5, 9, (0, 1, 2))
    doubled = type(images)([replace(picture, size=(128, 64)) for picture in images.pictures])

    def judged(**settings):
        run.hardware.seed(0)
        sets = run.data.source, doubled
        cdg = Cdg(atoms=4, proposals=16, **settings)
        return judge(run.detector, *sets, run.sizing, run.hardware, cdg, tuple("rgb"))

    found = judged()
    assert 0 < found["kept"].sum() < len(found["kept"]) / 2
    for image, truth in enumerate(images.objects):
        kept = rows(found, found["kept"] & (found["image"] == image))
        best = kept["residual"].argmin()
        assert kept["label"][best] == truth.labels[0]
        assert box_iou(kept["xyxy"][best, None], 2 * torch.from_numpy(truth.xyxy)) > 0.5

    strict = judged(class_theta={"g": 9})
    assert torch.equal(strict["kept"], found["kept"] & (found["label"] != 1))
    torch.testing.assert_close(judged(squared=False)["residual"] ** 2, found["residual"])
    with pytest.raises(ValueError, match="'red' is not among r, g, b"):
        judged(class_theta={"red": 0.2})

    authors = judged(rescore=True, background="proposals")
    first = rows(authors, authors["image"] == 0)
    features = run.detector.features(next(run.sweep(images.select([0]))).batch.images)
    chances = run.detector.predict(run.detector.box_features(features, first["xyxy"][None] / 2))[0]
    torch.testing.assert_close(
        first["score"], chances[0].softmax(-1).gather(1, first["label"][:, None])[:, 0]
    )
    assert authors["kept"].any()

    # With the one regressor copied for each class, every class's box is pooled by itself.
    regressor = run.detector.predict.regressor
    regressor.weight.data, regressor.bias.data = (
        regressor.weight.repeat(3, 1),
        regressor.bias.repeat(3),
    )
    run.detector.settings = replace(run.detector.settings, agnostic=False)
    run.detector.agnostic = False
    torch.testing.assert_close(judged(), found, atol=1e-4, rtol=1e-4)
    again = judged(rescore=True, background="proposals")
    torch.testing.assert_close(again, authors, atol=1e-4, rtol=1e-4)
