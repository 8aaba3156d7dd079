"""Doing jobs. Only a run with work left imports this module, and torch with it."""

import json
import os
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from unittest.mock import patch

import torch
from filelock import FileLock

from missdet.adapters import imagesets
from missdet.adapters.devices import Hardware
from missdet.adapters.errors import AccessError, DivergedError
from missdet.adapters.loop import Progress
from missdet.adapters.store import replacing
from missdet.bench import provenance
from missdet.bench.detecting import detection_table
from missdet.bench.jobs import (
    Job,
    require_planned_code,
    require_planned_data,
    require_planned_images,
)
from missdet.bench.journal import Journal, journal
from missdet.bench.loading import blame, stage_settings
from missdet.bench.stage import FORMAT, Method, Stage
from missdet.bench.state import Failure, disk_full, mark
from missdet.bench.stopping import Stop
from missdet.bench.training import blank_detector, load_detector, train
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


def attempt(
    job: Job, device: str, stop: Stop, show: Callable[[Progress], None] = lambda now: None
) -> Failure | None:
    """Do a job, or mark why not. Raises filelock's Timeout if another process has its stage."""
    name, out = job.stage.name, job.out
    out.stage(name).mkdir(parents=True, exist_ok=True)
    with FileLock(out.lock(name), timeout=0):
        try:
            out.failure(name).unlink(missing_ok=True)
            _execute(job, device, stop, show)
        except (Exception, SystemExit) as error:
            imagesets.forget_decoded()  # a changed file may have got into it
            status = "diverged" if isinstance(error, DivergedError) else "failed"
            cause = disk_full(error, out.root) or _cause(error, job.stage.method)
            return mark(out, name, status, f"{job.label}: {cause}", traceback.format_exc())
    return None


def _cause(error: BaseException, method: Method) -> str:
    text = str(error).strip().partition("\n")[0]
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in text:
        return "out of memory; try fewer --workers, a smaller schedule.batch or graphs = false"
    ours = isinstance(error, DivergedError | AccessError | InputError)
    return text if ours else blame(error, method).partition("\n")[0]


def _execute(job: Job, device: str, stop: Stop, show: Callable[[Progress], None]) -> None:
    stage, out = job.stage, job.out
    require_planned_code(stage, job.evaluation)
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
    hardware = Hardware.choose(device, stage.detector.precision)
    with journal(out, stage.name, _device_name(hardware)) as notes:

        def report(now: Progress) -> None:
            stop.at_once = False
            notes.report(now)
            show(now)
            stop.at_once = not now.total  # outside a training loop, there is nothing to save
            stop.check()

        try:
            if not out.trained(stage.name):
                report(Progress("load", 0, 0, {}))
                _train(job, hardware, report, notes)
            if job.evaluation and not out.detected(stage.name, job.evaluation.name):
                report(Progress("detect", 0, 0, {}))
                _detect(job, hardware)
        finally:
            stop.at_once = False
    if hardware.device.type == "cuda":
        torch.cuda.empty_cache()  # other workers may share the GPU


def _train(
    job: Job, hardware: Hardware, report: Callable[[Progress], None], notes: Journal
) -> None:
    stage, out = job.stage, job.out
    require_planned_data(out, stage)
    for file in out.stage(stage.name).glob("detections-*"):  # made with weights since damaged
        file.unlink()
    run = train(stage, out, hardware, report, job.save_seconds)
    try:
        require_planned_data(out, stage)
    except InputError:
        for path in run.stored:  # they may have seen either form of the image
            path.unlink(missing_ok=True)
        raise
    description = {
        "format": FORMAT,
        "method": stage.method.name,
        "settings": run.settings,
        **stage.inputs,
        "steps": [path.name for path in run.stored],
        "bytes": out.weights(stage.name).stat().st_size,
        "versions": provenance.versions(),
        "commit": job.commit,
        "device": _device_name(hardware),
        "seconds": notes.seconds,
    }
    with replacing(out.description(stage.name)) as partial:
        partial.write_text(json.dumps(description, indent=1, default=vars))


def _detect(job: Job, hardware: Hardware) -> None:
    stage, out = job.stage, job.out
    assert job.evaluation
    detector = load_detector(stage.detector, len(stage.classes), out.weights(stage.name))
    images, ids = job.evaluation.images, job.evaluation.ids
    table = detection_table(detector, stage.detector.sizing, stage.classes, images, ids, hardware)
    require_planned_images(out, [images])
    with replacing(out.detections(stage.name, job.evaluation.name)) as partial:
        table.write_parquet(partial)


def _device_name(hardware: Hardware) -> str:
    gpu = hardware.device.type == "cuda"
    name = torch.cuda.get_device_name(hardware.device) if gpu else str(hardware.device)
    threads = "" if gpu else f", {torch.get_num_threads()} threads"
    return f"{name}{threads}, {'bf16' if hardware.bf16 else 'float32'}"
