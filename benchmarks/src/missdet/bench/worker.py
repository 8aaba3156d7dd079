"""Doing jobs. Only a run with work left imports this module, and torch with it."""

import json
import time
from collections.abc import Callable, Iterable

import torch

from missdet.adapters.devices import Hardware
from missdet.adapters.loop import Progress
from missdet.adapters.store import replacing
from missdet.bench.detecting import detection_table
from missdet.bench.jobs import Job
from missdet.bench.loading import stage_settings
from missdet.bench.stage import FORMAT, Stage
from missdet.bench.training import blank_detector, load_detector, train
from missdet.detectors.build import build
from missdet.splits import InputError


def check_settings(stages: Iterable[Stage]) -> None:
    """Refuse bad settings of any stage before the first one trains."""
    for stage in {(each.method, repr(each.settings)): each for each in stages}.values():
        stage_settings(stage)


def check_detectors(stages: Iterable[Stage]) -> None:
    """Build each detector once, which also fetches the weights of those that start a chain."""
    for settings, first in dict.fromkeys((each.detector, not each.parent) for each in stages):
        try:
            build(settings, 1) if first else blank_detector(settings, 1)
        except Exception as error:  # timm and the hub raise many kinds
            hub = first and settings.weights == "hub"
            raise InputError(
                f"The detector cannot be built: {error}"
                + "\nWithout the hub, name a file: --set detector.weights=FILE." * hub
            ) from None


def execute(job: Job, device: str | None, report: Callable[[Progress], None]) -> None:
    stage, out = job.stage, job.out
    hardware = Hardware.choose(device, stage.detector.precision)
    if not out.trained(stage.name):
        start = time.perf_counter()
        run = train(stage, out, hardware, report)
        description = {
            "format": FORMAT,
            "method": stage.method.name,
            "settings": run.settings,
            **stage.inputs,
            "steps": [path.name for path in run.stored],
            "device": _device_name(hardware),
            "seconds": round(time.perf_counter() - start, 2),
        }
        with replacing(out.description(stage.name)) as partial:
            partial.write_text(json.dumps(description, indent=1, default=vars))
    if job.evaluation:
        report(Progress("detect", 0, 0, {}))
        detector = load_detector(stage.detector, len(stage.classes), out.weights(stage.name))
        images, ids = job.evaluation.images, job.evaluation.ids
        table = detection_table(
            detector, stage.detector.sizing, stage.classes, images, ids, hardware
        )
        with replacing(out.detections(stage.name, job.evaluation.name)) as partial:
            table.write_parquet(partial)


def _device_name(hardware: Hardware) -> str:
    gpu = hardware.device.type == "cuda"
    name = torch.cuda.get_device_name(hardware.device) if gpu else str(hardware.device)
    threads = "" if gpu else f", {torch.get_num_threads()} threads"
    return f"{name}{threads}, {'bf16' if hardware.bf16 else 'float32'}"
