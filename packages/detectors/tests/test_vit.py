import copy
from dataclasses import replace

import pytest
import timm
import torch
from safetensors.torch import save_file

from missdet.detectors.batches import Boxes, Images, concat
from missdet.detectors.build import build
from missdet.detectors.settings import DETECTORS, named
from missdet.detectors.vit import map_store

TINY = "test_vit"  # timm's own, of six narrow blocks
TRUTH = Boxes(torch.tensor([[[8.0, 4, 50, 40]]]), torch.tensor([[1]]), torch.ones(1, 1))


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    file = tmp_path_factory.mktemp("vit") / "weights.safetensors"
    save_file(timm.create_model(TINY).state_dict(), file)
    return replace(DETECTORS["dinov2-s"], backbone=TINY, weights=str(file))


def image(width, height, seed=0):
    levels = torch.randint(256, (1, 3, height, width), generator=torch.manual_seed(seed))
    pixels = torch.nn.functional.pad(levels / 255, (0, -width % 16, 0, -height % 16))
    return Images(pixels, torch.tensor([[width, height]]).float())


def counting(detector):
    calls = []
    detector.backbone.body.network.patch_embed.register_forward_hook(lambda *_: calls.append(1))
    return calls


def test_a_map_is_timms_whatever_else_is_in_the_batch(settings):
    backbone = build(settings, 2).eval().backbone
    small, large = image(64, 48), image(100, 90, 1)
    network = backbone.body.network
    tokens = network.forward_features((small.pixels - backbone.mean) / backbone.std)
    (both,) = backbone(concat(small, large))
    assert both.shape[2:] == (6, 7)
    torch.testing.assert_close(both[0, :, :3, :4].flatten(1).T, tokens[0, 1:], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("change", "trained"),
    [
        ({}, set()),
        ({"last_blocks": 2}, {"blocks.4", "blocks.5"}),
        ({"first_blocks": 1}, {"patch_embed.proj", "blocks.0"}),
        ({"lora_rank": 2}, {f"blocks.{number}" for number in range(6)}),
    ],
)
def test_only_what_the_settings_name_trains(settings, change, trained, tmp_path):
    detector, frozen = build(replace(settings, **change), 2), build(settings, 2)
    batch = image(64, 48)
    torch.testing.assert_close(detector.eval().backbone(batch), frozen.eval().backbone(batch))
    detector.backbone.body.store_maps(tmp_path, "")
    detector.losses(detector.train().features(batch), TRUTH).total().sum().backward()
    moved = [n for n, p in detector.backbone.body.network.named_parameters() if p.grad is not None]
    assert {".".join(name.split(".")[:2]) for name in moved} == trained
    assert all(name.endswith(("up", "down")) for name in moved) == (
        "lora_rank" in change or not moved
    )
    assert len(list(tmp_path.iterdir())) == (not trained)
    build(replace(settings, **change), 2, load=False).load_state_dict(detector.state_dict())


def test_a_stored_map_is_computed_once_for_all_who_have_the_same_weights(settings, tmp_path):
    first, second, other = (build(settings, classes).eval() for classes in (2, 3, 2))
    other.backbone.body.network.norm.weight.mul_(2)
    batch = concat(image(64, 48), image(100, 90, 1))
    (computed,) = first.backbone(batch)
    for detector in first, second, other:
        detector.backbone.body.store_maps(tmp_path, "")
    (stored,) = first.backbone(batch)
    torch.testing.assert_close(stored, computed, atol=5e-3, rtol=0)
    calls = counting(second)
    assert torch.equal(copy.deepcopy(second).backbone(batch)[0], stored)
    assert torch.equal(second.backbone(image(64, 48))[0], stored[:1, :, :3, :4])
    assert not calls

    files = sorted(tmp_path.iterdir())
    second.backbone(batch._replace(pixels=batch.pixels * 0.9))  # an augmented view
    assert (len(calls), sorted(tmp_path.iterdir())) == (2, files)
    files[0].write_bytes(files[0].read_bytes()[:-2] + b"\1\1")
    files[1].write_bytes(b"")
    assert torch.equal(second.backbone(batch)[0], stored)
    assert not torch.allclose(other.backbone(batch)[0], stored, atol=0.1)


def test_stored_maps_serve_a_cpu_in_bf16(settings, tmp_path):
    backbone = build(settings, 2).eval().backbone
    (expected,) = backbone(image(64, 48))
    backbone.body.store_maps(tmp_path, "")
    with torch.autocast("cpu", torch.bfloat16):
        (found,) = backbone(image(64, 48))
    assert list(tmp_path.glob("*.map"))
    assert (found - expected).norm() < 0.05 * expected.norm()


def test_the_store_stays_within_its_cap(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(map_store, "MOST_BYTES", 4000)
    for seeds in range(2), range(2, 6):
        backbone = build(settings, 2).eval().backbone
        backbone.body.store_maps(tmp_path, "")
        assert (
            backbone(concat(*(image(64, 48, seed) for seed in seeds)))[0].std((1, 2, 3)).min() > 0.5
        )
    assert 2000 < sum(file.stat().st_size for file in tmp_path.iterdir()) <= 4000


@pytest.mark.parametrize("name", [TINY, "vit_small_patch14_reg4_dinov2", "eva02_tiny_patch14_224"])
def test_a_vit_works_by_name_under_an_fpn(name):
    detector = build(replace(named(f"{name}-fpn"), weights="none", roi_samples=8), 2)
    features = detector.features(image(96, 64))
    assert [level.shape[3] for level in features.maps] == [24, 12, 6, 3, 2]
    assert detector.losses(features, TRUTH).total().isfinite().all()


def test_settings_that_would_do_nothing_are_refused(settings):
    with pytest.raises(ValueError, match="are for a ViT"):
        build(replace(DETECTORS["plain"], lora_rank=4), 2)
    with pytest.raises(ValueError, match="pass the 6"):
        build(replace(settings, first_blocks=4, last_blocks=4), 2)
