"""Whole stages from JPEG files of mixed sizes, against torchvision under a plain DataLoader."""

import argparse
import copy
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from detectors import SHAPES, untrained
from peer import settings_for
from peer_training import Choice, Peer
from photos import write_photos

from missdet.adapters import imagesets
from missdet.adapters.devices import Hardware
from missdet.adapters.imagesets import Data
from missdet.adapters.methods.infill import Infill, infill
from missdet.adapters.methods.source_only import source_only
from missdet.adapters.methods.unbiased_teacher import UnbiasedTeacher, unbiased_teacher
from missdet.adapters.run import Run
from missdet.adapters.settings import Augment, Schedule
from missdet.adapters.supervised import Supervised
from missdet.detectors.faster_rcnn.model import FasterRcnn

TRIAL_STEPS = 4  # by which torchvision's best setting is chosen
TRANSLATOR_STEPS = 1000 / 300  # for each of the detector's, as on the small tracks
STREAMS = {source_only: 1, unbiased_teacher: 2, infill: 2}


def settings_of(method, steps: int, batch: int) -> Supervised | UnbiasedTeacher:
    schedule = Schedule(steps=steps, batch=batch, rate=1e-6, average=0.99)
    if method is source_only:
        return Supervised(schedule=schedule, strong=True)
    if method is unbiased_teacher:
        return UnbiasedTeacher(schedule=schedule)
    translation = replace(Infill.translation, steps=round(steps * TRANSLATOR_STEPS))
    return Infill(schedule=schedule, strong=True, way="redraw", translation=translation)


class Race:
    def __init__(self, detector: FasterRcnn, batch: int, data: Data, hardware: Hardware) -> None:
        self.detector, self.batch, self.data, self.hardware = detector, batch, data, hardware

    def rate(self, method, steps: int, choice: Choice | None = None) -> float:
        """Images drawn each second by our stage, or by the peer with this choice."""
        with tempfile.TemporaryDirectory() as folder:
            run = Run(
                detector=copy.deepcopy(self.detector),
                data=self.data,
                settings=settings_of(method, steps, self.batch),
                sizing=self.detector.settings.sizing,
                augment=Augment(),
                hardware=self.hardware,
                seed=0,
                folder=Path(folder),
                key="speed",
            )
            theirs = choice and getattr(Peer(run, choice), method.__name__)
            imagesets.forget_decoded()
            start = time.perf_counter()
            theirs() if theirs else method(run, run.settings)
            if self.hardware.device.type == "cuda":
                torch.cuda.synchronize()
            return steps * self.batch * STREAMS[method] / (time.perf_counter() - start)

    def best_choice(self) -> tuple[str, Choice]:
        choices = {
            f"{name}, {workers} workers": Choice(setting, workers)
            for name, setting in settings_for(self.hardware).items()
            for workers in (0, min(8, os.cpu_count() or 1))
        }
        for choice in None, *list(choices.values())[::2]:  # to warm up
            self.rate(source_only, 1, choice)
        return max(choices.items(), key=lambda each: self.rate(source_only, TRIAL_STEPS, each[1]))


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", help="by default resnet18-s16; on a GPU, resnet101-c4")
    parser.add_argument("--device")
    parser.add_argument("--steps", type=int, help="by default 30; on a GPU, 1,000")
    parser.add_argument("--images", type=int, default=240, help="in each domain")
    options = parser.parse_args(argv)
    hardware = Hardware.choose(options.device)
    gpu = hardware.device.type == "cuda"
    name = options.name or ("resnet101-c4" if gpu else "resnet18-s16")
    steps, batch = options.steps or (1000 if gpu else 30), SHAPES[name][2]
    with tempfile.TemporaryDirectory() as folder:
        source, target = (write_photos(Path(folder, part), options.images) for part in "st")
        data = Data({"source": source, "s1": source, "s2": source, "target": target}, (0,))
        race = Race(untrained(name), batch, data, hardware)
        label, choice = race.best_choice()
        print(torch.cuda.get_device_name() if gpu else f"{torch.get_num_threads()} CPU threads")
        print(f"`{name}`, {steps} steps of {batch} from each stream; images a second\n")
        print(f"| Stage | Ours | torchvision: {label} |" + (" Our peak memory |" if gpu else ""))
        print("| --- " * (3 + gpu) + "|")
        for method in STREAMS:
            if gpu:
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats()
            ours = race.rate(method, steps)
            memory = f" {torch.cuda.max_memory_reserved() / 1e9:.1f} GB |" if gpu else ""
            theirs = race.rate(method, steps, choice)
            stage = method.__name__.replace("_", "-")
            row = f"| `{stage}` | {ours:.1f} | {theirs:.1f} ({ours / theirs:.2f}x) |{memory}"
            print(row, flush=True)
