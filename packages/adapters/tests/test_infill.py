import pytest
import torch

from missdet.adapters.batching import stream
from missdet.adapters.imagesets import Data
from missdet.adapters.methods.infill import Infill, fill, infill, pasting
from missdet.adapters.methods.joint import joint
from missdet.adapters.settings import Schedule
from missdet.detectors.settings import DETECTORS

MISSING = torch.tensor([False, False, True])


@pytest.fixture
def batches(make_set):
    """Target images of class 0, and donors of classes 1 and 2. A class fills its colour channel."""
    torch.manual_seed(0)
    sets = make_set(0, 300, (0,)), make_set(1, 12, (1, 1, 1, 2))
    return [stream(each, len(each), DETECTORS["plain"].sizing, False)(0, 0) for each in sets]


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
    patches = pasting.cut(pixels, torch.tensor([0, 0, 1, 1]), xyxy.flatten(0, 1), 16)
    torch.testing.assert_close(patches[1], pixels[0, :, 20:36, 30:46], atol=1e-4, rtol=0)
    used = torch.tensor([[True, True], [True, False]])
    torch.testing.assert_close(pasting.lay(pixels, patches, xyxy, used), pixels, atol=1e-4, rtol=0)


def test_matching_keeps_the_shape_and_takes_the_models_colours():
    torch.manual_seed(0)
    patch, model = torch.zeros(1, 3, 16, 16), 0.3 + 0.4 * torch.rand(1, 3, 16, 16)
    patch[..., 8:] = 1
    ranked, moved = pasting.match_ranks(patch, model), pasting.match_moments(patch, model)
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
