"""torchvision's FCOS (Tian et al., ICCV 2019) on a timm backbone, as a detector of your own."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.fcos import FCOS, FCOSHead
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import FeaturePyramidNetwork

from missdet.detectors.backbones import Backbone
from missdet.detectors.batches import EMPTY, Boxes, Detections, Features, Images, Losses
from missdet.detectors.interface import Detector
from missdet.detectors.ops.geometry import clip, take
from missdet.detectors.ops.nms import best_detections
from missdet.detectors.settings import BackboneSettings


@dataclass(frozen=True, kw_only=True)
class FcosSettings(BackboneSettings):
    backbone: str = "resnet18.tv_in1k"
    stride: int = 16
    frozen_stride: int = 0
    levels: int = 2  # of the pyramid, from the backbone's last stages
    channels: int = 96
    num_convs: int = 1  # in each of the head's two towers


class Fcos(Detector):
    backbone: Backbone

    def __init__(self, settings: FcosSettings, classes: int, load: bool = True) -> None:
        super().__init__()
        self.classes, self.backbone = classes, Backbone(settings, load)
        self.stage_strides, self.stage_channels = self.backbone.strides, self.backbone.channels
        self.strides = self.stage_strides[-settings.levels :]
        self.map_channels = (settings.channels,) * len(self.strides)
        widths = list(self.stage_channels[-settings.levels :])
        self.neck = FeaturePyramidNetwork(widths, settings.channels)
        # FCOS is given no backbone, because the maps come from `features`.
        unused = nn.Identity()
        vars(unused)["out_channels"] = settings.channels
        cells = AnchorGenerator(tuple((s,) for s in self.strides), ((1.0,),) * len(self.strides))
        head = FCOSHead(settings.channels, 1, classes, settings.num_convs)
        self.fcos = FCOS(unused, classes, anchor_generator=cells, head=head)

    def features(self, images: Images) -> Features:
        stages = self.backbone(images)
        maps = self.neck({str(n): x for n, x in enumerate(stages[-len(self.strides) :])})
        return Features(stages, list(maps.values()), images.sizes)

    def _predict(self, features: Features) -> tuple[dict[str, Tensor], Tensor]:
        """The head's outputs, each [B, cells, ...] in float32, and the [cells, 4] anchors."""
        outputs = {name: x.float() for name, x in self.fcos.head(features.maps).items()}
        canvas = torch.empty(0, *(side * self.strides[0] for side in features.maps[0].shape[2:]))
        grids = [level[:1, :1].float() for level in features.maps]  # anchors take their dtype
        return outputs, self.fcos.anchor_generator(ImageList(canvas, [(0, 0)]), grids)[0]

    def losses(self, features: Features, truth: Boxes, *, focal: float = 0) -> Losses:
        """FCOS's class loss is focal already. It has no weight for a box, so images get theirs."""
        outputs, anchors = self._predict(features)
        counts, rows = [level[0, 0].numel() for level in features.maps], []
        for image, (xyxy, labels, weights) in enumerate(zip(*truth, strict=True)):
            real = labels != EMPTY
            target = {"boxes": xyxy[real], "labels": labels[real]}
            own = {name: x[image, None] for name, x in outputs.items()}
            weight = weights[real].mean() if real.any() else 1
            terms = self.fcos.compute_loss([target], own, [anchors], counts)
            rows.append({name: weight * term for name, term in terms.items()})
        stacked = {name: torch.stack([row[name] for row in rows]) for name in rows[0]}
        return Losses(stacked, regression=("bbox_regression", "bbox_ctrness"))

    @torch.no_grad()
    def detect(self, features: Features, *, above: float = 0.05, count: int = 100) -> Detections:
        outputs, anchors = self._predict(features)
        scores = (outputs["cls_logits"].sigmoid() * outputs["bbox_ctrness"].sigmoid()).sqrt()
        scores, index = scores.flatten(1).topk(min(self.fcos.topk_candidates, scores[0].numel()))
        boxes = self.fcos.box_coder.decode(outputs["bbox_regression"], anchors)
        xyxy = clip(take(boxes, index // self.classes), features.sizes)
        return best_detections(Detections(xyxy, index % self.classes, scores), above, count)
