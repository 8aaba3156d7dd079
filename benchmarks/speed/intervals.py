"""How often the 95% intervals hold the true figure, on subsets of VOC2007's test set.

The true figure is that of all 4,952 images. A gain is over a copy of the same detections that was
made worse: either much, as another detector would differ, or so little that most classes agree.
"""

import argparse
import os
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl

from missdet.evalkit import bootstrap, format_table, read_detections
from missdet.evalkit.counts import boxes_to_find
from missdet.splits import read

CORNERS = ["x1", "y1", "x2", "y2"]


def degraded(found: pl.DataFrame, amount: float, random: np.random.Generator) -> pl.DataFrame:
    """That share of the detections is lost. Corners and scores move in proportion."""
    corners = found[CORNERS].to_numpy()
    sides = np.tile(corners[:, 2:] - corners[:, :2], 2)
    moved = corners + random.normal(0, amount / 2, sides.shape) * sides
    scores = found["score"].to_numpy() * np.exp(random.normal(0, 3 * amount, len(found)))
    changed = found.with_columns(*pl.DataFrame(moved, CORNERS), score=scores)
    return changed.filter(random.random(len(found)) >= amount)


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser("speed intervals", description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("MISSDET_DATA", "."))
    parser.add_argument("--detections", default="detections/voc2007-test-yolov2", help="in --data")
    parser.add_argument("--subsets", type=int, default=600)
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(words)
    random = np.random.default_rng(options.seed)
    whole = read(options.data / "VOCdevkit/VOC2007@test")
    found = read_detections(options.data / options.detections, whole)
    detectors = found, degraded(found, 0.1, random), degraded(found, 0.02, random)
    boxes = boxes_to_find(whole, "voc07")
    rare = sorted(boxes, key=boxes.get)[:4]
    groups = {"all": list(boxes), "four rare": rare} | {name: [name] for name in rare}

    def figures(truth, protocol, draws, seed):
        here = pl.col("image").is_in(truth.images["id"].implode())
        own, far, near = (
            bootstrap(truth, each.filter(here), protocol, metrics=["AP50"], draws=draws, seed=seed)
            for each in detectors
        )
        return {"score": own, "gain": own - far, "small gain": own - near}

    rows, times = [], []
    for protocol in "voc07", "voc10":
        true, seen = figures(whole, protocol, 1, 0), defaultdict(list)
        for seed in range(options.subsets):
            ids = whole.images["id"].gather(
                random.choice(len(whole), options.images, replace=False)
            )
            start = time.perf_counter()
            drawn = figures(whole.subset(ids), protocol, 1000, seed)
            times.append((time.perf_counter() - start) / len(detectors))
            for kind, draws in drawn.items():
                for group, classes in groups.items():
                    if estimate := draws.estimate("AP50", classes):
                        value = true[kind].scores.mean("AP50", classes)
                        low, high = np.nanpercentile(draws.means("AP50", classes), [2.5, 97.5])
                        held = estimate.low <= value <= estimate.high, low <= value <= high
                        seen[kind, group].append([*held, estimate.high - estimate.low, high - low])
        for (kind, group), values in seen.items():
            ours, plain, width, plain_width = np.mean(values, 0)
            rows.append(
                (protocol, kind, group, 100 * ours, 100 * plain, width, width / plain_width)
            )
    names = ["Protocol", "Figure", "Classes", "Covered, %", "By plain percentiles, %", "Width"]
    print(format_table(pl.DataFrame(rows, [*names, "Times as wide"], orient="row"), decimals=2))
    print(f"1,000 draws of AP50 on {options.images} images: {np.median(times):.3f} s")
