"""A file in `cells/`: one cell's state and scores, and what they rest on."""

import re
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

from missdet.adapters.declaration import Access
from missdet.bench.config import Table
from missdet.bench.hashing import digest
from missdet.bench.runs.cell import Key
from missdet.bench.runs.output import Output
from missdet.bench.runs.record_files import read_record, write_record
from missdet.bench.runs.stage_record import StageRecord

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
    experiment: str  # a digest of the track's data and settings
    data: dict[str, str]  # of each set; format 1 has none

    track_argument: str  # the options that give it
    detector_argument: str
    methods_argument: str
    rule: str = "paper"  # that chose the missing classes, or "named"
    rule_seed: int = 0

    status: Status
    cause: str | None
    access: Access
    missing_classes: tuple[str, ...]
    unscored_classes: tuple[str, ...]  # those of them that have no box to find
    stages: tuple[str, ...]  # in the order of training; the last one is scored
    stage_methods: tuple[str, ...]  # the method of each
    versions: tuple[str, ...]  # of each one's code and settings; empty where not known
    checksums: tuple[str, ...] = ()  # of each one's weights, once they are scored
    own_files: dict[str, str]  # the user's methods and detector, with a digest of their code
    planned: float = field(compare=False)  # when, in seconds since 1970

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

    # Why it is out of date, if it is. These follow from the rest of the folder, and are not stored.
    overtaken: str = ""  # a later cell has other code, settings or weights for one of its stages
    edited: str = ""  # one of `own_files` has changed

    def __post_init__(self) -> None:
        if not self.stages or not len(self.stages) == len(self.stage_methods) == len(self.versions):
            raise ValueError("there must be stages, each with its method and version")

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
        return read_record(CellRecord, file, partial(_current, file))

    def write(self, file: Path) -> None:
        stored = {k: v for k, v in vars(self).items() if k not in ("overtaken", "edited")}
        write_record(stored, file, durable=self.status != "pending")


def _current(file: Path, stored: Table) -> Table:
    if stored["format"] > 1:
        return stored
    out, scored = Output(file.parents[1]), stored.get("per_class") or stored["missing_classes"]
    return stored | {
        "experiment": digest("format 1", stored["truth"], stored["protocol"])[:8],
        "data": {},
        "detector_argument": stored["detector"],
        "unscored_classes": [name for name in stored["missing_classes"] if name not in scored],
        "stage_methods": [re.sub(r"-[0-9a-f]{16}$", "", name) for name in stored["stages"]],
        "versions": [_version(out.record(name)) for name in stored["stages"]],
        "own_files": {},
        "planned": file.stat().st_mtime,
    }


def _version(stage: StageRecord | None) -> str:
    if stage is None:
        return ""
    return digest(stage.code, stage.settings, stage.detector, stage.augment, stage.data["source"])
