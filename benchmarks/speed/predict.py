"""`missdet predict` on many photos, against its detector alone on batches in memory."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from photos import write_photos

from missdet.adapters import imagesets
from missdet.adapters.devices import Hardware
from missdet.adapters.inference import detection, sweep
from missdet.bench import predicting
from missdet.bench.finished import Finished, find_stage


def model_seconds(stage: Finished, images) -> float:
    hardware = Hardware.choose(None, stage.detector_settings.precision)
    find = detection(stage.detector().to(hardware.device), hardware)
    batches = [visit.batch for visit in sweep(images, stage.detector_settings.sizing, hardware)]
    find(batches[0])
    start = time.perf_counter()
    for batch in batches:
        found = find(batch)
    found.scores.cpu()  # waits for a GPU
    return time.perf_counter() - start


def in_python(stage: Finished, folder: Path) -> None:
    predicting.predict(stage, predicting.image_files([folder]))


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", type=Path, help="the folder of a stage, or of `missdet adapt`")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--long", type=int, default=500, help="the photos' longer side")
    options = parser.parse_args(argv)
    stage = find_stage(options.stage)
    with tempfile.TemporaryDirectory() as root:
        images = write_photos(folder := Path(root, "photos"), options.images, options.long)
        command = sys.executable, "-m", "missdet.bench", "predict", options.stage, folder, "--out"

        def run(*words: object) -> None:
            subprocess.run([*command, *words], check=True, stdout=subprocess.DEVNULL)

        alone = model_seconds(stage, images)
        print("| Through | Images a second | Share of the detector's rate |\n| --- | --- | --- |")
        print(f"| the detector alone | {options.images / alone:.1f} | |")
        for label, work in {
            "`predict()`": lambda: in_python(stage, folder),
            "`predict --no-pictures`": lambda: run(Path(root, "boxes"), "--no-pictures"),
            "`predict`": lambda: run(Path(root, "pictures")),
        }.items():
            imagesets.forget_decoded()
            start = time.perf_counter()
            work()
            seconds = time.perf_counter() - start
            print(
                f"| {label} | {options.images / seconds:.1f} | {alone / seconds:.0%} |", flush=True
            )
