"""Batches for training only the predictor. The rest is frozen, so it need run only once."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from missdet.adapters.batching import Batch, Epochs, Stream
from missdet.adapters.imagesets import ImageSet
from missdet.adapters.run import Run
from missdet.detectors.interface import PredictorDetector

_SHARD_BYTES = 2**27  # the most that is held in memory at once


class PredictorData(NamedTuple):
    stream: Stream  # visits every image once in an epoch; one batch of which may be short
    losses: Callable[[Any], Tensor]  # from one of its batches to each image's loss, [B]


def predictor_data(
    run: Run, name: str, images: ImageSet, batch: int, wide: bool, store_gb: float
) -> PredictorData:
    """Store each image's sampled regions if they fit in `store_gb`, else compute them each time."""
    detector = run.detector_as(PredictorDetector)
    losses = partial(detector.predictor_losses, wide=wide)

    def inputs(batch: Batch) -> dict[str, Tensor]:
        return detector.predictor_inputs(batch.images, batch.truth, wide)

    def encode(part: ImageSet) -> dict[str, Tensor]:
        parts = [inputs(visit.batch) for visit in run.sweep(part)]
        return {field: torch.cat([each[field] for each in parts]) for field in parts[0]}

    size = detector.predictor_input_bytes(wide)
    if size * len(images) > store_gb * 2**30:
        return PredictorData(run.stream(images, batch, fill=False), lambda b: losses(inputs(b)))

    rows, shards = max(1, int(_SHARD_BYTES // size)), []
    for start in range(0, len(images), rows):
        part = images.select(range(start, min(start + rows, len(images))))
        shards.append(run.step(f"{name} from {start}", wide, lambda: encode(part)))  # noqa: B023
    epochs = Epochs(np.zeros(len(images)), batch, fill=False)

    def draw(seed: int, position: int) -> dict[str, Tensor]:
        shard, row = map(torch.from_numpy, np.divmod(epochs(seed, position), rows))
        picks = [(shards[number], row[shard == number]) for number in shard.unique()]
        return {
            field: torch.cat([held[field].index_select(0, index) for held, index in picks])
            for field in shards[0]
        }

    return PredictorData(draw, losses)
