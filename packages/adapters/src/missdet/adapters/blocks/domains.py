"""One pass over both domains, whose features are then parted for each domain's own losses."""

from typing import TypeVar

from missdet.adapters.run import Run
from missdet.detectors.batches import Features, Images
from missdet.detectors.faster_rcnn.model import FasterRcnn

Parted = TypeVar("Parted", Images, Features)


def part(whole: Parted, start: int, stop: int | None = None) -> Parted:
    """Some of a batch's images, on the same canvas."""
    chosen = slice(start, stop)
    if isinstance(whole, Images):
        return Images(whole.pixels[chosen], whole.sizes[chosen])
    stages, maps = ([level[chosen] for level in levels] for levels in (whole.stages, whole.maps))
    return Features(stages, maps, whole.sizes[chosen])


def faster_rcnn(run: Run) -> FasterRcnn:
    """The run's detector, for a method that declares `two_stage`."""
    if not isinstance(run.detector, FasterRcnn):
        raise ValueError("this method needs the features of any box, so it needs a Faster R-CNN")
    return run.detector
