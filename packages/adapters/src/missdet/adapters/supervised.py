"""Plain training of the whole detector on labelled sets, which the baselines share."""

from dataclasses import dataclass

from torch import Tensor

from missdet.adapters.batching import Batch
from missdet.adapters.imagesets import ImageSet
from missdet.adapters.run import Run
from missdet.adapters.settings import Settings
from missdet.detectors.batches import Boxes, Images, Losses, concat


@dataclass(frozen=True, kw_only=True)
class Supervised(Settings):
    strong: bool = False  # train on the strong view


def image_losses(run: Run, settings: Supervised, *batches: tuple[Images, Boxes]) -> Losses:
    """Each image's losses, batch after batch, from one pass."""
    images = concat(*(images for images, _ in batches))
    truth = concat(*(truth for _, truth in batches))
    if settings.strong:
        images = run.strong(images)
        run.log_images("strong view", images, truth)
    return run.detector.losses(run.detector.features(images), truth)


def supervised_losses(
    run: Run, settings: Supervised, *batches: tuple[Images, Boxes]
) -> dict[str, Tensor]:
    """The sum of equally large batches' mean losses."""
    losses = image_losses(run, settings, *batches)
    return {name: len(batches) * value for name, value in losses.items()}


def supervise(run: Run, name: str, settings: Supervised, *sets: ImageSet) -> None:
    """Every step takes a batch from each set, and adds their mean losses."""

    def loss(*batches: Batch) -> dict[str, Tensor]:
        return supervised_losses(run, settings, *((each.images, each.truth) for each in batches))

    run.train(name, settings.schedule, loss, *map(run.stream, sets), static=True)
