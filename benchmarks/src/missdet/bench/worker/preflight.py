"""What a worker checks before the first stage trains: devices, settings and detectors."""

import logging
import os
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import torch

from missdet.adapters.gpus import gpu_faults, usable_gpus
from missdet.bench.families.conformance import first_fault
from missdet.bench.families.family import DetectorSpec
from missdet.bench.families.loading import build_detector, filled
from missdet.bench.runs.jobs import require_planned_code
from missdet.bench.runs.stage import Stage
from missdet.bench.user_modules import blame
from missdet.bench.worker.training import blank_detector, stage_settings
from missdet.bench.worker.undeclared_weights import undeclared_weights, warn_of
from missdet.detectors.families import FAMILIES
from missdet.detectors.interface import Detector
from missdet.splits import InputError

log = logging.getLogger(__name__)


def _distinct(stages: Iterable[Stage]) -> Iterable[Stage]:
    return {(each.method, repr(each.settings)): each for each in stages}.values()


def check_settings(stages: Iterable[Stage]) -> None:
    """Refuse bad settings of any stage before the first one trains.

    It also imports every method and family, so later edits to them do not reach this process.
    """
    for stage in _distinct(stages):
        require_planned_code(stage)
        stage_settings(stage)
        filled(stage.detector)


def check_classes(stages: Iterable[Stage]) -> None:
    """Apart from `check_settings`, because a dry run without data may not know the classes."""
    for stage in _distinct(stages):
        try:
            stage_settings(stage).check_classes(stage.classes)
        except ValueError as error:
            raise InputError(f"The method {stage.method.name}: {error}.") from None


def check_detectors(stages: Sequence[Stage]) -> None:
    """Build each detector once, which also fetches the weights of those that start a chain."""
    for spec, first in dict.fromkeys((each.detector, not each.parent) for each in stages):
        detector = checked_detector(spec, len(stages[0].classes), load=first)
        if spec.family.name not in FAMILIES:
            _check_interface(detector, spec)
            if first and spec.weights != "none":
                _check_loads_weights(spec, detector.classes)
    warn_of(dict.fromkeys(c for stage in _distinct(stages) for c in undeclared_weights(stage)))


def _check_loads_weights(spec: DetectorSpec, classes: int) -> None:
    """Its entry would claim a pretraining that it does not have."""
    states = []
    for load in True, False:
        torch.manual_seed(0)
        states.append(build_detector(spec, classes, load).state_dict().values())
    if all(map(torch.equal, *states)):
        raise InputError(
            f"{spec.family.file}: with `load`, it must read the weights {spec.weights}."
        )


def _check_interface(detector: Detector, spec: DetectorSpec) -> None:
    try:
        fault = first_fault(detector, filled(spec).sizing)
    except Exception as error:  # whatever its author's code raises
        reason = blame(error, spec.family.file)
        raise InputError(f"{spec.family.name} fails on a trial batch. {reason}") from error
    if fault:
        raise InputError(f"{spec.family.file}: {fault}.")


def checked_detector(spec: DetectorSpec, classes: int, load: bool = False) -> Detector:
    if load and spec.weights not in ("hub", "none") and not Path(spec.weights).is_file():
        raise InputError(
            f"detector.weights: there is no file {Path(spec.weights).absolute()}. "
            "Name a safetensors file, by its full path or from the current folder."
        )
    try:
        return build_detector(spec, classes) if load else blank_detector(spec, classes)
    except InputError:
        raise
    except Exception as error:  # timm, the hub and a user's code raise many kinds
        reason = str(error) if spec.family.name in FAMILIES else blame(error, spec.family.file)
        if load and spec.weights == "hub":
            reason += "\nWithout the hub, name a file: --set detector.weights=FILE."
        raise InputError(f"The detector cannot be built: {reason}") from error


def usable_devices(named: list[str]) -> list[str]:
    """The devices if they can all be used; for none, every GPU that can, else the CPU."""
    if set(named) == {"cpu"}:
        return named
    gpus, faults = usable_gpus(), gpu_faults()
    there = [*gpus, *["mps"] * torch.backends.mps.is_available(), "cpu"]
    for name in named:
        if fault := faults.get(name):
            raise InputError(f"--devices: {name} cannot be used: {fault}.")
        if name not in there:
            raise InputError(f"--devices: there is no {name} here. Use {', '.join(there)}.")
    if not named:
        _warn_of_unusable_gpus()
    return named or gpus or ["cpu"]


@cache
def _warn_of_unusable_gpus() -> None:
    for name, fault in gpu_faults().items():
        if fault:
            log.warning("Not using %s: %s.", name, fault)


def share_cores(workers: int) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // workers))
