"""Copy stages' curves and images from their TensorBoard files to W&B or MLflow.

python examples/track_stages.py wandb runs/stages/*
"""

import argparse
import io
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from tensorboard.backend.event_processing.directory_watcher import DirectoryWatcher
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

POLL_SECONDS = 5


class Point(NamedTuple):
    tag: str
    step: int
    value: float | Image.Image


def points(stage: Path, follow: bool) -> Iterator[Point]:
    """Those that are written; with `follow`, also those to come until the stage ends."""
    watcher = DirectoryWatcher(str(stage / "tensorboard"), LegacyEventFileLoader)
    while True:
        ended = any((stage / name).exists() for name in ("stage.json", "failure.json"))
        for event in watcher.Load():
            for entry in event.summary.value:
                encoded = entry.image.encoded_image_string
                value = Image.open(io.BytesIO(encoded)) if encoded else entry.simple_value
                yield Point(entry.tag, event.step, value)
        if ended or not follow:
            return
        time.sleep(POLL_SECONDS)


def to_wandb(project: str, name: str, found: Iterable[Point]) -> None:
    import wandb  # type: ignore[import-not-found, unused-ignore]

    with wandb.init(project=project, name=name) as run:
        defined = set()
        for tag, step, value in found:
            axis = f"step of {tag.partition('/')[0]}"  # each training in a stage counts from 1
            if tag not in defined:
                defined.add(tag)
                run.define_metric(axis, hidden=True)
                run.define_metric(tag, step_metric=axis)
            run.log({tag: value if isinstance(value, float) else wandb.Image(value), axis: step})


def to_mlflow(project: str, name: str, found: Iterable[Point]) -> None:
    import mlflow  # type: ignore[import-not-found, unused-ignore]

    mlflow.set_experiment(project)
    with mlflow.start_run(run_name=name):
        for tag, step, value in found:
            key = re.sub(r"[^A-Za-z0-9_./ -]", "_", tag)  # MLflow refuses other characters
            if isinstance(value, float):
                mlflow.log_metric(key, value, step=step)
            else:
                mlflow.log_image(value, key=key, step=step, synchronous=True)


def main() -> None:
    trackers = {"wandb": to_wandb, "mlflow": to_mlflow}
    parser = argparse.ArgumentParser(description="Copy stages' curves and images to a tracker.")
    parser.add_argument("tracker", choices=trackers)
    parser.add_argument("stages", nargs="+", type=Path, help="folders in runs/stages")
    parser.add_argument("--project", default="missdet", help="for MLflow, the experiment")
    parser.add_argument("--follow", action="store_true", help="stay until each stage ends")
    options = parser.parse_args()
    for stage in options.stages:
        if not (stage / "tensorboard").is_dir():
            parser.error(f"{stage} has no tensorboard folder. Name a stage that has started.")
    for stage in options.stages:
        send = trackers[options.tracker]
        send(options.project, stage.resolve().name, points(stage, options.follow))


if __name__ == "__main__":
    main()
