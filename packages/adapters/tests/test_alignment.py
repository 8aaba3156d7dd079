"""Gradient reversal, alone and in each method that uses it."""

import math

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from missdet.adapters.blocks import adversarial, alignment
from missdet.adapters.blocks.adversarial import domain_loss, location_mean, ramp, reverse
from missdet.adapters.blocks.alignment import aligned_views, early_stage
from missdet.adapters.blocks.cropping import equal_crops
from missdet.adapters.imagesets import Data, ImageSet, Objects, Picture
from missdet.adapters.methods import adaptive_teacher as teacher_module
from missdet.adapters.methods.adaptive_teacher import AdaptiveTeacher, adaptive_teacher
from missdet.adapters.methods.da_faster import DaFaster, da_faster
from missdet.adapters.methods.htcn import Htcn, RandomFusion, calibrated, htcn
from missdet.adapters.methods.maf import Maf, ScaleReduction, maf, weighted_reversal
from missdet.adapters.methods.strong_weak import StrongWeak, strong_weak
from missdet.adapters.settings import Schedule
from missdet.detectors.batches import Features, Images, concat


def test_reversal_keeps_values_and_scales_gradients():
    x = torch.tensor([1.0, -2], requires_grad=True)
    y = reverse(x, torch.tensor(0.25))
    assert torch.equal(y, x)
    y.square().sum().backward()
    assert x.grad.tolist() == [-0.5, 1]
    for step in 0, 300, 5000:
        expected = 2 / (1 + math.exp(-step / 1000)) - 1
        assert float(ramp(torch.tensor(float(step)), 1000)) == pytest.approx(expected, rel=1e-5)


def test_domain_losses_by_hand():
    logits = torch.full((2,), math.log(3))  # 3/4 for the target, said of a source and a target
    assert domain_loss(logits).tolist() == pytest.approx([math.log(4), math.log(4 / 3)])
    focal = [0.75**5 * math.log(4), 0.25**5 * math.log(4 / 3)]
    assert domain_loss(logits, 5).tolist() == pytest.approx(focal, rel=1e-5)


def test_padding_is_left_out_of_a_maps_mean():
    images = Images(torch.zeros(2, 3, 16, 32), torch.tensor([[32.0, 16], [12, 8]]))
    assert location_mean(torch.arange(8.0).expand(2, 8).view(2, 1, 2, 4), images).tolist() == [
        3.5,
        0.5,
    ]


def test_a_map_of_one_cell_gets_the_same_gradient_in_bf16():
    torch.manual_seed(0)
    discriminator, maps = adversarial.image_discriminator(64, (32,), 0), torch.randn(8, 64, 1, 1)
    gradients = []
    for bf16 in False, True:
        with torch.autocast("cpu", torch.bfloat16, bf16):
            loss = domain_loss(discriminator(maps)).mean()
        gradients += torch.autograd.grad(loss, next(discriminator.parameters()))
    assert (gradients[0] - gradients[1]).norm() < 0.3 * gradients[0].norm()


def test_a_frozen_stage_is_not_the_one_aligned(make_run):
    run = make_run(StrongWeak())
    assert early_stage(run, 4) == 1
    for stage in 0, 1:
        run.detector.backbone.body[stage].requires_grad_(False)
    assert early_stage(run, 4) == 2


@pytest.mark.parametrize(
    ("method", "settings", "name", "strength"),
    [
        (strong_weak, StrongWeak(), "local", 1),
        (strong_weak, StrongWeak(), "global", 1),
        (da_faster, DaFaster(), "image", 0.1),
        (da_faster, DaFaster(), "instance", 0.1),
        (da_faster, DaFaster(), "consistency", 0.1),
        (maf, Maf(), "stride 2", 0.1),
        (maf, Maf(), "stride 8", 0.1),
        *((htcn, Htcn(interpolate=False), name, 1) for name in ("local", "middle", "global")),
        (htcn, Htcn(interpolate=False, fused=16), "instance", 1),
        (adaptive_teacher, AdaptiveTeacher(), "domain", 1),
    ],
)
def test_the_detector_climbs_the_loss_that_the_discriminator_descends(
    make_run, monkeypatch, method, settings, name, strength
):
    def gradients():
        run, found = make_run(settings), []

        def train(_, schedule, loss, *streams, extras, **options):
            loss(*(draw(0, 0) for draw in streams))[name].mean().backward()
            for module in run.detector, extras:
                grads = [p.grad for p in module.parameters() if p.grad is not None]
                found.append(nn.utils.parameters_to_vector(g.contiguous() for g in grads))

        run.train = train
        method(run, settings)
        return found

    detector, discriminator = gradients()
    monkeypatch.setattr(adversarial._Reversal, "apply", lambda x, strength: x)
    plain_detector, plain_discriminator = gradients()
    assert plain_detector.norm() > 0
    assert (detector + strength * plain_detector).norm() < 1e-4 * detector.norm()
    torch.testing.assert_close(discriminator, plain_discriminator)


def noise(seed, size):
    """Pictures of one texture, so many that none comes twice and can be learnt by heart."""
    pixels = np.random.default_rng(seed).integers(160, 256, (160, size[1], size[0], 3), np.uint8)
    pictures = [
        Picture(f"noise {seed} {size} {n}", size, lambda each=each: Image.fromarray(each))
        for n, each in enumerate(pixels)
    ]
    box = Objects(np.float32([[4, 4, 18, 20]]), np.int64([0]), np.float32([1]))
    return ImageSet(pictures, [box] * len(pictures))


BRIEF = Schedule(steps=40, batch=4, optimiser="adam", rate=3e-3, backbone_rate=0)
WATCHING = {"schedule": BRIEF, "reversal": 0, "dropout": 0}
WIDTHS = {"local_widths": (16,), "global_widths": (16, 16)}
REGIONS = {"proposals": 8, "instance_widths": (32,)}


@pytest.mark.parametrize(
    ("method", "settings", "discriminators"),
    [
        (strong_weak, StrongWeak(**WATCHING, **WIDTHS), 2),
        (da_faster, DaFaster(**WATCHING, **REGIONS, image_widths=(16,)), 2),
        (maf, Maf(**WATCHING, **REGIONS, instance_reversal=0, stage_widths=(16,)), 4),
        (htcn, Htcn(**WATCHING, **WIDTHS, **REGIONS, fused=32, interpolate=False), 4),
        (adaptive_teacher, AdaptiveTeacher(schedule=BRIEF, widths=(16, 16)), 1),
    ],
)
def test_padding_does_not_give_the_domain_away(
    make_run, monkeypatch, method, settings, discriminators
):
    errors, right = adversarial.domain_errors, []

    def noted(logits):
        right.append((errors(logits) < 0).float().mean().item())
        return errors(logits)

    def accuracies(folder):
        run = make_run(settings, folder)
        run.data = Data({"source": noise(0, (64, 32)), "target": noise(1, (64, 22))})
        right.clear()
        method(run, settings)
        return np.reshape(right, (BRIEF.steps, discriminators))[-20:].mean(0)

    monkeypatch.setattr(adversarial, "domain_errors", noted)
    assert accuracies("cropped") == pytest.approx([0.5] * discriminators, abs=0.1)
    for module in alignment, teacher_module:
        monkeypatch.setattr(module, "equal_crops", concat)
    assert accuracies("padded").max() > 0.6


def test_crops_are_windows_of_the_size_that_a_pair_has_in_common():
    torch.manual_seed(0)
    columns = torch.arange(1.0, 9).expand(50, 3, 4, 8)
    wide = Images(columns, torch.tensor([[8.0, 4]] * 50))
    tall = Images(torch.ones(50, 3, 6, 5), torch.tensor([[5.0, 6]] * 50))
    cut = equal_crops(wide, tall)
    assert cut.sizes.unique(dim=0).tolist() == [[5, 4]]
    assert torch.equal(cut.pixels > 0, cut.inside().expand_as(cut.pixels))
    rows = cut.pixels[:50, 0, 0, :5].round().unique(dim=0)
    assert rows.tolist() == [list(range(start, start + 5)) for start in (1, 2, 3, 4)]


def test_images_of_one_size_need_no_crops(make_run):
    run = make_run(StrongWeak())
    images = run.stream(run.data.source, 2)(0, 0).images
    assert torch.equal(
        aligned_views(run, run.settings)(images, images)[0], images[0].repeat(2, 1, 1, 1)
    )


def test_mafs_scale_reduction_keeps_every_place():
    reduction = ScaleReduction(4, 2)
    reduction.narrow = nn.Identity()
    level = torch.arange(1.0, 17).view(1, 1, 4, 4)
    assert reduction(level)[0, :, 0, 1].tolist() == [3, 4, 7, 8]
    assert reduction(level[..., :3]).sum() == level[..., :3].sum()
    assert ScaleReduction(256, 4)(torch.zeros(1, 256, 8, 8)).shape == (1, 64 * 16, 2, 2)


def test_mafs_reversal_is_weighted_by_the_chance_of_the_true_domain():
    regions = torch.full((2, 1, 1), math.log(3), requires_grad=True)  # 3/4 for the target
    weighted_reversal(nn.Flatten(0), regions, 0.3).sum().backward()
    assert regions.grad.flatten().tolist() == pytest.approx([-0.3 / 4, -0.3 * 3 / 4])


def test_htcn_favours_sure_locations_and_unsure_images():
    features = Features([], [torch.ones(2, 1, 1, 2)], torch.ones(2, 2))
    locations, images = torch.tensor([0.0, 30]).expand(2, 1, 1, 2), torch.tensor([0.0, -30])
    sure_place, sure_image = 2 / (2 - math.log(2)), 1 / (1 + math.log(2))
    weights = calibrated(features, locations, images).maps[0].flatten().tolist()
    assert weights == pytest.approx([1, sure_place, sure_image, sure_place * sure_image])


def test_htcns_fusion_is_a_fixed_map_of_the_outer_product():
    fuse, regions, context = RandomFusion(3, 2, 5), torch.randn(1, 4, 3), torch.randn(1, 2)
    outer = regions[0, :, :, None] * context[0]
    expected = torch.einsum("rij,iw,jw->rw", outer, fuse.of_regions, fuse.of_context)
    torch.testing.assert_close(fuse(regions, context)[0], expected)
    assert not list(fuse.parameters())
