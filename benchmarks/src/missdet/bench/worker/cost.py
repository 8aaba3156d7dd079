"""Rough time and disk for stages that have yet to train."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from missdet.bench.families.family import DetectorSpec
from missdet.bench.hashing import digest
from missdet.bench.methods.catalogue import named_methods
from missdet.bench.runs.output import Output
from missdet.bench.runs.stage import Stage, images_drawn
from missdet.bench.runs.status import read_pulse

if TYPE_CHECKING:
    from missdet.bench.worker.probe import Pace


class Cost(NamedTuple):
    """Either is None where there is nothing to go by."""

    seconds: float | None
    bytes: int | None


class _Past(NamedTuple):
    method: str
    images: float
    seconds: float
    bytes: float


def _history(out: Output) -> dict[str, list[_Past]]:
    """The finished stages, by a hash of their detector."""
    history = defaultdict(list)
    for stage in filter(None, (out.record(folder.name) for folder in out.stages.glob("*/"))):
        steps = [out.steps / name for name in stage.steps]
        size = stage.bytes + sum(step.stat().st_size for step in steps if step.exists())
        known = named_methods().get(stage.method)
        batches = known.declared.step_cost if known else min(len(stage.data) - 1, 2)
        images = images_drawn(stage.settings["schedule"]) * batches
        past = _Past(stage.method, images, stage.seconds, size)
        history[digest(stage.family, stage.detector)].append(past)
    return history


def _embedded(stage: Stage) -> float:
    """Each new image and its mirror image, and whatever a step adds to a batch of each domain."""
    drawn = images_drawn(stage.resolved["schedule"])
    new = stage.grant.sets.get("target") or stage.grant.sets.get("source")
    count = len(new) if new else drawn  # a dry run may lack the data
    further = max(0, stage.method.declared.step_cost - 2)
    return min(drawn, count * (1 + stage.augment.flip)) + further * drawn


def estimate(
    stages: Sequence[Stage],
    out: Output,
    devices: list[str] | None,
    quick: bool = True,
    build: bool = True,
) -> list[Cost]:
    """From the folder's finished stages with the same detector, by preference of the same method.

    Without any, and with `build`, the detector is built, which needs torch. It is timed on the
    first of `devices`, unless that is None, or unless it would take a CPU several seconds and
    the answer is to be `quick`.
    """
    history = _history(out)

    @cache
    def timed(spec: DetectorSpec, classes: int, batch: int) -> "Pace | None":
        from missdet.bench.worker.probe import pace

        return None if devices is None else pace(spec, classes, batch, devices, quick)

    def whole(stage: Stage) -> Cost:
        images, classes = stage.cost, len(stage.classes)
        alike = history[digest(stage.detector.family.name, stage.detector_table)]
        alike = [past for past in alike if past.method == stage.method.name] or alike
        if drawn := sum(past.images for past in alike):
            seconds = images * sum(past.seconds for past in alike) / drawn
            return Cost(seconds, round(sum(past.bytes for past in alike) / len(alike)))
        if not build:
            return Cost(None, None)
        from missdet.bench.worker.probe import weights_bytes

        size = 2 * weights_bytes(stage.detector, classes)  # a step's, and the stage's
        if not (
            pace := timed(stage.detector, classes, min(stage.resolved["schedule"]["batch"], 8))
        ):
            return Cost(None, size)
        return Cost(pace.training * images + pace.embedding * _embedded(stage), size)

    kinds = [(stage.method, stage.detector, repr(stage.settings)) for stage in stages]
    known = {kind: whole(stage) for kind, stage in dict(zip(kinds, stages, strict=True)).items()}
    return [
        Cost(seconds and max(0, seconds - read_pulse(out, stage.name).seconds), size)
        for stage, (seconds, size) in zip(stages, map(known.__getitem__, kinds), strict=True)
    ]
