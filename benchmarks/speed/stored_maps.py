"""Training on a frozen ViT's stored maps, against computing them in every step. On a CPU."""

import argparse
import tempfile
from pathlib import Path

import torch
from detectors import SHAPES, our_step, random_batch, untrained
from timing import in_turn

from missdet.adapters.devices import Hardware


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="dinov2-s")
    name, hardware = parser.parse_args(argv).name, Hardware.choose("cpu")
    batch, storing, computing = (
        random_batch(*SHAPES["resnet18-s16"]),
        untrained(name),
        untrained(name),
    )
    with tempfile.TemporaryDirectory() as folder:
        storing.backbone.body.store_maps(Path(folder), "speed")
        rivals = {"stored": storing, "computed": computing}
        times = in_turn({key: our_step(each, batch, hardware) for key, each in rivals.items()})
    stored, computed = (1e3 * time for time in times.values())
    print(f"`{name}`, {torch.get_num_threads()} CPU threads, a step of {list(batch.raw.shape)}:")
    print(f"{stored:.0f} ms on stored maps, {computed:.0f} ms ({computed / stored:.2f}x) without")
