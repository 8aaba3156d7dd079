"""Joint training in which the missing classes are also seen in the target's look.

T1 alone teaches that whatever looks like the target is never a missing class. So objects from S2
are pasted into T1's scenes, or a translator redraws S2's whole images.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from missdet.adapters.batching import Batch
from missdet.adapters.blocks.translation.training import Translating, learn_translator
from missdet.adapters.declaration import method
from missdet.adapters.imagesets import ImageSet
from missdet.adapters.methods.infill.pasting import Pasting, fill
from missdet.adapters.run import Run
from missdet.adapters.supervised import supervise, supervised_losses

_ALIKE = 1.2  # the factor within which two aspect ratios count as one shape


@dataclass(frozen=True, kw_only=True)
class Infill(Pasting, Translating):
    way: Literal["auto", "paste", "redraw"] = "auto"

    def __post_init__(self) -> None:
        Pasting.__post_init__(self)
        Translating.__post_init__(self)


@method(access="labelled", plugin=True, batches=3)
def infill(run: Run, settings: Infill) -> None:
    # Each way trains under +joint's name for the step, so a seed gives all the same T1 batches.
    data = run.data
    if not len(data.s2):  # no class is missing
        supervise(run, "joint", settings, data.source, data.target)
    elif settings.way == "paste" or (settings.way == "auto" and shapes_are_alike(data.target)):
        _train_with_pasting(run, settings)
    else:
        _train_with_redrawing(run, settings)


def shapes_are_alike(images: ImageSet) -> bool:
    """Whether half of the boxes have about the median's shape, so that one fits another's place."""
    xyxy = np.concatenate([objects.xyxy for objects in images.objects])
    if not len(xyxy):
        return False
    shapes = np.diff(np.log(xyxy[:, 2:] - xyxy[:, :2]))
    return bool(np.median(abs(shapes - np.median(shapes))) < math.log(_ALIKE))


def _train_with_pasting(run: Run, settings: Infill) -> None:
    """A source batch, a T1 batch, and a copy of that with objects replaced."""
    data = run.data
    missing = torch.zeros(run.detector.classes, dtype=torch.bool, device=run.hardware.device)
    missing[list(data.missing)] = True

    def loss(source: Batch, target: Batch, s2: Batch) -> dict[str, Tensor]:
        with torch.autocast(missing.device.type, enabled=False):
            filled = fill(target, s2, missing, settings)
        run.log_images("pasted", *filled)
        real = ((batch.images, batch.truth) for batch in (source, target))
        return supervised_losses(run, settings, *real, filled)

    streams = map(run.stream, (data.source, data.target, data.s2))
    run.train("joint", settings.schedule, loss, *streams, static=True)


def _train_with_redrawing(run: Run, settings: Infill) -> None:
    """A T1 batch, and an S2 batch with each image redrawn in the look of one of those."""
    data = run.data
    # S1 has T1's classes, so what sets the two apart is the look alone.
    translator = learn_translator(run, settings, data.s1 or data.s2, data.target)

    def loss(s2: Batch, target: Batch) -> dict[str, Tensor]:
        redrawn = translator.redraw(s2.images, target.images), s2.truth
        run.log_images("redrawn", *redrawn)
        return supervised_losses(run, settings, redrawn, (target.images, target.truth))

    streams = map(run.stream, (data.s2, data.target))
    run.train("joint", settings.schedule, loss, *streams, static=True)
