"""A stage: one method on one split with one seed, in a folder named by a hash of its inputs."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from missdet.adapters.declaration import Declaration
from missdet.adapters.settings import Augment
from missdet.bench.config import Table, digest
from missdet.bench.samples import Grant
from missdet.detectors.settings import DetectorSettings

FORMAT = 1
"""The version of an output folder's layout and of its records."""


@dataclass(frozen=True)
class Method:
    name: str
    module: str
    function: str
    file: Path
    declared: Declaration


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage:
    method: Method
    settings: Table
    detector: DetectorSettings
    pretrained: str  # a digest of the detector's weights file, where it names one
    augment: Augment
    classes: tuple[str, ...]
    seed: int
    grant: Grant
    code: str  # a digest of the method's code and of the code that runs it
    parent: str | None  # the name of the stage that it starts from

    @cached_property
    def inputs(self) -> Table:
        """All that the stage depends on besides the method's name and settings."""
        weights = {"weights": self.pretrained} if self.pretrained else {}
        return {
            "detector": vars(self.detector) | weights,
            "augment": self.augment,
            "classes": self.classes,
            "seed": self.seed,
            "data": self.grant.digests,
            "code": self.code,
            "parent": self.parent,
        }

    @cached_property
    def name(self) -> str:
        return f"{self.method.name}-{digest(self.method.name, self.settings, self.inputs)}"


def read_json(file: Path) -> Table:
    """A file's table, which is empty if the file is absent or damaged."""
    try:
        table = json.loads(file.read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return table if isinstance(table, dict) else {}


def whole_parquet(file: Path) -> bool:
    """Whether the file is there up to its closing mark."""
    try:
        with file.open("rb") as opened:
            return opened.seek(-4, os.SEEK_END) > 0 and opened.read() == b"PAR1"
    except OSError:
        return False


@dataclass(frozen=True)
class Output:
    """The layout of an output folder."""

    root: Path

    def stage(self, name: str) -> Path:
        return self.root.joinpath("stages", name)

    def weights(self, name: str) -> Path:
        return self.stage(name) / "weights.safetensors"

    def description(self, name: str) -> Path:
        """Written last, so a stage that has one is finished."""
        return self.stage(name) / "stage.json"

    def detections(self, name: str, evaluation: str) -> Path:
        return self.stage(name) / f"detections-{evaluation}.parquet"

    def trained(self, name: str) -> bool:
        """Whether the stage has finished, and its weights are still whole."""
        size = read_json(self.description(name)).get("bytes")
        return bool(size) and (file := self.weights(name)).exists() and file.stat().st_size == size

    def detected(self, name: str, evaluation: str) -> bool:
        return whole_parquet(self.detections(name, evaluation))

    def log(self, name: str) -> Path:
        return self.stage(name) / "log.txt"

    def pulse(self, name: str) -> Path:
        return self.stage(name) / "progress.json"

    def failure(self, name: str) -> Path:
        return self.stage(name) / "failure.json"

    def submissions(self, name: str) -> Path:
        return self.stage(name) / "slurm"

    def lock(self, name: str) -> Path:
        """For a stage, or for another thing that one process writes at a time."""
        return self.root / "locks" / f"{name}.lock"

    @property
    def stages(self) -> Path:
        return self.root / "stages"

    @property
    def steps(self) -> Path:
        return self.root / "steps"

    @property
    def cells(self) -> Path:
        return self.root / "cells"

    @property
    def generated(self) -> Path:
        return self.root / "generated"

    @property
    def file_index(self) -> Path:
        return self.root / "files.parquet"

    @property
    def results(self) -> Path:
        return self.root / "results.csv"
