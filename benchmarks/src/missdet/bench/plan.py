"""From a request to the cells of the table and the stages that they need."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

from missdet.adapters.declaration import Access
from missdet.bench.code_hash import require_unedited
from missdet.bench.data.samples import Grant
from missdet.bench.engines.cluster import Cluster
from missdet.bench.methods.catalogue import Chain, named_methods, parse_chains
from missdet.bench.methods.sweeps import parse_sweeps, variants
from missdet.bench.runs.cell import Cell, Key
from missdet.bench.runs.stage import TRAINING, Stage, stage_code, weights_digest
from missdet.bench.tracks.track import Track
from missdet.detectors.settings import YoloSettings
from missdet.splits import InputError, missing_classes, parse_matrix

MOST_SEEDS = 1000


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to run, in the command line's words."""

    track: str = "demo"
    matrix: str | None = None  # by default, the track's
    methods: str | None = None  # by default, the track's rows
    detector: str | None = None  # by default, the track's
    seeds: str = "0"
    changes: Sequence[str] = ()  # as for --set
    on: str = "test"
    data: Path | None = None
    out: Path = Path("runs")
    devices: str | None = None  # by default every visible GPU, else the CPU
    workers: int = 1  # on each device
    isolate: bool = False  # even a single worker is a process of its own, as on the command line
    save_seconds: float = 120  # between checkpoints within a stage
    cluster: Cluster | None = None  # submit to SLURM, in place of running on `devices`
    wait: bool = False  # until SLURM's jobs have ended


class Matrix:
    """A request's options, read and checked before any data is."""

    def __init__(self, request: Request, track: Track) -> None:
        self.request, self.track = request, track
        matrix = track.matrix if request.matrix is None else request.matrix
        self.ratios, self.seeds = parse_matrix(matrix), parse_seeds(request.seeds)
        rows = ",".join(track.rows) if request.methods is None else request.methods
        self.chains = parse_chains(rows, track.base, track.methods)
        _refuse_misspelt(track, self.chains)
        self.sweeps = parse_sweeps(request.changes, self.chains)
        self.detector = request.detector or track.detector.get("name", "")
        if isinstance(track.detector_settings(self.detector, {}), YoloSettings):
            every = rows.strip().lower() == "all"
            self.chains = [chain for chain in self.chains if not (every and _needing_rois(chain))]
            for chain in self.chains:
                if names := _needing_rois(chain):
                    raise InputError(
                        f"--methods: {names[0]} needs proposals and the features of any box, "
                        f"which {self.detector} does not have. Choose a Faster R-CNN."
                    )

    def cells(
        self, classes: tuple[str, ...], grant: Callable[[Access, tuple[str, ...]], Grant]
    ) -> list[Cell]:
        """Cells that need the same stage hold the same object."""
        track, cells = self.track, []
        known: dict[str, Stage] = {}
        digests = cache(weights_digest)
        for method in {method for chain in self.chains for method in chain.methods}:
            require_unedited(method.file, TRAINING)
        gone = {ratio: missing_classes(classes, ratio) for ratio in self.ratios}
        for chain in self.chains:
            for label, changes in variants(self.sweeps, chain).items():
                detector = track.detector_settings(self.detector, changes)
                pretrained = digests(detector.weights)
                augment = track.augment_settings(changes)
                for ratio, seed in product(self.ratios, self.seeds):
                    stages: list[Stage] = []
                    for method in chain.methods:
                        stage = Stage(
                            method=method,
                            settings=track.settings(method.name, changes),
                            detector=detector,
                            pretrained=pretrained,
                            augment=augment,
                            classes=classes,
                            seed=seed,
                            grant=grant(method.declared.access, gone[ratio]),
                            code=stage_code(method),
                            parent=stages[-1].name if stages else None,
                        )
                        stages.append(known.setdefault(stage.name, stage))
                    on = self.request.on
                    key = Key(track.name, self.detector, chain.name, label, ratio, seed, on)
                    cells.append(Cell(key, chain, gone[ratio], tuple(stages)))
        return cells


def _refuse_misspelt(track: Track, chains: list[Chain]) -> None:
    """A table may be for a method in another file, but one named like a function would be lost."""
    known = {*named_methods(), *(method.name for chain in chains for method in chain.methods)}
    for name in track.methods:
        if name not in known and (meant := name.lower().lstrip("+").replace("_", "-")) in known:
            raise InputError(
                f"The track {track.name} has [methods.{name}]. Write [methods.{meant}]."
            )


def _needing_rois(chain: Chain) -> list[str]:
    return [method.name for method in chain.methods if method.declared.two_stage]


def parse_seeds(text: str) -> list[int]:
    """From `0`, `0,3` or `0..2`, which includes its end."""
    seeds: list[int] = []
    for item in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:\.\.\s*(\d{1,9})\s*)?", item)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or len(seeds) + len(span) > MOST_SEEDS:
            raise InputError(
                f"--seeds: '{text}' is not up to {MOST_SEEDS} seeds. Write 0,3 or 0..2."
            )
        seeds += span
    return list(dict.fromkeys(seeds))
