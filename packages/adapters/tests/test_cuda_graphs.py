"""Which passes a GPU would replay, and its fall back to plain steps. The graphs are mocks."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from missdet.adapters import cuda_graphs
from missdet.adapters.batching import ImageStream
from missdet.adapters.cuda_graphs import Replayed
from missdet.adapters.imagesets import ImageSet, Objects, Picture
from missdet.adapters.settings import Schedule, Settings
from missdet.adapters.training.loop import Loop, Training
from missdet.adapters.training.shape_buckets import Passes, pixels
from missdet.detectors.batches import EMPTY
from missdet.detectors.settings import DETECTORS, Sizing


def photos(seed, count=1500):
    """Sized like VOC's: a long side of 500, a fifth upright, and a few crowded."""
    random, pictures, objects = np.random.default_rng(seed), [], []
    for number in range(count):
        short = int(random.choice([375, 333, random.integers(200, 500)]))
        size = (short, 500) if random.random() < 0.2 else (500, short)
        pictures.append(
            Picture(f"{seed} {number}", size, lambda: Image.new("RGB", (9, 9), "white"))
        )
        boxes = int(random.pareto(2) * 2 + 1)
        xyxy = np.float32([[10, 20, 90, 120]] * boxes)
        objects.append(Objects(xyxy, np.zeros(boxes, np.int64), np.ones(boxes, np.float32)))
    return ImageSet(pictures, objects)


def passes_of(count, sizing=DETECTORS["resnet101-c4"].sizing):
    return Passes([ImageStream(photos(n), 4, sizing, True) for n in range(count)], range(count))


@pytest.mark.parametrize("streams", [2, 3])
def test_nearly_every_pass_has_a_shape_seen_before(streams):
    passes = passes_of(streams)
    assert passes.fit_buckets(4000)
    least = list(map(passes.least_shape, range(4000)))
    padded = list(map(passes.bucket, least))
    assert len(set(padded)) <= 40 < cuda_graphs.MOST_GRAPHS < len(set(least))
    assert pixels(least) < pixels(padded) <= 1.15 * pixels(least)


def test_a_bucket_adds_only_padding():
    plain = passes_of(2, Sizing(short=(40, 48, 56), long=90, pad=8))
    bucketed = copy.copy(plain)
    assert bucketed.fit_buckets(1000)
    grown = 0
    for position in range(10):
        assert len({(b.raw.shape, b.truth.labels.shape) for b in bucketed(position)}) == 1
        for small, large in zip(plain(position), bucketed(position), strict=True):
            (height, width), slots = small.raw.shape[2:], small.truth.labels.shape[1]
            assert torch.equal(large.raw[..., :height, :width], small.raw)
            assert large.raw.sum() == small.raw.sum()
            assert torch.equal(large.sizes, small.sizes)
            assert torch.equal(large.truth.xyxy[:, :slots], small.truth.xyxy)
            assert (large.truth.labels[:, slots:] == EMPTY).all()
            grown += large.raw.numel() > small.raw.numel()
    assert grown


def test_a_short_run_of_many_shapes_does_without_graphs_and_padding():
    passes = passes_of(2)
    assert not passes.fit_buckets(60)
    assert passes.bucket(least := passes.least_shape(0)) == least


@pytest.mark.parametrize("failing_call", [1, 4])
def test_training_goes_on_without_graphs_when_memory_is_short(
    make_run, monkeypatch, caplog, failing_call
):
    """The failed pass has already added to the gradients, which must not count twice."""
    calls = []

    def short_of_memory(function, inputs):
        calls.append(outputs := function(inputs))
        if len(calls) == failing_call:
            raise torch.OutOfMemoryError
        return outputs

    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    monkeypatch.setattr(cuda_graphs, "MOST_GRAPHS", 0)
    monkeypatch.setattr(Replayed, "_aside", staticmethod(short_of_memory))
    schedule, states = replace(Schedule(), steps=3, accumulate=2, rate=0.01), []
    for graphs in True, False:
        run = make_run(Settings())

        def loss(batch, detector=run.detector):
            return detector.losses(detector.features(batch.images), batch.truth)

        training = Training("fit", schedule, loss, [run.stream(run.data.source)], run.detector)
        loop = Loop(training, run.hardware, 0, run.iteration)
        loop.backward = Replayed(loop._backward, graphs)
        for step in range(3):
            loop.step(loop._draw(step))
        assert not loop.backward.enabled
        states.append(run.detector.state_dict())
    assert len(calls) == failing_call
    assert caplog.text.count("without CUDA graphs") == 1
    torch.testing.assert_close(*states, atol=0, rtol=0)


def test_memory_that_is_short_without_graphs_is_an_error():
    def work():
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        Replayed(work, False).within_memory(work)
