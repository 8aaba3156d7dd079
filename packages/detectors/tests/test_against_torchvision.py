"""With the same weights and settings, torchvision's Faster R-CNN finds the same boxes, and
has the same losses.
"""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
import torchvision
from safetensors.torch import save_file
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops import MultiScaleRoIAlign

from missdet.detectors.batches import EMPTY, Boxes, Images, concat
from missdet.detectors.faster_rcnn.model import FasterRcnn
from missdet.detectors.settings import DETECTORS

CLASSES, HEIGHT, WIDTH = 4, 256, 320


@pytest.fixture
def aligned_pooler(monkeypatch):
    def aligned(*args, **options):
        return torchvision.ops.roi_align(*args, **options, aligned=True)

    monkeypatch.setattr(torchvision.ops.poolers, "roi_align", aligned)


def reference(**options):
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    model = FasterRCNN(
        backbone,
        CLASSES + 1,
        min_size=HEIGHT,
        max_size=WIDTH,
        rpn_pre_nms_top_n_test=60,
        rpn_post_nms_top_n_test=150,
        box_roi_pool=MultiScaleRoIAlign(["0", "1", "2", "3"], 7, 2),
        **options,
    )
    for name, tensor in backbone.body.state_dict().items():
        if name.endswith(("running_var", "bn1.weight", "bn2.weight")):
            tensor.uniform_(0.6, 1.0)
    # Spread the scores, so that their order does not hang on rounding.
    model.roi_heads.box_predictor.cls_score.weight.data *= 4
    return model.eval()


def with_weights_of(theirs, file, **changes):
    classifier = {"fc.weight": torch.zeros(1000, 512), "fc.bias": torch.zeros(1000)}
    save_file(theirs.backbone.body.state_dict() | classifier, file)
    changes |= {"backbone": "resnet18", "weights": str(file), "test_proposals": (60, 150)}
    ours = FasterRcnn(replace(DETECTORS["resnet50-fpn"], **changes), CLASSES)

    state, source = ours.state_dict(), theirs.state_dict()
    for kind in "weight", "bias":
        their = {name.removesuffix(f".{kind}"): tensor for name, tensor in source.items()}
        mine = {"rpn.conv": their["rpn.head.conv.0.0"], "head.3": their["roi_heads.box_head.fc7"]}
        for level in range(4):
            mine[f"neck.lateral.{level}"] = their[f"backbone.fpn.inner_blocks.{level}.0"]
            mine[f"neck.smooth.{level}"] = their[f"backbone.fpn.layer_blocks.{level}.0"]
        logits, deltas = their["rpn.head.cls_logits"], their["rpn.head.bbox_pred"]
        outputs = torch.cat([logits.view(3, 1, -1), deltas.view(3, 4, -1)], 1)
        mine["rpn.output"] = outputs.flatten(0, 1).squeeze(1)
        fc6 = their["roi_heads.box_head.fc6"]  # they flatten channels first
        mine["head.1"] = fc6.view(-1, 256, 49).mT.flatten(1) if kind == "weight" else fc6
        # Their background comes first, and has deltas of its own.
        mine["predict.classifier"] = their["roi_heads.box_predictor.cls_score"].roll(-1, 0)
        mine["predict.regressor"] = their["roi_heads.box_predictor.bbox_pred"][4:]
        state |= {f"{name}.{kind}": tensor for name, tensor in mine.items()}
    ours.load_state_dict(state)
    return ours.eval()


@pytest.mark.usefixtures("aligned_pooler")
def test_detections_equal_torchvision(tmp_path):
    torch.manual_seed(0)
    theirs = reference()
    ours = with_weights_of(theirs, tmp_path / "backbone.safetensors")
    # The second image is narrower, so the batch has padding.
    pictures = [torch.rand(3, HEIGHT, WIDTH), torch.rand(3, HEIGHT, WIDTH - 50)]
    batch = concat(*(Images(x[None], torch.tensor([[x.shape[2], HEIGHT * 1.0]])) for x in pictures))
    with torch.no_grad():
        expected, found = theirs(pictures), ours.detect(ours.features(batch))
    for image, wanted in enumerate(expected):
        real = found.labels[image] != EMPTY
        assert len(wanted["labels"]) > 50
        assert (found.labels[image][real] + 1).tolist() == wanted["labels"].tolist()
        torch.testing.assert_close(found.scores[image][real], wanted["scores"], atol=1e-4, rtol=0)
        torch.testing.assert_close(found.xyxy[image][real], wanted["boxes"], atol=1e-2, rtol=0)


@pytest.mark.usefixtures("aligned_pooler")
def test_training_losses_and_gradients_equal_torchvision(tmp_path, monkeypatch):
    """Samples are so large that both sides take every candidate, and chance has no say."""
    torch.manual_seed(0)
    # Our box losses are L1, as detectron2's are; torchvision's are smooth below 1/9.
    monkeypatch.setattr(F, "smooth_l1_loss", lambda a, b, beta, **rest: F.l1_loss(a, b, **rest))
    every = 10**5
    theirs = reference(
        rpn_pre_nms_top_n_train=60,
        rpn_post_nms_top_n_train=150,
        rpn_batch_size_per_image=every,
        box_batch_size_per_image=every,
    ).train()
    counts = {"train_proposals": (60, 150), "anchor_samples": every, "roi_samples": every}
    ours = with_weights_of(theirs, tmp_path / "backbone.safetensors", **counts).train()
    pictures = torch.rand(2, 3, HEIGHT, WIDTH)
    xyxy = torch.tensor(
        [
            [[10.0, 21, 75, 90], [101, 40, 290, 230], [30, 150, 55, 199]],
            [[61, 33, 200, 131], [0, 0, 0, 0], [0, 0, 0, 0]],
        ]
    )
    truth = Boxes(xyxy, torch.tensor([[0, 3, 1], [2, EMPTY, EMPTY]]), torch.ones(2, 3))
    images = Images(pictures, torch.tensor([[WIDTH, HEIGHT * 1.0]] * 2))
    losses = ours.losses(ours.features(images), truth)
    losses.total().sum().backward()

    names = {"objectness": "loss_objectness", "anchor_box": "loss_rpn_box_reg"}
    names |= {"category": "loss_classifier", "box": "loss_box_reg"}
    assert losses.keys() == names.keys()
    for image, real in enumerate(truth.labels != EMPTY):  # torchvision's mean is over a batch
        target = {"boxes": xyxy[image, real], "labels": truth.labels[image, real] + 1}
        expected = theirs([pictures[image]], [target])
        sum(expected.values()).backward()
        for own, their in names.items():
            assert expected[their] > 0
            torch.testing.assert_close(losses[own][image], expected[their], atol=0, rtol=1e-3)
    for own, their in (
        ("backbone.body.layer2.0.conv1.weight", "backbone.body.layer2.0.conv1.weight"),
        ("rpn.conv.weight", "rpn.head.conv.0.0.weight"),
        ("head.3.weight", "roi_heads.box_head.fc7.weight"),
    ):
        found, expected = ours.get_parameter(own).grad, theirs.get_parameter(their).grad
        assert (found - expected).norm() < 5e-3 * expected.norm()
