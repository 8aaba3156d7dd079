"""A file in `cells/`: one cell's state and scores, and what they rest on."""

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from missdet.adapters.declaration import Access
from missdet.bench.config import Table
from missdet.bench.runs.cell import Key
from missdet.bench.runs.record_files import read_record, write_record

Status = Literal["ok", "pending", "diverged", "failed"]
METRICS = ("AP50", "AP75", "AP", "AP50_kept", "AP50_missing")


@dataclass(frozen=True, kw_only=True)
class CellRecord:
    track: str
    detector: str
    method: str  # the chain
    settings: str  # what --set changed
    missing: int
    seed: int
    on: str

    track_argument: str  # the options that give it
    detector_argument: str
    methods_argument: str

    status: Status
    cause: str | None
    access: Access
    missing_classes: tuple[str, ...]
    stages: tuple[str, ...]  # in the order of training; the last one is scored
    stage_methods: tuple[str, ...]  # the method of each

    protocol: str
    detections: str  # within the output folder
    truth: str  # the scored set's fingerprint
    scorer: str  # a digest of its code

    AP50: float | None = None
    AP75: float | None = None
    AP: float | None = None
    AP50_kept: float | None = None
    AP50_missing: float | None = None
    per_class: dict[str, dict[str, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.stages or len(self.stages) != len(self.stage_methods):
            raise ValueError("there must be stages, each with its method")

    @property
    def key(self) -> Key:
        return Key(*(getattr(self, name) for name in Key._fields))

    def unscored(self) -> "CellRecord":
        blank: Table = dict.fromkeys(METRICS)
        return replace(self, **blank, per_class={})

    def stage_of(self, method: str) -> str | None:
        return dict(zip(self.stage_methods, self.stages, strict=True)).get(method)

    @staticmethod
    def read(file: Path) -> "CellRecord | None":
        return read_record(CellRecord, file, _current)

    def write(self, file: Path) -> None:
        write_record(vars(self), file, durable=self.status != "pending")


def _current(stored: Table) -> Table:
    if stored["format"] > 1:
        return stored
    methods = [re.sub(r"-[0-9a-f]{16}$", "", name) for name in stored["stages"]]
    return stored | {"stage_methods": methods, "detector_argument": stored["detector"]}
