"""Where an output folder keeps each of its files."""

from dataclasses import dataclass
from pathlib import Path

from missdet.bench.files import read_json, whole_parquet

FORMAT = 1
"""The version of an output folder's layout and of its records."""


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
