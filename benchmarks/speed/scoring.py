"""AP against pycocotools and hotcoco, and the bootstrap, on generated detections."""

import argparse
import io
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial

import numpy as np
import polars as pl

from missdet.evalkit import bootstrap, format_table, score
from missdet.splits import Dataset

CLASSES = [f"class{number:02}" for number in range(20)]
BOXES, DETECTIONS, COPIES = 3, 100, 6  # an image, an image, and near each box
ROUNDS = 5


def generate(images: int) -> tuple[Dataset, pl.DataFrame]:
    """About VOC's density. Each box draws some detections, most of its class; the rest is noise."""
    rng = np.random.default_rng(0)

    def scatter(count: int) -> tuple[np.ndarray, np.ndarray]:
        corner, size = rng.uniform(0, 300, (count, 2)), rng.uniform(20, 200, (count, 2))
        return rng.integers(len(CLASSES), size=count), np.hstack([corner, corner + size])

    def table(owners: np.ndarray, labels: np.ndarray, corners: np.ndarray) -> pl.DataFrame:
        names = {"image": ids.gather(owners), "label": pl.Series(CLASSES).gather(labels)}
        return pl.DataFrame(corners, ["x1", "y1", "x2", "y2"]).with_columns(**names)

    ids = pl.Series([f"{number:07}" for number in range(images)])
    owners = rng.integers(images, size=images * BOXES)
    labels, corners = scatter(len(owners))
    truth = Dataset.build({"id": ids}, table(owners, labels, corners), CLASSES)

    near = np.repeat(np.arange(len(owners)), COPIES)
    error = rng.uniform(0.01, 0.3, len(near))
    sides = np.tile(corners[near, 2:] - corners[near, :2], 2)
    moved = corners[near] + rng.uniform(-1, 1, sides.shape) * sides * error[:, None]
    named = np.where(rng.random(len(near)) < 0.6, labels[near], scatter(len(near))[0])
    noise = images * DETECTIONS - len(near)
    detections = pl.concat(
        [
            table(owners[near], named, moved).with_columns(
                score=rng.random(len(near)) * (1 - 3 * error) ** 2
            ),
            table(rng.integers(images, size=noise), *scatter(noise)).with_columns(
                score=rng.beta(1, 20, noise)
            ),
        ]
    )
    return truth, detections.sort("image", maintain_order=True)


def peer(
    coco: type, evaluator: type, truth: Dataset, detections: pl.DataFrame
) -> Callable[..., float]:
    """A COCO tool's AP, from its indexed ground truth and an array of results."""
    images, categories = truth.coco_ids()
    form = [
        pl.col("image").replace_strict(images),
        *(pl.col("x1"), pl.col("y1"), pl.col("x2") - pl.col("x1"), pl.col("y2") - pl.col("y1")),
        pl.col("label").replace_strict(categories),
    ]
    results = detections.select(*form[:5], "score", form[5]).to_numpy(order="c")
    indexed = coco()
    indexed.dataset = {
        "info": {},
        "images": [{"id": own, "width": 500, "height": 500} for own in images.values()],
        "categories": [{"id": own, "name": name} for name, own in categories.items()],
        "annotations": [
            {"id": number, "image_id": image, "category_id": label, "iscrowd": 0}
            | {"bbox": box, "area": box[2] * box[3]}
            for number, (image, *box, label) in enumerate(truth.boxes.select(form).rows(), 1)
        ],
    }
    with redirect_stdout(io.StringIO()):
        indexed.createIndex()

    def run(ap_only: bool = False) -> float:
        with redirect_stdout(io.StringIO()):
            evaluation = evaluator(indexed, indexed.loadRes(results), "bbox")
            if ap_only:  # without the three object sizes and the two lower caps, as ours is
                evaluation.params.areaRng = evaluation.params.areaRng[:1]
                evaluation.params.areaRngLbl = ["all"]
                evaluation.params.maxDets = [100]
            evaluation.evaluate()
            evaluation.accumulate()
        return 100 * float(np.asarray(evaluation.eval["precision"])[..., 0, -1].mean())

    return run


def timed(work: Callable[[], object]) -> tuple[float, float, object]:
    """Wall seconds, CPU seconds and the result."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return time.perf_counter() - wall, time.process_time() - cpu, result


def median(runs: list[tuple[float, float, object]]) -> dict[str, float]:
    return {
        unit: statistics.median(run[i] for run in runs) for i, unit in enumerate(("s", "CPU s"))
    }


def race(images: int, slow: bool) -> pl.DataFrame:
    import hotcoco
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth, detections = generate(images)
    rivals = {
        f"evalkit {protocol}": lambda p=protocol: score(truth, detections, p).mean("AP")
        for protocol in ("voc07", "coco")
    }
    tools = {"hotcoco": (hotcoco.COCO, hotcoco.COCOeval)}
    for name, tool in (tools | ({"pycocotools": (COCO, COCOeval)} if slow else {})).items():
        run = peer(*tool, truth, detections)
        rivals |= {name: run, f"{name}, AP only": partial(run, ap_only=True)}
    runs = {name: [] for name in rivals}
    for turn in range(ROUNDS):
        for name, work in rivals.items():
            if turn == ROUNDS - 1 or not name.startswith("pycocotools"):
                runs[name].append(timed(work))
    table = pl.DataFrame({"tool": n, "AP": own[0][2], **median(own)} for n, own in runs.items())
    return table.with_columns(
        (pl.col("s", "CPU s") / pl.col("s", "CPU s").first()).name.suffix(" / ours")
    )


def alone(task: str, images: int) -> dict[str, object]:
    """One task's time, and the memory that it and its input take, in a process of its own."""
    work = {"score": score, "bootstrap": bootstrap}[task]
    work(*generate(20))  # so that what the libraries take to start is not counted
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    given = generate(images)
    runs = [timed(lambda: work(*given) and None) for _ in range(3)]
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    mebibytes = grown >> (20 if sys.platform == "darwin" else 10)
    return {"task": task, "images": images, **median(runs), "MiB": mebibytes}


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="speed scoring", description=__doc__)
    parser.add_argument("--images", type=int, default=5000, help="the bootstrap takes a tenth")
    parser.add_argument("--scale", action="store_true", help="also run at ten times the size")
    parser.add_argument("--no-pycocotools", action="store_true", help="it takes most of the time")
    options = parser.parse_args(argv)

    print(f"{options.images:,} images, {options.images * DETECTIONS:,} detections, ten thresholds.")
    print(f"Medians of {ROUNDS} rounds; pycocotools runs in the last one only.\n")
    print(format_table(race(options.images, not options.no_pycocotools), decimals=3), flush=True)

    jobs = [
        (task, images * factor)
        for task, images in (("score", options.images), ("bootstrap", options.images // 10))
        for factor in ((1, 10) if options.scale else (1,))
    ]
    # A spawned process would inherit this one's peak memory.
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        table = pl.DataFrame(pool.starmap(alone, jobs, chunksize=1))
    if options.scale:
        costs = pl.col("s", "CPU s", "MiB")
        table = table.with_columns((costs / costs.shift().over("task")).name.suffix(" growth"))
    print("voc07 at ten thresholds; the bootstrap takes 1,000 draws.\n")
    print(format_table(table, decimals=3), end="")


if __name__ == "__main__":
    main(sys.argv[1:])
