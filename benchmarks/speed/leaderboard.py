"""`missdet leaderboard build` on many made-up entries of the size of `plates`.

Each has 30 classes, 5 ratios and 3 seeds. The command is timed whole, in a new process.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from missdet.bench.leaderboard.entry import (
    DRAWS,
    MEANS,
    METADATA,
    SCORES,
    Credit,
    Entry,
    EntryRun,
    SetFacts,
    SplitFacts,
    entry_json,
    pack,
)
from missdet.splits import missing_classes

CLASSES = tuple(f"class{index:02}" for index in range(30))
RATIOS = range(10, 51, 10)


def _entry(number: int, random: np.random.Generator) -> Entry:
    def run(ratio: int, seed: int) -> EntryRun:
        level = round(random.uniform(40, 90), 3)
        return EntryRun(
            missing=ratio,
            seed=seed,
            status="ok",
            seconds=100,
            stages=tuple(f"{each} {ratio} {seed}" for each in sorted({0, number})),
            scores=dict.fromkeys(SCORES, level),
            per_class=tuple(random.uniform(40, 90, len(CLASSES)).round(3)),
            draws={name: pack(random.normal(level, 1, DRAWS)) for name in MEANS},
        )

    facts = SetFacts(fingerprint="0" * 64, images=400, boxes=(80,) * len(CLASSES))
    split = SplitFacts(
        missing=0, missing_classes=(), sets={"S1": facts, "S2": facts, "T1": facts, "T2": facts}
    )
    return Entry(
        name=f"method-{number}",
        credit=Credit(authors="Nobody"),
        track="made-up",
        protocol="voc10",
        method=f"method-{number}",
        base="method-0" if number else None,
        access="labelled" if number % 2 else "unlabelled",
        trained="missdet",
        detector="plain",
        pretraining="none",
        settings={f"part{part}": {f"setting{at}": 0.5 for at in range(20)} for part in range(5)},
        command=f"missdet bench --methods method-{number} --matrix miss10..50 --seeds 0..2",
        classes=CLASSES,
        test=facts,
        splits=tuple(
            replace(split, missing=ratio, missing_classes=missing_classes(CLASSES, ratio))
            for ratio in RATIOS
        ),
        runs=tuple(run(ratio, seed) for ratio in RATIOS for seed in range(3)),
    )


def main(words: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1000)
    count, random = parser.parse_args(words).entries, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as root:
        for number in range(count):
            (folder := Path(root, "entries", "made-up", f"method-{number}")).mkdir(parents=True)
            (folder / METADATA).write_bytes(entry_json(_entry(number, random)))
        command = [sys.executable, "-m", "missdet.bench", "leaderboard", "build"]
        start = time.perf_counter()
        subprocess.run([*command, "--leaderboard", root], check=True, stdout=subprocess.DEVNULL)
        seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
        page = Path(root, "site", "index.html").stat().st_size
    print(
        f"{count:,} entries: {seconds:.1f} s, {used.ru_utime + used.ru_stime:.1f} s of CPU, "
        f"a page of {page / 1e6:.1f} MB"
    )
