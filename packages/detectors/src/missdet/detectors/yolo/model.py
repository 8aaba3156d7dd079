"""An ultralytics detection model as a Detector, with its loss kept apart for each image and box."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from missdet.detectors.batches import EMPTY, Boxes, Detections, Features, Images, Losses
from missdet.detectors.interface import PredictorDetector
from missdet.detectors.ops.geometry import best, clip, take
from missdet.detectors.ops.nms import best_detections
from missdet.detectors.pretrained import read_weights
from missdet.detectors.settings import YoloSettings
from missdet.detectors.yolo import offline

_BOX_GAIN, _CLASS_GAIN, _DFL_GAIN = 7.5, 0.5, 1.5  # ultralytics' defaults
_STAGES = (2, 4, 6, 10)  # YOLO11's last layers at strides 4 to 32
_CANDIDATES = 3000  # for each image, before suppression


class Yolo(PredictorDetector):
    """Its losses are `category`, and `box`, which is the CIoU and distribution focal losses."""

    backbone: nn.ModuleList
    stage_strides = (4, 8, 16, 32)

    def __init__(self, settings: YoloSettings, classes: int, load: bool = True) -> None:
        super().__init__()
        model: Any = offline.DetectionModel(f"{settings.model}.yaml", nc=classes, verbose=False)
        if load and settings.weights != "none":
            _load(model, settings.weights)
        *layers, head = model.model
        self.classes, self.sources, self.bins = classes, head.f, head.reg_max
        self.strides: list[float] = head.stride.tolist()
        self.backbone = nn.ModuleList(layers[: _STAGES[-1] + 1])
        self.neck = nn.ModuleList(layers[_STAGES[-1] + 1 :])
        # Each map has a branch for boxes, and then each has one for classes.
        self.towers = nn.ModuleList(branch[:-1] for branch in (*head.cv2, *head.cv3))
        self.predict = nn.ModuleList(branch[-1] for branch in (*head.cv2, *head.cv3))
        with torch.no_grad():
            blank = self.eval().features(Images(torch.zeros(1, 3, 32, 32), torch.ones(1, 2)))
        self.stage_channels = tuple(stage.shape[1] for stage in blank.stages)
        self.map_channels = tuple(level.shape[1] for level in blank.maps)
        self.to(memory_format=torch.channels_last).train()

    def features(self, images: Images) -> Features:
        x = images.pixels.where(images.inside(), 114 / 255)  # ultralytics pads with this grey
        outputs = [x.contiguous(memory_format=torch.channels_last)]
        layer: Any
        for layer in (*self.backbone, *self.neck):
            several = not isinstance(layer.f, int)
            inputs = [outputs[i + (i >= 0)] for i in (layer.f if several else [layer.f])]
            outputs.append(layer(inputs if several else inputs[0]))
        stages, maps = ([outputs[i + 1] for i in chosen] for chosen in (_STAGES, self.sources))
        return Features(stages, maps, images.sizes)

    def _hidden(self, maps: list[Tensor]) -> list[Tensor]:
        return [tower(level) for tower, level in zip(self.towers, maps * 2, strict=True)]

    def _outputs(self, hidden: list[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """For A cells: logits, the sides' bins, boxes and centres in cells, and [A, 1] strides."""
        with torch.autocast(hidden[0].device.type, enabled=False):
            outputs = [layer(x.float()) for layer, x in zip(self.predict, hidden, strict=True)]
            flat, levels = [x.flatten(2).mT for x in outputs], len(self.strides)
            sides = torch.cat(flat[:levels], 1).unflatten(2, (4, self.bins))
            centres, strides = offline.make_anchors(outputs[:levels], self.strides, 0.5)
            distances = (sides.softmax(3) * torch.arange(self.bins, device=sides.device)).sum(3)
            boxes = offline.dist2bbox(distances, centres, xywh=False)
            return torch.cat(flat[levels:], 1), sides, boxes, centres, strides

    def losses(self, features: Features, truth: Boxes, *, focal: float = 0) -> Losses:
        return self._losses(self._hidden(features.maps), truth, focal)

    def _losses(self, hidden: list[Tensor], truth: Boxes, focal: float) -> Losses:
        logits, sides, boxes, centres, strides = self._outputs(hidden)
        assigner = offline.TaskAlignedAssigner(10, self.classes, 0.5, 6.0, self.strides)
        real = (truth.labels != EMPTY)[..., None]
        _, goals, scores, matched, match = assigner(
            logits.detach().sigmoid(),
            boxes.detach() * strides,
            centres * strides,
            truth.labels[..., None] * real,
            truth.xyxy * real,
            real.float(),
            strides.flatten(),
        )
        goals, quality = goals / strides, scores.sum(2)
        category = F.binary_cross_entropy_with_logits(logits, scores, reduction="none")
        if focal:
            category = category * (logits.sigmoid() - scores).abs().clamp(min=1e-6) ** focal
        bins = offline.bbox2dist(centres, goals, self.bins - 1)[matched]
        spread = offline.DFLoss(self.bins)(sides[matched].flatten(0, 1), bins)
        overlap = offline.bbox_iou(boxes[matched], goals[matched], xywh=False, CIoU=True)
        box = _BOX_GAIN * (1 - overlap) + _DFL_GAIN * spread
        box = torch.zeros_like(quality).masked_scatter(matched, box) * quality
        # With every weight 1, the mean over images is ultralytics' loss for the batch.
        weights = truth.weights.gather(1, match).where(matched, 1)
        weights = weights * len(logits) / quality.sum().clamp(min=1)
        category, box = ((x * weights).sum(1) for x in (_CLASS_GAIN * category.sum(2), box))
        return Losses({"category": category, "box": box}, regression=["box"])

    def detect(self, features: Features, *, above: float = 0.05, count: int = 100) -> Detections:
        with torch.no_grad():
            logits, _, boxes, _, strides = self._outputs(self._hidden(features.maps))
            scores, index = best(logits.sigmoid().flatten(1), _CANDIDATES)
            xyxy = clip(take(boxes * strides, index // self.classes), features.sizes)
            return best_detections(Detections(xyxy, index % self.classes, scores), above, count)

    def predictor(self, wide: bool = False) -> nn.Module:
        return nn.ModuleList([self.towers, self.predict]) if wide else self.predict

    def predictor_inputs(self, images: Images, truth: Boxes, wide: bool) -> dict[str, Tensor]:
        with torch.no_grad():
            maps = self.features(images).maps
            inputs = maps if wide else self._hidden(maps)
        return {f"map {number}": x for number, x in enumerate(inputs)} | truth._asdict()

    def predictor_losses(self, inputs: dict[str, Tensor], wide: bool) -> Tensor:
        maps = [x for name, x in inputs.items() if name.startswith("map")]
        truth = Boxes(*(inputs[field] for field in Boxes._fields))
        return self._losses(self._hidden(maps) if wide else maps, truth, 0).total()


def _load(model: nn.Module, file: str) -> None:
    """Take a stored state, apart from the class branches if those were for other classes."""
    stored, own = read_weights(file), model.state_dict()
    unfit = {k for k, x in own.items() if k not in stored or stored[k].shape != x.shape}
    head = f"model.{len(list(model.get_submodule('model').children())) - 1}.cv3."
    if others := sorted(name for name in unfit if not name.startswith(head)):
        raise ValueError(f"{file} is not a state of this model: {others[0]} is absent or differs")
    model.load_state_dict(own | {name: stored[name] for name in own.keys() - unfit})
