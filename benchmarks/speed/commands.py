"""The commands of `missdet`, `missdet-splits` and `missdet-evalkit`, on small and large inputs.

Each runs in a new process, with an empty cache and a new output. A figure is its seconds of CPU,
which other work on the machine changes less than it does the time on the clock. Windows does not
count those.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sample_files import write_samples

PROGRAMS = {
    "missdet": "missdet.bench.cli",
    "missdet-splits": "missdet.splits.cli",
    "missdet-evalkit": "missdet.evalkit.cli",
}
_SPLIT = "--source voc --target target --test test"
_SCORED = "--truth coco --detections found.csv"
ON_IMAGES = (
    *(f"missdet-splits check {data}" for data in ("voc", "coco", "yolo", "cvat", "labelme")),
    "missdet-splits check voc test",
    *(f"missdet-splits convert voc --to {to} --out OUT" for to in ("voc", "coco", "yolo")),
    f"missdet-splits build {_SPLIT} --missing miss10..50 --out OUT",
    f"missdet-splits build {_SPLIT} --missing miss20 --format coco --out OUT",
    *(
        f"missdet-evalkit score --truth coco --detections {found}"
        for found in ("found.csv", "found.json", "found-devkit", "found-yolo")
    ),
    "missdet-evalkit compare --truth coco --baseline found.csv --candidate found.csv",
    f"missdet-evalkit fates {_SCORED}",
    f"missdet-evalkit counts {_SPLIT} --missing miss20",
    f"missdet-evalkit curves {_SCORED} --out OUT.png",
    f"missdet-evalkit draw {_SCORED} --out OUT.png",
    f"missdet adapt {_SPLIT} --dry-run --out OUT",
)
_SUBMIT = "missdet submit runs --authors Nobody --leaderboard"
ON_RUNS = (
    "missdet bench MATRIX",
    "missdet clean --outdated",
    "missdet report --to OUT",
    f"{_SUBMIT} OUT",
    "missdet leaderboard verify",
    "missdet leaderboard build --site OUT",
)
ON_STAGE = (
    "missdet predict STAGE PHOTOS --out OUT",
    "missdet export STAGE --out OUT.pt2",
    "missdet export STAGE --out OUT.onnx",
    "missdet export STAGE --int8 --calibrate PHOTOS --out OUT.onnx",
)
ON_TRACK = (
    "missdet bench --track TRACK --dry-run --out OUT",
    "missdet data check TRACK",
    "missdet data export TRACK --out OUT",
)
ALONE = (
    *(f"{program} --help" for program in PROGRAMS),
    "missdet methods",
    "missdet methods check dcip",
)
_BRIEFLY = "--methods source-only,+joint --set schedule.steps=20 --devices cpu"
MATRICES = {
    "2 cells": f"--matrix miss20 {_BRIEFLY}",
    "30 cells": f"--matrix miss10..50 --seeds 0..2 {_BRIEFLY}",
}

Row = tuple[str | float, ...]


def seconds(command: str, folder: Path, cache: Path | None = None) -> float:
    """Of CPU, with those of its workers. OUT stands for a new path."""
    program, *words = shlex.split(command)
    start = sys.executable, "-c", f"from {PROGRAMS[program]} import main; main()"
    hub = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "huggingface").expanduser()
    with tempfile.TemporaryDirectory() as scratch:
        words = [str(Path(scratch, word)) if word.startswith("OUT") else word for word in words]
        # On Linux, this keeps the user's own cache apart.
        variables = {"HF_HOME": str(hub), **os.environ, "XDG_CACHE_HOME": str(cache or scratch)}
        before = os.times()
        done = subprocess.run(
            [*start, *words], cwd=folder, env=variables, capture_output=True, text=True
        )
        after = os.times()
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return sum(after[2:4]) - sum(before[2:4])


def alone(options: argparse.Namespace) -> Iterator[Row]:
    yield "Without input", "Seconds"
    for command in chosen(ALONE, options):
        yield command, seconds(command, options.folder)


def on_images(options: argparse.Namespace) -> Iterator[Row]:
    yield "On made-up photos", *(f"{count:,} images" for count in options.images)
    for command in chosen(ON_IMAGES, options):
        folders = (samples(options.folder, count) for count in options.images)
        yield command, *(seconds(command, folder) for folder in folders)


def samples(root: Path, count: int) -> Path:
    if not (folder := root / f"{count} images").exists():
        write_samples(folder, count)
    return folder


def on_runs(options: argparse.Namespace) -> Iterator[Row]:
    yield "On a finished run of the demo", *MATRICES
    for command in chosen(ON_RUNS, options):
        figures = []
        for name, matrix in MATRICES.items():
            if not (folder := options.folder / name).exists():
                folder.mkdir()
                seconds(f"missdet bench {matrix}", folder)
                seconds(f"{_SUBMIT} leaderboard", folder)
            figures.append(seconds(command.replace("MATRIX", matrix), folder))
        yield command, *figures


def on_stages(options: argparse.Namespace) -> Iterator[Row]:
    yield "On a trained stage", *(stage.name for stage, _ in options.trained)
    for command in chosen(ON_STAGE if options.trained else (), options):
        spelt = (
            command.replace("STAGE", quoted(stage)).replace("PHOTOS", quoted(photos))
            for stage, photos in options.trained
        )
        yield command, *(seconds(each, options.folder) for each in spelt)


def on_tracks(options: argparse.Namespace) -> Iterator[Row]:
    """At first, and once `data check` has filled the cache."""
    yield "On a track, at first / from the cache", *options.tracks
    for command in chosen(ON_TRACK, options):
        figures = []
        for track in options.tracks:
            data = f" --data {quoted(options.data)}"
            if not (cache := options.folder / f"{track} cache").exists():
                cache.mkdir()
                seconds(f"missdet data check {track}{data}", options.folder, cache)
            spelt = command.replace("TRACK", track) + data
            times = (seconds(spelt, options.folder, each) for each in (None, cache))
            figures.append(" / ".join(f"{each:.2f}" for each in times))
        yield command, *figures


def chosen(commands: tuple[str, ...], options: argparse.Namespace) -> list[str]:
    return [each for each in commands if any(text in each for text in options.only or [""])]


def quoted(path: Path) -> str:
    return shlex.quote(str(path.absolute()))


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("speed commands", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="TEXT", help="only the commands that hold it")
    parser.add_argument("--images", type=int, nargs="+", default=[100, 5000])
    parser.add_argument("--tracks", nargs="+", default=["demo"], help="whose data is in --data")
    parser.add_argument("--data", type=Path, default=os.environ.get("MISSDET_DATA", "."))
    parser.add_argument(
        "--trained",
        type=Path,
        nargs=2,
        action="append",
        default=[],
        metavar=("STAGE", "PHOTOS"),
        help="a stage's folder and images for it, to time predict and export",
    )
    parser.add_argument("--folder", type=Path, help="keeps the inputs for the next time")
    options = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as scratch:
        options.folder = (options.folder or Path(scratch)).absolute()
        options.folder.mkdir(parents=True, exist_ok=True)
        for table in alone, on_images, on_runs, on_stages, on_tracks:
            header = next(rows := table(options))
            for number, (command, *figures) in enumerate(rows):
                if not number:
                    print(f"\n| {' | '.join(header)} |\n| --- |{' ---: |' * len(figures)}")
                cells = (each if isinstance(each, str) else f"{each:.2f}" for each in figures)
                print(f"| `{command}` | {' | '.join(cells)} |", flush=True)
