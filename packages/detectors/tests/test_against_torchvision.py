"""With the same weights and settings, torchvision's Faster R-CNN finds the same boxes."""

from dataclasses import replace

import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops import MultiScaleRoIAlign

from missdet.detectors.batches import EMPTY, Images, concat
from missdet.detectors.faster_rcnn.model import FasterRcnn
from missdet.detectors.settings import DETECTORS

CLASSES, HEIGHT, WIDTH = 4, 256, 320


@pytest.fixture
def aligned_pooler(monkeypatch):
    def aligned(*args, **options):
        return torchvision.ops.roi_align(*args, **options, aligned=True)

    monkeypatch.setattr(torchvision.ops.poolers, "roi_align", aligned)


def reference():
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    model = FasterRCNN(
        backbone,
        CLASSES + 1,
        min_size=HEIGHT,
        max_size=WIDTH,
        rpn_pre_nms_top_n_test=60,
        rpn_post_nms_top_n_test=150,
        box_roi_pool=MultiScaleRoIAlign(["0", "1", "2", "3"], 7, 2),
    )
    for name, tensor in backbone.body.state_dict().items():
        if name.endswith(("running_var", "bn1.weight", "bn2.weight")):
            tensor.uniform_(0.6, 1.0)
    # Spread the scores, so that their order does not hang on rounding.
    model.roi_heads.box_predictor.cls_score.weight.data *= 4
    return model.eval()


def with_weights_of(theirs, file):
    classifier = {"fc.weight": torch.zeros(1000, 512), "fc.bias": torch.zeros(1000)}
    save_file(theirs.backbone.body.state_dict() | classifier, file)
    changes = {"backbone": "resnet18", "weights": str(file), "test_proposals": (60, 150)}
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
