"""`missdet predict` on many photos, against its detector alone on batches in memory.

The detector is timed before and after each way of calling it.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from photos import write_photos
from timing import CPU_TIME, seconds

from missdet.adapters import imagesets
from missdet.adapters.devices import Hardware
from missdet.adapters.inference import detection, sweep
from missdet.bench import predicting
from missdet.bench.finished import Finished, find_stage


def detector_alone(stage: Finished, images: imagesets.ImageSet) -> Callable[[], None]:
    hardware = Hardware.choose(None, stage.detector_settings.precision)
    find = detection(stage.detector().to(hardware.device), hardware)
    batches = [visit.batch for visit in sweep(images, stage.detector_settings.sizing, hardware)]
    find(batches[0])

    def work() -> None:
        for batch in batches:
            found = find(batch)
        found.scores.cpu()  # waits for a GPU

    return work


def in_python(stage: Finished, folder: Path) -> None:
    imagesets.forget_decoded()
    predicting.predict(stage, predicting.image_files([folder]))


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", type=Path, help="the folder of a stage, or of `missdet adapt`")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--long", type=int, default=500, help="the photos' longer side")
    parser.add_argument("--cpu", action="store_true", help=CPU_TIME)
    options = parser.parse_args(argv)
    stage = find_stage(options.stage)
    with tempfile.TemporaryDirectory() as root:
        images = write_photos(folder := Path(root, "photos"), options.images, options.long)
        command = sys.executable, "-m", "missdet.bench", "predict", options.stage, folder, "--out"

        def run(*words: object) -> None:
            subprocess.run([*command, *words], check=True, stdout=subprocess.DEVNULL)

        alone = detector_alone(stage, images)
        print("| Through | Images a second | The detector alone | Share |")
        print("| --- " * 4 + "|")
        after = seconds(alone, cpu=options.cpu)
        for label, work in {
            "`predict()`": lambda: in_python(stage, folder),
            "`predict --no-pictures`": lambda: run(Path(root, "boxes"), "--no-pictures"),
            "`predict`": lambda: run(Path(root, "pictures")),
        }.items():
            before = after
            own, after = (seconds(each, cpu=options.cpu) for each in (work, alone))
            rate, most = options.images / own, 2 * options.images / (before + after)
            print(f"| {label} | {rate:.1f} | {most:.1f} | {rate / most:.0%} |", flush=True)
