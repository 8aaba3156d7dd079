"""Training one stage. This module and all that it imports are part of every stage's hash."""

import copy
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

import torch
from safetensors.torch import load_file

from missdet.adapters.devices import Hardware, derive
from missdet.adapters.imagesets import Data
from missdet.adapters.run import Run
from missdet.adapters.settings import Settings
from missdet.adapters.training.logbook import Watcher
from missdet.adapters.training.loop import Progress
from missdet.adapters.training.tensor_files import save_tensors
from missdet.bench.code_hash import code_digest
from missdet.bench.families.family import DetectorSpec
from missdet.bench.families.loading import build_detector, filled
from missdet.bench.hashing import digest, file_digest
from missdet.bench.methods.loading import load_method, method_settings
from missdet.bench.runs.output import Output
from missdet.bench.runs.stage import Stage
from missdet.detectors.interface import Detector, StoresMaps


@lru_cache(1)
def blank_detector(spec: DetectorSpec, classes: int) -> Detector:
    """Shared, so copy it: that is several times as fast as building another."""
    return build_detector(spec, classes, load=False)


def load_detector(spec: DetectorSpec, classes: int, weights: Path) -> Detector:
    detector = copy.deepcopy(blank_detector(spec, classes))
    detector.load_state_dict(load_file(weights))
    return detector


def store_frozen_maps(detector: Detector, spec: DetectorSpec, out: Output) -> bool:
    """So that all stages share them. Gives whether it has any."""
    parts = [module for module in detector.modules() if isinstance(module, StoresMaps)]
    storing = [part.store_maps(out.maps, code_digest(spec.family.file)) for part in parts]
    return any(storing)


def train(
    stage: Stage,
    out: Output,
    hardware: Hardware,
    report: Callable[[Progress], None],
    save_seconds: float = 120,
    watcher: Watcher | None = None,
) -> Run:
    """Run the stage's method on the data that it may see, and store the weights it ends with."""
    if stage.parent:
        detector = load_detector(
            stage.detector, len(stage.classes), out.checked_weights(stage.parent)
        )
        start = file_digest(out.weights(stage.parent))
    else:
        torch.manual_seed(derive(stage.seed, "detector"))
        detector, start = build_detector(stage.detector, len(stage.classes)), None
    store_frozen_maps(detector, stage.detector, out)
    sets = {name: samples.image_set() for name, samples in stage.grant.sets.items()}
    run = Run(
        detector=detector,
        data=Data(sets, stage.grant.missing),
        classes=stage.classes,
        settings=stage_settings(stage),
        sizing=filled(stage.detector).sizing,
        augment=stage.augment,
        hardware=hardware,
        seed=stage.seed,
        folder=out.steps,
        key=digest(stage.method.declared.steps_of or stage.method.name, stage.inputs, start),
        models={model.name: model.path for model in stage.models},
        report=report,
        watcher=watcher or Watcher(),
        on_step=partial(_note_step, out.step_list(stage.name)),
        save_seconds=save_seconds,
    )
    load_method(stage.method)[0](run, run.settings)
    save_tensors(run.detector.state_dict(), out.weights(stage.name))
    return run


def stage_settings(stage: Stage) -> Settings:
    return method_settings(stage.method, stage.settings)


def _note_step(listed: Path, step: Path) -> None:
    with listed.open("a") as file:
        file.write(f"{step.stem}\n")
