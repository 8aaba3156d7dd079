"""Where an output folder keeps each of its files."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from missdet.bench.files.checks import file_times
from missdet.bench.files.parquet import whole_parquet
from missdet.bench.hashing import file_digest
from missdet.bench.runs.stage_record import StageRecord
from missdet.splits.errors import InputError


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
        """Whether the stage has finished, its weights are whole, and its start is unchanged."""
        record, file = self.record(name), self.weights(name)
        if record is None or not file.exists() or file.stat().st_size != record.bytes:
            return False
        if not record.checksums:  # format 1
            return True
        start = self.record(record.parent) if record.parent else None
        if start and start.checksums != record.checksums[:-1]:
            return False
        times = file_times(file)
        return times == record.written or _digest(file, times) == record.checksums[-1]

    def checked_weights(self, name: str) -> Path:
        """For loading. Unlike `trained`, it notices damage that left the file's times alone."""
        record, file = self.record(name), self.weights(name)
        if record and record.checksums and file_digest(file) != record.checksums[-1]:
            raise InputError(f"{file} is damaged. Delete it, and run missdet bench again.")
        return file

    def step_list(self, name: str) -> Path:
        """The steps that a stage has begun. It outlasts the stage's folder."""
        return self.steps / f"{name}.txt"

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
    def maps(self) -> Path:
        return self.root / "maps"

    @property
    def file_index(self) -> Path:
        return self.root / "files.parquet"

    @property
    def inspections(self) -> Path:
        return self.root / "inspections"

    @property
    def results(self) -> Path:
        return self.root / "results.csv"


@cache
def _digest(file: Path, _times: tuple[int, ...]) -> str:
    return file_digest(file)
