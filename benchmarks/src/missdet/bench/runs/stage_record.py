"""`stage.json`: what made a finished stage."""

from dataclasses import dataclass
from pathlib import Path

from missdet.bench.config import Table
from missdet.bench.hashing import digest
from missdet.bench.runs.record_files import read_record, write_record


@dataclass(frozen=True)
class DetectorFile:
    """Where a user's own family was, when it has no entry point."""

    path: str
    class_name: str
    code: str  # a digest of its author's files


@dataclass(frozen=True, kw_only=True)
class StageRecord:
    method: str
    settings: Table
    family: str
    detector: Table  # the family's settings, with a digest in place of a weights file
    detector_file: DetectorFile | None = None
    pretraining: str  # what the detector's weights started from
    models: dict[str, str]  # the digest of each that the method declares
    undeclared: tuple[str, ...] = ()  # where its code seems to load others
    augment: Table
    classes: tuple[str, ...]
    seed: int
    data: Table  # the digest of each set that it saw, and the missing classes if it knew them
    code: str
    parent: str | None
    steps: tuple[str, ...]  # its files in `steps/`
    bytes: int  # of its weights
    checksums: tuple[str, ...] = ()  # of the weights that it grew from, then of its own
    written: tuple[int, ...] = ()  # its weights' file times; while they stay, so does the content
    versions: dict[str, str]
    commit: str | None
    device: str
    seconds: float
    training: str = ""  # a digest of the file, whose time and device tell two trainings apart

    @staticmethod
    def read(file: Path) -> "StageRecord | None":
        return read_record(StageRecord, file, _current)

    def write(self, file: Path) -> None:
        write_record(
            {name: value for name, value in vars(self).items() if name != "training"}, file
        )


def _current(stored: Table) -> Table:
    table = stored | {"training": digest(stored)}
    if stored["format"] == 1:
        detector = stored["detector"]
        weights, model = detector["weights"], detector.get("backbone") or detector["model"]
        named = {"none": "none", "hub": f"timm's {model}"}
        table |= {
            "family": "yolo" if "model" in detector else "faster-rcnn",
            "pretraining": named.get(weights, f"{model}, from a file with digest {weights}"),
            "models": {},
        }
    return table
