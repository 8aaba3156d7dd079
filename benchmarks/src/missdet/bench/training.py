"""Training one stage. This module and all that it imports are part of every stage's hash."""

import copy
import importlib
import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from missdet.adapters.devices import Hardware, derive
from missdet.adapters.imagesets import Data
from missdet.adapters.loop import Progress
from missdet.adapters.run import Run, save_tensors
from missdet.adapters.settings import Settings
from missdet.bench.config import digest, fill
from missdet.bench.stage import Method, Output, Stage
from missdet.detectors.faster_rcnn import FasterRcnn
from missdet.detectors.interface import Detector
from missdet.detectors.settings import FasterRcnnSettings
from missdet.splits.errors import InputError


def load_method(method: Method) -> tuple[Callable[[Run, Any], None], type[Settings]]:
    """A method's function, and the class of its settings."""
    function = getattr(importlib.import_module(method.module), method.function)
    kinds = [p.annotation for p in inspect.signature(function, eval_str=True).parameters.values()]
    kind = kinds[1] if len(kinds) == 2 else None
    if not (isinstance(kind, type) and issubclass(kind, Settings) and is_dataclass(kind)):
        raise InputError(
            f"{method.file}: {method.function} must take (run, settings), with `settings` "
            "annotated as Settings or a dataclass that extends it."
        )
    return function, kind


def stage_settings(stage: Stage) -> Settings:
    return fill(load_method(stage.method)[1], stage.settings, f"The method {stage.method.name}")


@lru_cache(1)
def blank_detector(settings: FasterRcnnSettings, classes: int) -> Detector:
    """Shared, so copy it: that is several times as fast as building another."""
    return FasterRcnn(settings, classes, load=False)


def load_detector(settings: FasterRcnnSettings, classes: int, weights: Path) -> Detector:
    detector = copy.deepcopy(blank_detector(settings, classes))
    detector.load_state_dict(load_file(weights))
    return detector


def train(stage: Stage, out: Output, hardware: Hardware, report: Callable[[Progress], None]) -> Run:
    """Run the stage's method on the data that it may see, and store the weights it ends with."""
    if stage.parent:
        detector = load_detector(stage.detector, len(stage.classes), out.weights(stage.parent))
    else:
        torch.manual_seed(derive(stage.seed, "detector"))
        detector = FasterRcnn(stage.detector, len(stage.classes))
    sets = {name: samples.image_set() for name, samples in stage.grant.sets.items()}
    run = Run(
        detector=detector,
        data=Data(sets, stage.grant.missing),
        settings=stage_settings(stage),
        sizing=stage.detector.sizing,
        augment=stage.augment,
        hardware=hardware,
        seed=stage.seed,
        folder=out.steps,
        key=digest(stage.inputs),
        report=report,
    )
    load_method(stage.method)[0](run, run.settings)
    save_tensors(run.detector.state_dict(), out.weights(stage.name))
    return run
