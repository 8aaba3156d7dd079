"""Trying a user's detector on one batch. A wrong shape would otherwise train in silence."""

import copy

import torch
from torch import nn

from missdet.detectors.batches import EMPTY, Boxes, Detections, Images, Losses
from missdet.detectors.interface import Detector
from missdet.detectors.ops.resizing import padded
from missdet.detectors.settings import Sizing

_ATTRIBUTES = ("classes", "backbone", "stage_strides", "stage_channels", "map_channels")


def noise_batch(sizing: Sizing, short: int, count: int) -> tuple[Images, Boxes]:
    """Images of noise with this short side, each with one box."""
    width, height = (padded(side, sizing.pad) for side in (min(sizing.long, 2 * short), short))
    sizes = torch.tensor([[width, height]] * count).float()
    box = torch.tensor([0.2 * width, 0.2 * height, 0.6 * width, 0.8 * height]).repeat(count, 1, 1)
    truth = Boxes(box, torch.zeros(count, 1, dtype=torch.long), torch.ones(count, 1))
    return Images(torch.rand(count, 3, height, width), sizes), truth


def first_fault(detector: Detector, sizing: Sizing) -> str | None:
    """How the detector departs from the interface, if it does."""
    if absent := [name for name in _ATTRIBUTES if not hasattr(detector, name)]:
        return f"its __init__ must set {', '.join(absent)}"
    if not isinstance(detector.backbone, nn.Module):
        return "its `backbone` must be a module"
    images, truth = noise_batch(sizing, min(sizing.short), 2)
    truth.labels[1] = EMPTY
    detector = copy.deepcopy(detector).train()  # as a teacher is made
    with torch.no_grad():
        features = detector.features(images)
        losses = detector.losses(features, truth, focal=1.5)
        found = detector.eval().detect(features, above=0, count=5)
    for name, maps in ("stage_channels", features.stages), ("map_channels", features.maps):
        if (real := tuple(level.shape[1] for level in maps)) != tuple(getattr(detector, name)):
            return f"its {name} are {getattr(detector, name)}, but `features` gives {real}"
    if len(detector.stage_strides) != len(features.stages):
        return "it needs one of stage_strides for each stage"
    if not isinstance(losses, Losses) or not losses.classification():
        return "`losses` must return Losses, with a term that is not a regression"
    for name, term in losses.items():
        if term.shape != (2,):
            return f"the loss {name!r} must have a value for each image, not {list(term.shape)}"
        if not term.isfinite().all():
            return f"the loss {name!r} is not finite on two images, one of them without a box"
    if not isinstance(found, Detections) or found.labels.shape[0] != 2:
        return "`detect` must return Detections, with a row for each image"
    if found.xyxy.shape != (*found.labels.shape, 4) or found.scores.shape != found.labels.shape:
        return "`detect` must give boxes [B, M, 4], and labels and scores [B, M]"
    if found.labels.is_floating_point() or (found.labels >= detector.classes).any():
        return "`detect` must give labels as whole numbers from 0, and below the number of classes"
    return None
