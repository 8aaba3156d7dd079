from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from missdet.adapters.batching import ImageStream
from missdet.adapters.blocks.cropping import windows
from missdet.adapters.blocks.translation.training import Translating, learn_translator
from missdet.adapters.blocks.translation.translator import REACH, Translator, bands, look
from missdet.adapters.imagesets import Data, ImageSet, Picture
from missdet.adapters.methods.domain_transfer import domain_transfer
from missdet.adapters.settings import Schedule
from missdet.detectors.batches import Images


def short(steps):
    translation = replace(Translating.translation, steps=steps, batch=16, average=0.8)
    return Translating(schedule=Schedule(steps=2), translation=translation)


def random_translator():
    torch.manual_seed(0)
    translator = Translator()
    for parameter in translator.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return translator


def lightened(images, amounts):
    """Without labels. Each image is moved towards white by one of the amounts, in turn."""
    pictures = []
    for index, picture in enumerate(images.pictures):
        amount = amounts[index % len(amounts)]
        pixels = np.uint8(255 * amount + (1 - amount) * np.asarray(picture.open()))
        name = f"{picture.digest} {amount}"
        pictures.append(Picture(name, picture.size, lambda pixels=pixels: Image.fromarray(pixels)))
    return ImageSet(pictures)


def test_it_learns_each_of_two_looks_and_leaves_objects_where_they_are(make_run, make_set):
    run = make_run(settings := short(150))
    target = lightened(make_set(5, 16, (0, 1)), (0, 0.6))
    translator = learn_translator(run, settings, run.data.s1, target)
    unseen = ImageStream(run.data.s2, 4, run.sizing, False)(0, 0)
    means = []
    for first in 0, 1:
        models = ImageStream(target.select(range(first, 16, 2)), 4, run.sizing, False)(0, 0).images
        drawn = translator.redraw(unseen.images, models).pixels
        means.append((drawn.mean().item(), models.pixels.mean().item()))
        for pixels, box in zip(drawn, unseen.truth.xyxy[:, 0].int().tolist(), strict=True):
            assert pixels[2, box[1] : box[3], box[0] : box[2]].mean() > pixels[2].mean() + 0.05
    for drawn, wanted in means:
        assert drawn == pytest.approx(wanted, abs=0.15)


def test_padding_changes_neither_the_look_nor_the_drawing():
    translator, sizes = random_translator(), torch.tensor([[40.0, 36]])
    alone = Images(torch.rand(1, 3, 36, 40), sizes)
    padded = Images(F.pad(alone.pixels, (0, 24, 0, 28)), sizes)
    torch.testing.assert_close(look(padded), look(alone))
    expected, found = (translator.redraw(each, each).pixels for each in (alone, padded))
    assert (expected - alone.pixels).abs().mean() > 0.02
    assert not found[..., 36:, :].any()
    assert not found[..., 40:].any()
    # Each blur repeats its own last pixel at the canvas's edge, so the rim differs a little.
    torch.testing.assert_close(found[..., :36, :40], expected, atol=0.1, rtol=0)


def test_a_patch_has_the_bands_of_its_whole_image():
    torch.manual_seed(0)
    images = Images(torch.rand(1, 3, 64, 64), torch.tensor([[64.0, 64]]))
    side, inner = 16 + 2 * REACH, slice(REACH, -REACH)
    wide = windows(images, torch.tensor([0]), torch.tensor([[20, 25]]) - REACH, side, side)
    torch.testing.assert_close(bands(wide)[:, inner, inner], bands(images.pixels)[:, 25:41, 20:36])


def test_it_draws_the_same_under_autocast():
    translator, images = (
        random_translator(),
        Images(torch.rand(2, 3, 8, 8), torch.full((2, 2), 8.0)),
    )
    with torch.autocast("cpu", torch.bfloat16):
        found = translator.redraw(images, images).pixels
    assert torch.equal(found, translator.redraw(images, images).pixels)


def test_domain_transfer_trains_on_redrawn_images_without_the_targets_labels(make_run, make_set):
    run = make_run(settings := short(60))
    run.data = Data({"source": run.data.source, "target": lightened(make_set(5, 8, (0,)), (0.6,))})
    seen = []
    run.detector.backbone.register_forward_pre_hook(lambda _, given: seen.append(given[0].pixels))
    domain_transfer(run, settings)
    plain = run.stream(run.data.source)(0, 0).images.pixels
    assert len(seen) == 2
    assert min(pixels.mean() for pixels in seen) > plain.mean() + 0.2


def test_images_smaller_than_a_patch_train(make_run, make_set):
    run = make_run(settings := short(2))
    run.sizing = replace(run.sizing, short=(6,), long=12)
    translator = learn_translator(run, settings, make_set(0, 1, (0,)), make_set(1, 1, (1,)))
    assert all(parameter.isfinite().all() for parameter in translator.parameters())
