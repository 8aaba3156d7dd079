"""A detector's size, and its speed on this machine."""

import copy
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from missdet.adapters.devices import Hardware
from missdet.bench.families.conformance import noise_batch
from missdet.bench.families.family import DetectorSpec
from missdet.bench.families.loading import filled
from missdet.bench.runs.output import Output
from missdet.bench.worker.preflight import checked_detector, usable_devices
from missdet.bench.worker.training import store_frozen_maps

_CPU_SIDE = 400  # one step on larger images keeps a CPU for longer than a dry run should take


def weights_bytes(spec: DetectorSpec, classes: int) -> int:
    return sum(tensor.nbytes for tensor in checked_detector(spec, classes).state_dict().values())


class Pace(NamedTuple):
    """Seconds for each image."""

    training: float
    embedding: float  # more for one whose frozen map is not stored


def pace(
    spec: DetectorSpec, classes: int, batch: int, devices: list[str], quick: bool
) -> Pace | None:
    """From a few training passes over noise, on the first of the devices."""
    hardware, sizing = (
        Hardware.choose(usable_devices(devices)[0], spec.precision),
        filled(spec).sizing,
    )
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
            return Pace(whole, 0)
        stored = seconds((255 * images.pixels).round() / 255)
    return Pace(stored, max(0, whole - stored))
