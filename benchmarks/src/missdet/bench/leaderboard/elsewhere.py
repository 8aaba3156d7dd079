"""An entry from detections that another framework made."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from missdet.adapters.declaration import Access
from missdet.bench.leaderboard.entry import Credit, Entry, Run
from missdet.bench.leaderboard.ground import Ground
from missdet.bench.leaderboard.submitting import Draft, Drafter
from missdet.bench.track import load_track
from missdet.evalkit import read_detections
from missdet.splits import InputError, parse_matrix

_NAME = re.compile(r"(miss[\d.,mis]*\d)[-_ ]seed(\d{1,9})(\.\w+)?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Elsewhere:
    """What missdet would have recorded, had it done the training."""

    track: str
    name: str
    access: Access
    detector: str
    pretraining: str
    base: str | None = None  # the method of another entry
    hardware: str = ""
    minutes: float | None = None  # for one run
    command: str = ""
    commit: str = ""
    settings: Mapping[str, str] = field(default_factory=dict)


def draft_elsewhere(
    folder: Path, told: Elsewhere, credit: Credit, data: Path | None = None
) -> Draft:
    """`folder` has a file or folder for each run, named like `miss20-seed0.json`.

    `miss10..50-seed0` stands for several ratios, for a method that does not depend on them.
    """
    sources = _sources(folder)
    ground = Ground(load_track(told.track), data)
    drafter, read = Drafter(ground), cache(lambda path: read_detections(path, ground.truth))
    seconds = None if told.minutes is None else 60 * told.minutes
    runs = [
        drafter.add(Run(missing=ratio, seed=seed, status="ok", seconds=seconds), path, read(path))
        for (ratio, seed), path in sorted(sources.items())
    ]
    entry = Entry(
        name=told.name,
        credit=credit,
        track=ground.track.name,
        protocol=ground.track.protocol,
        method=told.name,
        base=told.base,
        access=told.access,
        trained="elsewhere",
        detector=told.detector,
        pretraining=told.pretraining,
        settings=dict(told.settings),
        command=told.command,
        commits=(told.commit,) * bool(told.commit),
        hardware=(told.hardware,) * bool(told.hardware),
        classes=ground.classes,
        test=ground.test,
        splits=tuple(map(ground.split, sorted({run.missing for run in runs}))),
        runs=tuple(runs),
    )
    return drafter.draft(entry)


def _sources(folder: Path) -> dict[tuple[int, int], Path]:
    sources: dict[tuple[int, int], Path] = {}
    for path in sorted(folder.glob("[!.]*")):
        if not (match := _NAME.fullmatch(path.name)):
            raise InputError(f"{path} is not named like miss20-seed0.json. Rename or remove it.")
        for ratio in parse_matrix(match[1]):
            if (other := sources.setdefault((ratio, int(match[2])), path)) != path:
                raise InputError(f"{other} and {path} are the same run. Remove one.")
    if not sources:
        raise InputError(f"{folder} is not a folder of detections such as miss20-seed0.json.")
    return sources
