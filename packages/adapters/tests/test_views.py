import numpy as np
import pytest
import torch

from missdet.adapters.augment import strong
from missdet.adapters.batching import Epochs, ImageStream, collate
from missdet.adapters.errors import AccessError
from missdet.adapters.imagesets import ImageSet
from missdet.adapters.settings import Augment
from missdet.detectors.batches import Images
from missdet.detectors.settings import Sizing

SIZING = Sizing(short=(64,), test_short=64, long=200, pad=48)
NOTHING = {"jitter": 0, "hue": 0, "grey": 0, "blur": 0, "erase": 0}


def test_boxes_follow_their_pixels_through_resize_flip_and_padding(make_set):
    images = make_set(0, 4, (0,))
    batch = collate(images, 64, SIZING, np.array([False, True, False, True]))
    assert batch.raw.shape == (4, 3, 96, 144)
    assert batch.sizes.tolist() == [[128, 64]] * 4
    for raw, xyxy in zip(batch.raw, batch.truth.xyxy, strict=True):
        y, x = (raw[0] > 160).nonzero().T
        assert xyxy[0].tolist() == [x.min(), y.min(), x.max() + 1, y.max() + 1]


@pytest.mark.parametrize(("fill", "drawn"), [(True, 12), (False, 10)])
def test_each_epoch_visits_every_item_in_a_new_order(fill, drawn):
    epochs = Epochs(np.zeros(10), 4, fill)
    first, second = (np.concatenate([epochs(7, at + i) for i in range(3)]) for at in (0, 3))
    assert len(first) == drawn
    assert set(first) == set(second) == set(range(10))
    assert first.tolist() != second.tolist()
    assert Epochs(np.zeros(10), 4, fill)(7, 4).tolist() == epochs(7, 4).tolist()


def test_a_track_can_forbid_flips(make_set):
    images = make_set(0, 1, (0,))

    def positions(flip):
        draw = ImageStream(images, 1, SIZING, flip)
        return {draw(0, at).truth.xyxy[0, 0, 0].item() for at in range(20)}

    assert (len(positions(False)), len(positions(True))) == (1, 2)


def test_an_unlabelled_batch_has_no_truth(make_set):
    batch = ImageStream(ImageSet(make_set(0, 2, (0,)).pictures), 2, SIZING, True)(0, 0)
    with pytest.raises(AccessError):
        _ = batch.truth


def changed_by(**settings):
    torch.manual_seed(0)
    images = Images(torch.rand(1000, 3, 20, 30), torch.tensor([[30.0, 20.0]]).expand(1000, 2))
    pixels = strong(images, Augment(**NOTHING | settings)).pixels
    assert 0 <= pixels.min() <= pixels.max() <= 1 + 1e-6
    return pixels, ((pixels - images.pixels).abs().amax(1) > 1e-4).float().mean((1, 2))


@pytest.mark.parametrize(
    ("setting", "share"),
    [
        ({}, 0),
        ({"jitter": 0.4}, 0.8),
        ({"hue": 0.1}, 0.8),
        ({"blur": 2}, 0.45),
        ({"erase": 0.2}, 0.9),
    ],
)
def test_each_part_of_the_strong_view_reaches_its_share_of_images(setting, share):
    assert (changed_by(**setting)[1] > 0).float().mean() == pytest.approx(share, abs=0.08)


def test_grey_and_the_size_of_erasings():
    assert changed_by(grey=1)[0].std(1).max() < 1e-6
    assert 0.1 < changed_by(erase=0.1)[1].max() < 0.33
