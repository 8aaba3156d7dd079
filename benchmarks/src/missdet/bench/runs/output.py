"""Where an output folder keeps each of its files."""

from dataclasses import dataclass
from pathlib import Path

from missdet.bench.files import whole_parquet
from missdet.bench.runs.stage_record import StageRecord


@dataclass(frozen=True)
class Output:
    """The layout of an output folder."""

    root: Path

    def stage(self, name: str) -> Path:
        return self.root.joinpath("stages", name)

    def weights(self, name: str) -> Path:
        return self.stage(name) / "weights.safetensors"

    def record_file(self, name: str) -> Path:
        """Written last, so a stage that has one is finished."""
        return self.stage(name) / "stage.json"

    def record(self, name: str) -> StageRecord | None:
        return StageRecord.read(self.record_file(name))

    def detections(self, name: str, evaluation: str) -> Path:
        return self.stage(name) / f"detections-{evaluation}.parquet"

    def trained(self, name: str) -> bool:
        """Whether the stage has finished, and its weights are still whole."""
        record, file = self.record(name), self.weights(name)
        return record is not None and file.exists() and file.stat().st_size == record.bytes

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
    def inspections(self) -> Path:
        return self.root / "inspections"

    @property
    def results(self) -> Path:
        return self.root / "results.csv"
