"""What a detector hands to D-adapt's adaptors."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from missdet.adapters.blocks.box_tables import BoxTable, joined, tabulate
from missdet.adapters.imagesets import ImageSet
from missdet.adapters.methods.d_adapt.crops import Cutter
from missdet.adapters.run import Run
from missdet.detectors.batches import EMPTY, Features
from missdet.detectors.interface import TwoStageDetector
from missdet.detectors.ops.geometry import take
from missdet.detectors.ops.nms import nms
from missdet.detectors.ops.sampling import overlaps


@dataclass(frozen=True, kw_only=True)
class Proposing:
    above: float = 0.05  # the least score of a detection, and of a background box
    foreground: int = 100  # the most from an image
    background: int = 100

    def __post_init__(self) -> None:
        if min(self.foreground, self.background) < 1 or not 0 <= self.above < 1:
            raise ValueError("counts must be at least 1, and above from 0 to below 1")


class Proposed(NamedTuple):
    """One domain's proposals, and what cuts them out."""

    boxes: BoxTable
    cutter: Cutter


def propose(run: Run, images: ImageSet, settings: Proposing) -> BoxTable:
    """Each image's detections, best first, then its background boxes in random order.

    The columns are `label`, `score`, and `detected` for the first list. A labelled set adds the
    closest true box as `true_xyxy`, with `true_label` and `iou`.
    """
    detector, parts = run.detector_as(TwoStageDetector), []
    for visit in run.sweep(images):
        features = detector.features(visit.batch.images)
        lists = (
            detector.detect(features, above=settings.above, count=settings.foreground),
            _background(detector, features, settings),
        )
        xyxy, label, score = (torch.cat(pair, 1) for pair in zip(*lists, strict=True))
        columns = {"label": label, "score": score, "detected": label < detector.classes}
        if images.labelled:
            truth = visit.batch.truth
            columns["iou"], match = overlaps(truth, xyxy).max(1)
            columns["true_label"] = truth.labels.gather(1, match)
            columns["true_xyxy"] = take(truth.xyxy, match) * visit.scale
        parts.append(tabulate(visit, label != EMPTY, xyxy, **columns))
    return joined(parts)


def _background(
    detector: TwoStageDetector, features: Features, settings: Proposing
) -> tuple[Tensor, Tensor, Tensor]:
    xyxy, valid = detector.proposals(features)
    scores = detector.predict(detector.box_features(features, xyxy))[0].softmax(-1)[..., -1]
    kept, filled = nms(xyxy, scores, valid & (scores > settings.above), None, 0.5, xyxy.shape[1])
    chances = torch.rand(kept.shape, device=kept.device).where(filled, -1)
    chosen = chances.argsort(dim=1, descending=True)[:, : settings.background]
    kept, filled = kept.gather(1, chosen), filled.gather(1, chosen)
    return take(xyxy, kept), torch.where(filled, detector.classes, EMPTY), scores.gather(1, kept)
