"""The detector, image size, anchors, flips and schedule that suit some data and hardware.

They are laid over the settings of the built-in track with objects of a like size. Every figure is
rounded coarsely, so that a few more images seldom change one and start the training over.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from missdet.bench.adapt.mirroring import reason_not_to_flip
from missdet.bench.config import Table, merge
from missdet.bench.data.samples import Samples
from missdet.bench.data.track_data import TrackData
from missdet.bench.tracks.track import Track, read_track, track_file, track_from
from missdet.detectors.settings import FasterRcnnSettings, named
from missdet.evalkit.overlaps import Floats
from missdet.splits import InputError


class _Budget(NamedTuple):
    """In pixels. An object's size is the side of a square with its area."""

    small_object: int  # the size to give the smallest tenth of the objects, if the files allow
    usual_object: int  # and the median one
    long: int  # the most for an image's long side
    longest: int  # the same where objects would otherwise be too small to find
    steps: int  # a factor for every schedule


_CPU, _GPU = _Budget(24, 128, 256, 640, 1), _Budget(48, 256, 1024, 1344, 4)
_TOO_SMALL = 15  # pixels
_SMALL_OBJECTS = 48  # a median size under this needs a map of stride 8
_LARGE_IMAGES = 416  # from this long side on, a GPU finds small objects with resnet50-fpn
_MOST_STEPS = 4000


@dataclass(frozen=True)
class Defaults:
    track: Track
    tuned_on: str  # the built-in track whose settings lie under these
    why_no_flips: str | None


def choose_defaults(
    data: TrackData, gpu: bool, detector: str | None, flip: bool | None
) -> Defaults:
    """From the source and the target. The test set has no say."""
    source, target = data.samples("source"), data.samples("target")
    budget = _GPU if gpu else _CPU
    if not len(_boxes(source)):
        raise InputError("--source: none of its boxes lies in its image. Check their format.")
    domains = [source, target]
    short, long = _image_size(domains, budget)
    shapes = [_object_shapes(each, short, long) for each in domains if len(_boxes(each))]
    small = min(float(np.median(np.sqrt(each.prod(1)))) for each in shapes) < _SMALL_OBJECTS
    for_small = "resnet50-fpn" if gpu and long >= _LARGE_IMAGES else "resnet18-s8"
    detector = detector or (for_small if small else "dinov2-s")
    preset = named(detector)

    tuned_on = "plates" if small and long < _LARGE_IMAGES else "voc-toon"
    file = track_file(tuned_on)
    tuned = read_track(file)
    from_scratch = preset is not None and preset.weights == "none"
    if not from_scratch:
        tuned = merge(tuned, read_track(track_file("voc-toon"))["with"].get(detector, {}))
    table = {key: tuned[key] for key in ("augment", "schedule", "methods", "for_built_in")}
    table = merge(table, _schedules(table, len(source), len(target), budget, small, from_scratch))
    table["sizing"] = {"short": [short], "test_short": short, "long": long}
    table["detector"] = {"name": detector}
    if isinstance(preset, FasterRcnnSettings):
        table["detector"] |= _anchors(shapes, preset) | _region_counts(domains, preset)

    why_no_flips = None if flip else "you chose --no-flip"
    if flip is None:
        reasons = (reason_not_to_flip(each, data.classes) for each in _judged(source, target))
        why_no_flips = next(filter(None, reasons), None)
    table["augment"] = table["augment"] | {"flip": why_no_flips is None}
    sets = {name: vars(part) for name, part in data.track.parts.items()}
    own = {"name": "adapt", "classes": data.classes, "protocol": data.track.protocol}
    track = track_from(table | sets | own | {"base": "source-only"}, file)
    return Defaults(track, tuned_on, why_no_flips)


def _boxes(images: Samples) -> NDArray[np.float32]:
    assert images.boxes is not None
    return images.boxes


def _judged(source: Samples, target: Samples) -> list[Samples]:
    """The source, and the target if it has classes of its own."""
    return [source, target] if set(_boxes(target)[:, 1]) - set(_boxes(source)[:, 1]) else [source]


def _object_shapes(images: Samples, short: float, long: float) -> Floats:
    """[M, 2] each object's width and height, once its image is scaled to these sides."""
    boxes = _boxes(images)
    sizes = images.sizes[boxes[:, 0].astype(int)]
    scales = np.minimum(short / sizes.min(1), long / sizes.max(1))
    return (boxes[:, 4:] - boxes[:, 2:4]).clip(min=0.01) * scales[:, None]


def _image_size(domains: list[Samples], budget: _Budget) -> tuple[int, int]:
    """The short and the long side."""
    labelled = [each for each in domains if len(_boxes(each))]
    shares = [np.sqrt(_object_shapes(each, 1, 1).prod(1)) for each in labelled]
    small, usual = np.min([np.percentile(each, [10, 50]) for each in shares], 0)
    in_files = max(np.percentile(each.sizes.max(1), 75) for each in domains)
    wanted = max(budget.small_object / small, budget.usual_object / usual)
    needed = min(_TOO_SMALL / small, budget.longest)
    long = 32 * max(2, round(max(min(wanted, in_files, budget.long), needed) / 32))
    aspect = max(np.percentile(each.sizes.min(1) / each.sizes.max(1), 75) for each in domains)
    return 32 * math.ceil(long * aspect / 32), long


def _anchors(shapes: list[Floats], preset: FasterRcnnSettings) -> Table:
    """Sizes and shapes in equal ratios, over the range of both domains' objects."""
    sizes = np.array([np.percentile(np.sqrt(each.prod(1)), [5, 95]) for each in shapes])
    ratios = np.array([np.percentile(each[:, 1] / each[:, 0], [10, 90]) for each in shapes])
    least, most = max(sizes.min(), 4), max(sizes.max(), 4)
    if preset.neck == "fpn":  # it takes one size for each of its maps
        first = 2 ** round(math.log2(max(min(least, 32), most / 16)))
        chosen: list[float] = [first * 2**level for level in range(len(preset.anchor_sizes))]
    else:
        chosen = [round(size) for size in _spaced(least, most, 1.5, 6)]
    shaped = [float(f"{ratio:.2g}") for ratio in _spaced(ratios.min(), ratios.max(), 2, 5)]
    return {"anchor_sizes": chosen, "anchor_ratios": shaped}


def _spaced(least: float, most: float, factor: float, limit: int) -> list[float]:
    """Powers of `factor` from about `least` to about `most`, thinned to at most `limit`."""
    first, last = (round(math.log(end, factor)) for end in (least, most))
    return [factor**power for power in np.linspace(first, last, min(limit, last - first + 1))]


def _region_counts(domains: list[Samples], preset: FasterRcnnSettings) -> Table:
    """More proposals and samples than the preset's, where images are crowded."""
    counts = [np.bincount(_boxes(each)[:, 0].astype(int), minlength=1) for each in domains]
    crowd = max(1, *(np.percentile(each, 95) for each in counts))
    factor = 2 ** math.ceil(math.log2(6 * crowd / preset.test_proposals[1]))
    if (factor := min(factor, 8)) <= 1:
        return {}
    return {
        "train_proposals": [factor * count for count in preset.train_proposals],
        "test_proposals": [factor * count for count in preset.test_proposals],
        "anchor_samples": factor * preset.anchor_samples,
        "roi_samples": factor * preset.roi_samples,
    }


def _schedules(
    tuned: Table, source: int, target: int, budget: _Budget, small: bool, from_scratch: bool
) -> Table:
    """About three epochs of the source, then two of the target, within limits."""
    shared = tuned["schedule"]
    batch = tuned["methods"]["source-only"]["schedule"].get("batch", shared["batch"])

    def steps(images: float, batch: int, least: int) -> int:
        doublings = round(2 * math.log2(max(images / batch / least, 1))) / 2
        return budget.steps * min(50 * round(least * 2**doublings / 50), _MOST_STEPS)

    first: Table = {"steps": steps(3.5 * source, batch, 800 if small else 2000)}
    later: Table = {"steps": steps(min(2 * target, 8000), shared["batch"], shared["steps"])}
    if not small:  # as on photo-art, where a faster backbone ends far lower
        first["backbone_rate"] = 0.05
    if from_scratch:  # all of it trains at one learning rate, and for longer
        first = {"steps": 3 * first["steps"], "rate": 3e-3, "warmup": 100}
        later["backbone_rate"] = 1
    adapting = {"schedule": {"steps": later["steps"]}}  # in place of a track's own count
    methods = {"source-only": {"schedule": first}, "joint": adapting, "infill": adapting}
    return {"schedule": later, "methods": methods}
