"""Rough time and disk for stages that have yet to train."""

import copy
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from missdet.adapters.devices import Hardware
from missdet.bench.families.conformance import noise_batch
from missdet.bench.families.family import DetectorSpec
from missdet.bench.families.loading import filled
from missdet.bench.hashing import digest
from missdet.bench.methods.catalogue import named_methods
from missdet.bench.runs.output import Output
from missdet.bench.runs.stage import Stage, images_drawn
from missdet.bench.runs.status import read_pulse
from missdet.bench.worker.preflight import checked_detector, usable_devices
from missdet.bench.worker.training import stage_settings, store_frozen_maps

_CPU_SIDE = 400  # one step on larger images keeps a CPU for longer than a dry run should take


class Cost(NamedTuple):
    seconds: float | None  # None where there is nothing to go by
    bytes: int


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


class _Pace(NamedTuple):
    """Seconds for each image."""

    training: float
    embedding: float  # more for one whose frozen map is not stored


def _probe(spec: DetectorSpec, classes: int, batch: int, device: str, quick: bool) -> _Pace | None:
    """From a few training passes over noise."""
    hardware, sizing = Hardware.choose(device, spec.precision), filled(spec).sizing
    height = max(sizing.short)
    if hardware.device.type == "cpu" and height > _CPU_SIDE:
        if quick:
            return None
        batch = 1
    images, truth = hardware.move(noise_batch(sizing, height, batch))
    detector = copy.deepcopy(checked_detector(spec, classes)).to(hardware.device).train()

    def seconds(pixels: Tensor) -> float:
        times: list[float] = []
        while len(times) < 2 or (len(times) < 8 and sum(times) < 1.5):  # the first ones are slow
            start = time.perf_counter()
            with hardware.autocast():
                features = detector.features(images._replace(pixels=pixels))
                loss = detector.losses(features, truth).total().sum()
            loss.backward()
            loss.item()  # waits for a GPU
            times.append(time.perf_counter() - start)
        return min(times) / batch

    whole = seconds(images.pixels)
    with tempfile.TemporaryDirectory() as scratch:
        if not store_frozen_maps(detector, spec, Output(Path(scratch))):
            return _Pace(whole, 0)
        stored = seconds((255 * images.pixels).round() / 255)
    return _Pace(stored, max(0, whole - stored))


def _embedded(stage: Stage) -> float:
    """Each new image and its mirror image, and whatever a step adds to a batch of each domain."""
    drawn = images_drawn(stage.resolved["schedule"])
    new = stage.grant.sets.get("target") or stage.grant.sets.get("source")
    count = len(new) if new else drawn  # a dry run may lack the data
    further = max(0, stage.method.declared.step_cost - 2)
    return min(drawn, count * (1 + stage.augment.flip)) + further * drawn


def estimate(
    stages: Sequence[Stage], out: Output, devices: list[str] | None, quick: bool = True
) -> list[Cost]:
    """From the folder's finished stages with the same detector, by preference of the same method.

    Without any, the detector is timed on the first of `devices`, unless that is None, or
    unless it would take a CPU several seconds and the answer is to be `quick`.
    """
    history, probe = _history(out), cache(_probe)

    def whole(stage: Stage) -> Cost:
        schedule, classes = stage_settings(stage).schedule, len(stage.classes)
        images = stage.cost
        alike = history[digest(stage.detector.family.name, stage.detector_table)]
        alike = [past for past in alike if past.method == stage.method.name] or alike
        if drawn := sum(past.images for past in alike):
            seconds = images * sum(past.seconds for past in alike) / drawn
            return Cost(seconds, round(sum(past.bytes for past in alike) / len(alike)))
        state = checked_detector(stage.detector, classes).state_dict()
        size = 2 * sum(tensor.nbytes for tensor in state.values())  # a step's, and the stage's
        if devices is None:
            return Cost(None, size)
        device = usable_devices(devices)[0]
        if not (pace := probe(stage.detector, classes, min(schedule.batch, 8), device, quick)):
            return Cost(None, size)
        return Cost(pace.training * images + pace.embedding * _embedded(stage), size)

    kinds = [(stage.method, stage.detector, repr(stage.settings)) for stage in stages]
    known = {kind: whole(stage) for kind, stage in dict(zip(kinds, stages, strict=True)).items()}
    return [
        Cost(seconds and max(0, seconds - read_pulse(out, stage.name).seconds), size)
        for stage, (seconds, size) in zip(stages, map(known.__getitem__, kinds), strict=True)
    ]
