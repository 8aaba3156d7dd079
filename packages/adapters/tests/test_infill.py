import numpy as np
import pytest
import torch

from missdet.adapters.batching import ImageStream
from missdet.adapters.imagesets import Data, ImageSet
from missdet.adapters.methods.infill import Infill, infill, patches, shapes_are_alike
from missdet.adapters.methods.infill.pasting import fill
from missdet.adapters.methods.joint import joint
from missdet.adapters.settings import Schedule
from missdet.detectors.settings import DETECTORS

MISSING = torch.tensor([False, False, True])


@pytest.fixture
def batches(make_set):
    """Target images of class 0, and donors of classes 1 and 2. A class fills its colour channel."""
    torch.manual_seed(0)
    sets = make_set(0, 300, (0,)), make_set(1, 12, (1, 1, 1, 2))
    return [ImageStream(each, len(each), DETECTORS["plain"].sizing, False)(0, 0) for each in sets]


def test_labels_follow_the_pasted_pixels_and_the_rest_stays(batches):
    target, s2 = batches
    images, truth = fill(target, s2, MISSING, Infill(style="none", replaced=0.5, missing_share=0.7))
    labels = truth.labels[:, 0]
    shares = labels.bincount() / len(labels)
    assert shares.tolist() == pytest.approx([0.5, 0.15, 0.35], abs=0.07)
    assert torch.equal(truth.labels[:, 1:], target.truth.labels[:, 1:])
    for pixels, before, box, label in zip(
        images.pixels, target.images.pixels, truth.xyxy[:, 0].int().tolist(), labels, strict=True
    ):
        inside = (slice(None), slice(box[1], box[3]), slice(box[0], box[2]))
        assert pixels[inside].mean((1, 2)).argmax() == label
        pixels[inside] = before[inside]
        assert torch.equal(pixels, before)


def test_a_patch_laid_where_it_was_cut_changes_nothing():
    pixels = torch.rand(2, 3, 40, 50)
    xyxy = torch.tensor([[[2.0, 3, 18, 19], [30, 20, 46, 36]], [[9, 9, 25, 25], [0, 0, 0, 0]]])
    cut = patches.cut(pixels, torch.tensor([0, 0, 1, 1]), xyxy.flatten(0, 1), 16)
    torch.testing.assert_close(cut[1], pixels[0, :, 20:36, 30:46], atol=1e-4, rtol=0)
    used = torch.tensor([[True, True], [True, False]])
    torch.testing.assert_close(patches.lay(pixels, cut, xyxy, used), pixels, atol=1e-4, rtol=0)


def test_matching_keeps_the_shape_and_takes_the_models_colours():
    torch.manual_seed(0)
    patch, model = torch.zeros(1, 3, 16, 16), 0.3 + 0.4 * torch.rand(1, 3, 16, 16)
    patch[..., 8:] = 1
    ranked, moved = patches.match_ranks(patch, model), patches.match_moments(patch, model)
    assert sorted(ranked.flatten(2)[0].T.tolist()) == sorted(model.flatten(2)[0].T.tolist())
    assert ranked.mean(1)[..., :8].max() < ranked.mean(1)[..., 8:].min()
    torch.testing.assert_close(
        *(torch.std_mean(x, (2, 3)) for x in (moved, model)), atol=1e-3, rtol=0
    )


def test_with_no_missing_class_it_is_joint(make_run):
    settings, states = Infill(schedule=Schedule(steps=2)), []
    for method in infill, joint:
        run = make_run(settings, method.__name__)
        sets = {"source": run.data.source, "s2": run.data.s2.select([]), "target": run.data.target}
        run.data = Data(sets, ())
        method(run, settings)
        states.append(run.detector.state_dict())
    torch.testing.assert_close(*states, atol=0, rtol=0)


def reshaped(images, heights):
    """The same pictures, whose boxes take these heights in turn."""
    objects = [
        found._replace(xyxy=np.float32([[0, 0, 14, heights[index % len(heights)]]]))
        for index, found in enumerate(images.objects)
    ]
    return ImageSet(images.pictures, objects)


@pytest.mark.parametrize(
    ("heights", "alike"), [((20,), True), ((18, 20, 22, 20, 2), True), ((6, 10, 15, 22, 30), False)]
)
def test_shapes_are_alike_where_most_are_near_the_median(make_set, heights, alike):
    assert shapes_are_alike(reshaped(make_set(0, 10, (0,)), heights)) is alike


def trained_images(run, settings):
    """The first step's labels, and how many steps the method stored."""
    seen, losses = [], run.detector.losses
    run.detector.losses = lambda features, truth: seen.append(truth) or losses(features, truth)
    infill(run, settings)
    return seen[0].labels[:, 0].tolist(), len(run.stored)


SHORT = {"schedule": Schedule(steps=1, batch=5), "translation": Schedule(steps=1)}


@pytest.mark.parametrize(
    ("way", "heights", "redraws"),
    [
        ("auto", (20,), False),
        ("auto", (6, 10, 15, 22, 30), True),
        ("paste", (6, 10, 15, 22, 30), False),
        ("redraw", (20,), True),
    ],
)
def test_the_way_follows_from_t1s_boxes_unless_it_is_set(make_run, way, heights, redraws):
    run = make_run(settings := Infill(way=way, **SHORT))
    sets = {name: getattr(run.data, name) for name in ("source", "s1", "s2")}
    run.data = Data(sets | {"target": reshaped(run.data.target, heights)}, (2,))
    labels, steps = trained_images(run, settings)
    assert (len(labels), steps) == ((10, 2) if redraws else (15, 1))


@pytest.mark.parametrize("with_s1", [True, False])
def test_the_redrawn_batch_is_of_s2_even_where_s1_is_empty(make_run, with_s1):
    run = make_run(settings := Infill(way="redraw", **SHORT))
    s1 = run.data.s1 if with_s1 else run.data.s1.select([])
    run.data = Data({"s1": s1, "s2": run.data.s2, "target": run.data.target}, (2,))
    assert trained_images(run, settings)[0].count(2) == 5
