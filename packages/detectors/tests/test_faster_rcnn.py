from dataclasses import replace

import pytest
import timm
import torch
from safetensors.torch import save_file
from torchvision.ops import batched_nms, box_iou, roi_align

from missdet.detectors.backbones import Backbone
from missdet.detectors.batches import EMPTY, Boxes, Features, Images, concat
from missdet.detectors.faster_rcnn.model import FasterRcnn
from missdet.detectors.ops import roi_align as pooling
from missdet.detectors.ops.fusing import FoldedConv, conv_relu
from missdet.detectors.ops.geometry import decode, encode, iou
from missdet.detectors.ops.nms import nms
from missdet.detectors.ops.sampling import draw
from missdet.detectors.settings import DETECTORS

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_boxes(*shape, extent=60.0, side=30.0):
    corner = torch.rand(*shape, 2) * extent
    return torch.cat([corner, corner + 1 + torch.rand(*shape, 2) * side], -1)


def example():
    images = Images(torch.rand(2, 3, 32, 64), torch.tensor([[64.0, 32.0], [48.0, 32.0]]))
    xyxy = torch.tensor([[[4.0, 4, 18, 26], [30, 6, 44, 28]], [[10, 2, 24, 22], [0, 0, 0, 0]]])
    return images, Boxes(xyxy, torch.tensor([[0, 2], [1, EMPTY]]), torch.ones(2, 2))


def test_iou_and_deltas():
    a, b = random_boxes(7), random_boxes(7)
    torch.testing.assert_close(iou(a, b), box_iou(a, b))
    torch.testing.assert_close(decode(encode(a, b), b), a, atol=1e-3, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("boxes", "count"), [(5, 10), (70, 20), (3000, 150), (3000, 3000)])
def test_nms_equals_torchvision(device, boxes, count):
    xyxy, scores = random_boxes(3, boxes), torch.rand(3, boxes)
    groups, valid = torch.randint(3, (3, boxes)), torch.rand(3, boxes) < 0.9
    valid[2] = False
    inputs = [x.to(device) for x in (xyxy, scores, valid, groups)]
    kept, filled = (x.cpu() for x in nms(*inputs, 0.3, count))
    for image in range(3):
        index = valid[image].nonzero()[:, 0]
        order = batched_nms(xyxy[image, index], scores[image, index], groups[image, index], 0.3)
        assert kept[image][filled[image]].tolist() == index[order[:count]].tolist()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(6, 9), (24, 30)], ids=["dense", "sparse"])
def test_roi_align_equals_torchvision_forward_and_backward(device, shape):
    level = torch.randn(2, 5, *shape, device=device, requires_grad=True)
    boxes = random_boxes(2, 11, extent=4.0 * shape[0]).to(device) - 6  # some pass the edges
    ours = pooling.roi_align(Features([], [level], boxes[:, 0, :2]), boxes, (4,), 3)
    theirs = roi_align(level, list(boxes), 3, 1 / 4, 2, aligned=True)
    theirs = theirs.view(2, 11, 5, 3, 3).permute(0, 1, 3, 4, 2)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    weights = torch.randn_like(theirs)
    gradients = [torch.autograd.grad(out, level, weights)[0] for out in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


def test_sampled_anchors_get_the_dense_outputs_and_gradients():
    settings = replace(DETECTORS["resnet50-fpn"], backbone="resnet18", weights="none", channels=8)
    rpn = FasterRcnn(settings, 2).rpn
    sides = (16, 8, 4, 2, 1)
    maps = [torch.randn(2, 8, side, side + 1, requires_grad=True) for side in sides]
    dense = [
        rpn.output(rpn.conv(level).relu().permute(0, 2, 3, 1)).view(2, -1, 5) for level in maps
    ]
    dense = torch.cat(dense, 1)
    every = torch.arange(dense.shape[1]).expand(2, -1)
    logits, deltas = rpn(Features([], maps, torch.ones(2, 2)), every)
    sparse = torch.cat([logits[..., None], deltas], -1)
    torch.testing.assert_close(sparse, dense)
    weights, inputs = torch.randn_like(dense), [*maps, rpn.conv.weight]
    gradients = [torch.autograd.grad(out, inputs, weights) for out in (sparse, dense)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_sampling_keeps_its_share_and_fills_with_background():
    place = torch.arange(100).expand(3, -1)
    foreground = place < torch.tensor([[50], [2], [0]])
    background = ~foreground & (place < torch.tensor([[90], [90], [5]]))
    index, rank = draw(foreground, background, 16, 0.25)
    assert (foreground.gather(1, index) & (rank >= 0)).sum(1).tolist() == [4, 2, 0]
    assert (background.gather(1, index) & (rank >= 0)).sum(1).tolist() == [12, 14, 5]
    assert all(len(set(row)) == 16 for row in index.tolist())


def test_a_box_weight_scales_only_its_own_losses():
    detector, (images, truth) = FasterRcnn(DETECTORS["plain"], 3), example()

    def losses(weight):
        torch.manual_seed(1)
        weights = torch.tensor([[weight, weight], [1.0, 1.0]])
        return detector.losses(detector.features(images), truth._replace(weights=weights))

    none, once, twice = losses(0.0), losses(1.0), losses(2.0)
    assert none.box[0] == none.anchor_box[0] == 0 < once.box[0]
    assert none.category[0] > 0  # the background still counts
    for zero, one, two in zip(none.values(), once.values(), twice.values(), strict=True):
        torch.testing.assert_close(two - one, one - zero)
        assert one[1] == two[1]


def test_an_image_without_boxes_trains_as_background():
    detector, (images, truth) = FasterRcnn(DETECTORS["plain"], 3), example()
    empty = truth._replace(labels=torch.full_like(truth.labels, EMPTY))
    losses = detector.losses(detector.features(images), empty)
    losses.total().sum().backward()
    assert losses.box.tolist() == losses.anchor_box.tolist() == [0, 0]
    assert (losses.category > 0).all()
    assert all(p.grad.isfinite().all() for p in detector.parameters())


def test_every_parameter_learns_in_bf16_while_boxes_stay_float32():
    detector, (images, truth) = FasterRcnn(DETECTORS["plain"], 3), example()
    with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
        features = detector.features(images)
        found, loss = detector.detect(features), detector.losses(features, truth).total().sum()
    loss.backward()
    assert found.xyxy.dtype == found.scores.dtype == loss.dtype == torch.float32
    assert all(p.grad.abs().sum() > 0 for p in detector.parameters())


def test_concat_pads_with_empty_slots():
    images, truth = example()
    one = Boxes(*(field[:1, :1] for field in truth))
    assert concat(one, truth).labels.tolist() == [[0, EMPTY], [0, 2], [1, EMPTY]]
    small = Images(images.pixels[..., :16, :24], images.sizes)
    assert concat(small, images).pixels.shape == (4, 3, 32, 64)


def test_folding_and_freezing_keep_a_resnet_as_it_was(tmp_path):
    original = timm.create_model("resnet18").eval()
    for name, tensor in original.state_dict().items():
        if "bn" in name and tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    save_file(original.state_dict(), file := tmp_path / "resnet18.safetensors")
    settings = replace(DETECTORS["resnet18-s8"], weights=str(file), frozen_stride=4)
    backbone, pixels = Backbone(settings, load=True).train(), torch.rand(1, 3, 32, 32)
    expected = original.forward_intermediates((pixels - backbone.mean) / backbone.std)[1][3]
    actual = backbone(Images(pixels, torch.tensor([[32.0, 32.0]])))[-1]
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)
    assert isinstance(backbone.body.conv1, FoldedConv)
    trained = {name.split(".")[1] for name, p in backbone.named_parameters() if p.requires_grad}
    assert trained == {"layer2", "layer3"}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("with_shortcut", [False, True])
def test_the_fused_convolution_equals_its_parts(device, with_shortcut):
    shapes = (2, 16, 9, 12), (32, 16, 3, 3), (32,), (2, 32, 5, 6)
    # Small whole numbers are exact in bf16, so no ReLU flips on rounding.
    inputs = [torch.randint(-1, 2, shape, device=device).float() for shape in shapes]
    inputs = [x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in inputs]
    x, weight, bias, shortcut = (tensor.requires_grad_() for tensor in inputs)
    expected = (torch.conv2d(x, weight, bias, 2, 1) + shortcut * with_shortcut).relu()
    with torch.autocast(device, torch.bfloat16):
        added = shortcut if with_shortcut else None
        actual = conv_relu(x, weight, bias, ((2, 2), (1, 1), (1, 1), 1), added).float()
    torch.testing.assert_close(actual, expected)
    used = inputs[: 3 + with_shortcut]
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), used) for y in (actual, expected)))
