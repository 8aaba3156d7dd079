"""The boxes whose features CDG's dictionaries are learned from, and those that they judge."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from missdet.adapters.devices import Hardware
from missdet.adapters.imagesets import ImageSet
from missdet.adapters.inference import sweep
from missdet.detectors.batches import EMPTY, Boxes, Features, Proposals
from missdet.detectors.interface import TwoStageDetector
from missdet.detectors.ops.geometry import clip, decode, take, wider_than
from missdet.detectors.ops.nms import nms
from missdet.detectors.ops.sampling import overlaps
from missdet.detectors.settings import Sizing

_TRIES = 16  # random boxes drawn for each background box that is wanted


def unit_features(detector: TwoStageDetector, features: Features, boxes: Tensor) -> Tensor:
    """[B, R, width] in float32: the head's last hidden layer, L2-normalised."""
    return F.normalize(detector.box_features(features, boxes).float(), dim=-1)


def background_boxes(truth: Boxes, sizes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """[B, count, 4] random boxes whose best IoU is in (0, 0.1], and which slots are filled."""
    draws = torch.rand(len(sizes), count * _TRIES, 5, device=sizes.device)
    beside = (draws[..., 4] * (truth.labels != EMPTY).sum(1, keepdim=True)).long()
    # From half to twice a true box's sides, anywhere that touches it.
    scale = 2 ** (2 * draws[..., :2] - 1)
    deltas = torch.cat([(draws[..., 2:4] - 0.5) * (1 + scale), scale.log()], -1)
    xyxy = clip(decode(deltas, take(truth.xyxy, beside)), sizes)
    best = overlaps(truth, xyxy).amax(1)
    return _first(xyxy, (best > 0) & (best <= 0.1) & wider_than(xyxy, 1), count)


def background_proposals(truth: Boxes, proposals: Proposals, count: int) -> tuple[Tensor, Tensor]:
    """The best `count` proposals that touch no true box, and which slots are filled."""
    apart = overlaps(truth, proposals.xyxy).amax(1) == 0
    return _first(proposals.xyxy, proposals.valid & apart, count)


def _first(xyxy: Tensor, fits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    chosen = fits.byte().argsort(dim=1, descending=True, stable=True)[:, :count]
    return take(xyxy, chosen), fits.gather(1, chosen)


def source_features(
    detector: TwoStageDetector,
    source: ImageSet,
    sizing: Sizing,
    hardware: Hardware,
    backgrounds: int,
    kind: str,
) -> list[Tensor]:
    """[n, width] on the CPU for each class's true boxes, and last for background boxes."""
    found: list[list[Tensor]] = [[] for _ in range(detector.classes + 1)]
    for _, _, batch in sweep(source, sizing, hardware):
        with hardware.autocast():
            features = detector.features(batch.images)
            if kind == "proposals":
                proposals = detector.proposals(features)
                xyxy, filled = background_proposals(batch.truth, proposals, backgrounds)
            else:
                xyxy, filled = background_boxes(batch.truth, batch.sizes, backgrounds)
            units = unit_features(detector, features, torch.cat([batch.truth.xyxy, xyxy], 1)).cpu()
        labels = torch.cat([batch.truth.labels, torch.where(filled, detector.classes, EMPTY)], 1)
        labels = labels.cpu()
        for label, parts in enumerate(found):
            parts.append(units[labels == label])
    return [torch.cat(parts) for parts in found]


class Candidates(NamedTuple):
    """M slots for each image, best score first."""

    xyxy: Tensor  # [B, M, 4]
    labels: Tensor  # [B, M]
    scores: Tensor  # [B, M] the softmax's, for that class
    filled: Tensor  # [B, M]
    measures: Tensor  # [B, M, D]


def candidates(
    detector: TwoStageDetector,
    features: Features,
    count: int,
    overlap: float,
    measure: Callable[[Tensor], Tensor],
    rescore: bool = False,
) -> Candidates:
    """`count` proposals, regressed for every class and suppressed within it, at any score.

    Each is pooled again where it now lies, and `measure` takes [n, width] unit features to [n, D].
    With `rescore`, its score is taken there too.
    """
    classes = detector.classes
    proposals = detector.proposals(features, count)
    logits, deltas = detector.predict(detector.box_features(features, proposals.xyxy))
    scores = logits.softmax(-1)[..., :-1]
    labels = torch.arange(classes, device=scores.device).expand_as(scores).contiguous()
    xyxy = detector.regress(proposals.xyxy, deltas, labels, features.sizes)
    valid = proposals.valid.repeat_interleave(classes, 1) & wider_than(xyxy, 1e-2)
    scores = (_scores_in_place(detector, features, xyxy) if rescore else scores).flatten(1)
    kept, filled = nms(xyxy, scores, valid, labels.flatten(1), overlap, scores.shape[1])
    slots = max(1, int(filled.sum(1).max()))
    kept, filled = kept[:, :slots], filled[:, :slots]

    def measured(boxes: Tensor) -> Tensor:
        units = unit_features(detector, features, boxes)
        with torch.autocast(units.device.type, enabled=False):
            return measure(units.flatten(0, 1)).unflatten(0, boxes.shape[:2])

    if detector.agnostic:  # all classes share a proposal's box, so it is pooled once
        measures = take(measured(xyxy[:, ::classes]), kept // classes)
    else:
        measures = torch.cat([measured(part) for part in take(xyxy, kept).split(count, 1)], 1)
    return Candidates(take(xyxy, kept), kept % classes, scores.gather(1, kept), filled, measures)


def _scores_in_place(detector: TwoStageDetector, features: Features, xyxy: Tensor) -> Tensor:
    """[B, R, K]: for [B, R * K, 4] boxes, one for each class in turn, that class's score there."""
    classes = detector.classes

    def scores(label: int) -> Tensor:
        hidden = detector.box_features(features, xyxy[:, label::classes])
        return detector.predict(hidden)[0].softmax(-1)[..., :-1]

    if detector.agnostic:
        return scores(0)
    return torch.stack([scores(label)[..., label] for label in range(classes)], -1)
