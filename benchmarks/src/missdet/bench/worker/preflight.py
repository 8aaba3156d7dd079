"""What a worker checks before the first stage trains: devices, settings and detectors."""

import os
from collections.abc import Iterable
from pathlib import Path
from unittest.mock import patch

import torch

from missdet.bench.runs.jobs import require_planned_code
from missdet.bench.runs.stage import Stage
from missdet.bench.worker.training import blank_detector, stage_settings
from missdet.detectors.build import build
from missdet.detectors.interface import Detector
from missdet.detectors.settings import DetectorSettings
from missdet.splits import InputError


def _distinct(stages: Iterable[Stage]) -> Iterable[Stage]:
    return {(each.method, repr(each.settings)): each for each in stages}.values()


def check_settings(stages: Iterable[Stage]) -> None:
    """Refuse bad settings of any stage before the first one trains.

    It also imports every method, so later edits to their files do not reach this process.
    """
    for stage in _distinct(stages):
        require_planned_code(stage)
        stage_settings(stage)


def check_classes(stages: Iterable[Stage]) -> None:
    """Apart from `check_settings`, because a dry run without data may not know the classes."""
    for stage in _distinct(stages):
        try:
            stage_settings(stage).check_classes(stage.classes)
        except ValueError as error:
            raise InputError(f"The method {stage.method.name}: {error}.") from None


def check_detectors(stages: Iterable[Stage]) -> None:
    """Build each detector once, which also fetches the weights of those that start a chain."""
    for settings, first in dict.fromkeys((each.detector, not each.parent) for each in stages):
        checked_detector(settings, 1, load=first)


def checked_detector(settings: DetectorSettings, classes: int, load: bool = False) -> Detector:
    if load and settings.weights not in ("hub", "none") and not Path(settings.weights).is_file():
        raise InputError(
            f"detector.weights: there is no file {Path(settings.weights).absolute()}. "
            "Name a safetensors file, by its full path or from the current folder."
        )
    # timm turns to torch.load for any other file, and for hub models that have no safetensors.
    refusal = ValueError("its weights are a pickle, which can run code; use a .safetensors file")
    try:
        with patch("torch.load", side_effect=refusal):
            return build(settings, classes) if load else blank_detector(settings, classes)
    except Exception as error:  # timm and the hub raise many kinds
        hub = load and settings.weights == "hub"
        raise InputError(
            f"The detector cannot be built: {error}"
            + "\nWithout the hub, name a file: --set detector.weights=FILE." * hub
        ) from None


def usable_devices(named: list[str]) -> list[str]:
    """The devices if they are all there; for none, every visible GPU, else the CPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    there = [*gpus, *["mps"] * torch.backends.mps.is_available(), "cpu"]
    for name in named:
        if name not in there:
            raise InputError(f"--devices: there is no {name} here. Use {', '.join(there)}.")
    return named or gpus or ["cpu"]


def share_cores(workers: int) -> None:
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // workers))
