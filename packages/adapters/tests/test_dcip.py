"""DCIP against Algorithm 1 and Eq. 12, worked through with plain gradient descent."""

import copy
from dataclasses import replace

import pytest
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from missdet.adapters.imagesets import Data
from missdet.adapters.methods import dcip as module
from missdet.adapters.methods.dcip import Dcip, TwoStage, dcip, learn_classes, two_stage
from missdet.adapters.settings import Schedule

RATE = 0.05
DESCENT = Schedule(batch=3, rate=RATE, momentum=0, weight_decay=0, clip=1e9)
SETTINGS = Dcip(schedule=DESCENT, class_epochs=2, domain_epochs=2, lambda_=0.5)


@pytest.fixture
def batches(monkeypatch):
    """The batches that each stage trains on, in order."""
    seen, original = {"S2": [], "T1": []}, module.predictor_data

    def recording(run, name, *rest):
        data = original(run, name, *rest)
        return data._replace(
            losses=lambda batch: seen[name[:2]].append(batch) or data.losses(batch)
        )

    monkeypatch.setattr(module, "predictor_data", recording)
    return seen


def theta(detector):
    return parameters_to_vector(detector.predictor().parameters()).detach().clone()


def summed_gradient(detector, at, batch):
    parameters = list(detector.predictor().parameters())
    vector_to_parameters(at.clone(), parameters)
    losses = detector.predictor_losses(batch, wide=False)
    return parameters_to_vector(torch.autograd.grad(losses.sum(), parameters)), len(losses)


def second_stage(detector, batches):
    at, fisher = theta(detector), 0
    for step, batch in enumerate(batches):
        gradient, size = summed_gradient(detector, at, batch)
        if step >= len(batches) / 2:
            fisher = fisher + gradient**2 / size
        at = at - RATE * gradient / size
    return at, fisher


def third_stage(detector, batches, at, strength, pivot):
    for batch in batches:
        gradient, size = summed_gradient(detector, at, batch)
        at = at - RATE * (gradient / size + 2 * strength * (at - pivot))
    return at


def test_f_sums_the_last_epochs_squared_gradients(make_run, batches):
    run = make_run(SETTINGS)
    base = copy.deepcopy(run.detector)
    fisher = learn_classes(run, SETTINGS)
    assert sorted(len(batch["labels"]) for batch in batches["S2"]) == [1, 1, 3, 3, 3, 3]
    after, expected = second_stage(base, batches["S2"])
    assert expected.max() > 1e-2
    torch.testing.assert_close(fisher, expected, rtol=1e-3, atol=1e-7)
    torch.testing.assert_close(theta(run.detector), after)


@pytest.mark.parametrize(("form", "batches_in_f"), [("sum", 1), ("mean", 3)])
def test_the_pivot_is_the_bases_predictor(make_run, batches, form, batches_in_f):
    run = make_run(settings := replace(SETTINGS, fisher=form))
    base, pivot = copy.deepcopy(run.detector), theta(run.detector)
    dcip(run, settings)
    after_s2, fisher = second_stage(base, batches["S2"])
    strength = 0.5 * fisher / batches_in_f
    right = third_stage(base, batches["T1"], after_s2, strength, pivot)
    wrong = third_stage(base, batches["T1"], after_s2, strength, after_s2)
    assert len(batches["T1"]) == 8
    torch.testing.assert_close(theta(run.detector), right)
    assert (right - wrong).abs().max() > 1e-3


def test_lambda_zero_is_two_stage(make_run):
    plain = TwoStage(schedule=DESCENT, class_epochs=2, domain_epochs=2)
    cases = (two_stage, plain), (dcip, replace(SETTINGS, lambda_=0)), (dcip, SETTINGS)
    results = []
    for number, (method, settings) in enumerate(cases):
        method(run := make_run(settings, folder=str(number)), settings)
        results.append(theta(run.detector))
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])


@pytest.mark.parametrize("store_gb", [2, 0])
@pytest.mark.parametrize(("wide", "changing"), [(False, {"predict"}), (True, {"predict", "head"})])
def test_nothing_outside_theta_changes(make_run, wide, changing, store_gb):
    schedule = replace(DESCENT, momentum=0.9, weight_decay=0.1)
    run = make_run(settings := replace(SETTINGS, schedule=schedule, wide=wide, store_gb=store_gb))
    before = copy.deepcopy(run.detector.state_dict())
    dcip(run, settings)
    after = run.detector.state_dict()
    assert {k.split(".")[0] for k in before if not torch.equal(before[k], after[k])} == changing


def test_a_sweep_of_lambda_learns_f_once(make_run, batches):
    for strength in 0.1, 1.0:
        dcip(make_run(settings := replace(SETTINGS, lambda_=strength)), settings)
    assert (len(batches["S2"]), len(batches["T1"])) == (6, 16)


def test_with_no_missing_class_only_t1_is_learnt(make_run, batches):
    run = make_run(SETTINGS)
    run.data = Data({"s2": run.data.s2.select([]), "target": run.data.target}, ())
    dcip(run, SETTINGS)
    assert (len(batches["S2"]), len(batches["T1"])) == (0, 8)
