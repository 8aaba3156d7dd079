"""An entry: one method on one track, as `entries/TRACK/NAME/entry.json` beside its detections."""

import base64
import json
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter, ValidationError

from missdet.adapters.declaration import Access
from missdet.bench.data.pixels import PixelFacts
from missdet.splits import InputError
from missdet.splits.text import read_bytes

FORMAT = 3
METADATA = "entry.json"
MOST_BYTES = 5_000_000
"""The size of any one file of an entry."""

MEANS = ("AP50", "AP50_kept", "AP50_missing")
"""The scores that have intervals."""
SCORES = (*MEANS, "AP75", "AP")
DRAWS = 200

SetName = Literal["source", "target", "test"]
Percent = Annotated[float, Field(ge=0, le=100)]
Ratio = Annotated[int, Field(ge=0, le=99)]
Line = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]*$", max_length=2000)]


@dataclass(frozen=True, kw_only=True)
class SetFacts:
    fingerprint: str  # of the annotations
    images: int
    boxes: tuple[int, ...]  # for each class


@dataclass(frozen=True, kw_only=True)
class SplitFacts:
    missing: Ratio
    missing_classes: tuple[str, ...]
    sets: dict[Literal["S1", "S2", "T1", "T2"], SetFacts]


@dataclass(frozen=True, kw_only=True)
class EntryRun:
    """One ratio with one seed."""

    missing: Ratio
    seed: int
    status: Line  # "ok", or why it has no scores
    cause: str = ""  # only on a user's own page, since it may name their files
    seconds: Annotated[float, Field(ge=0, le=1e10)] | None = None  # of all its stages
    stages: tuple[str, ...] = ()  # a digest for each training that it grew from, then its own
    detections: Annotated[str, Field(pattern=r"^miss\d+-seed\d+\.parquet$")] | None = None
    scores: dict[str, Percent | None] = field(default_factory=dict)
    per_class: tuple[Percent | None, ...] = ()  # AP50
    draws: dict[str, str] = field(default_factory=dict)  # each of MEANS on resampled test sets

    def __post_init__(self) -> None:
        if self.scores and set(self.scores) != set(SCORES):
            raise ValueError(f"a run's scores are {', '.join(SCORES)}")
        if any(len(unpack(text)) != DRAWS for text in self.draws.values()):
            raise ValueError(f"there must be {DRAWS} draws")


@dataclass(frozen=True, kw_only=True)
class Credit:
    """What only the people who submit can say."""

    authors: Line = ""
    paper: Line = ""  # a citation or an address
    code: Line = ""
    tuning: Line = ""
    summary: Line = ""  # what the chain's last method does, unless it is built in


@dataclass(frozen=True, kw_only=True)
class Entry:
    format: int = FORMAT
    name: Line  # as shown
    credit: Credit
    track: Line
    on: Line = "test"
    protocol: Line
    method: Line  # the chain
    base: Line | None  # the chain that its gain is measured against
    access: Access
    trained: Literal["missdet", "elsewhere"]
    detector: Line
    pretraining: Line
    changes: Line = ""  # what --set changed
    settings: dict[str, Any] = field(default_factory=dict)
    command: Line = ""
    commits: tuple[Line, ...] = ()
    versions: tuple[Line, ...] = ()
    hardware: tuple[Line, ...] = ()
    classes: tuple[str, ...]
    test: SetFacts
    boxes_to_find: tuple[int, ...] = ()  # of each class in test, where known apart from `boxes`
    pixels: dict[SetName, PixelFacts] = field(default_factory=dict)
    experiment: Line = ""  # only on a user's own page, whose boards it parts
    splits: tuple[SplitFacts, ...]
    runs: tuple[EntryRun, ...]

    def __post_init__(self) -> None:
        if not self.runs or len({(run.missing, run.seed) for run in self.runs}) < len(self.runs):
            raise ValueError("there must be runs, each with a ratio and seed of its own")
        if [split.missing for split in self.splits] != sorted({run.missing for run in self.runs}):
            raise ValueError("there must be one split for each ratio of the runs")
        if any(len(run.per_class) != len(self.classes) for run in self.runs if run.scores):
            raise ValueError("per_class must have a value for each class")
        if len(self.boxes_to_find) not in (0, len(self.classes)):
            raise ValueError("boxes_to_find must have a value for each class")


_ENTRY = TypeAdapter(Entry)


def pack(draws: NDArray[np.float64]) -> str:
    """Percentages as hundredths in little-endian int16, in base64. NaN becomes -1."""
    hundredths = np.nan_to_num(draws * 100, nan=-1).round().astype("<i2")
    return base64.b64encode(hundredths.tobytes()).decode()


def unpack(text: str) -> NDArray[np.float64]:
    hundredths = np.frombuffer(base64.b64decode(text), "<i2")
    return np.where(hundredths < 0, np.nan, hundredths / 100)


def slug(text: str) -> str:
    """A name for a folder that is safe on every system and in a shell."""
    return re.sub(r"[^a-z0-9+@_]+", "-", text.lower())[:100].strip("-")


def entry_folders(leaderboard: Path) -> list[Path]:
    folders = sorted(path for path in leaderboard.glob("entries/[!.]*/[!.]*") if path.is_dir())
    if not folders and not (leaderboard / "published.csv").is_file():
        raise InputError(
            f"{leaderboard} is no leaderboard: it has no entries/TRACK/NAME. "
            "Name the folder with --leaderboard, or add an entry with `missdet submit`."
        )
    return folders


def read_limited(file: Path) -> bytes:
    if file.is_symlink() or not file.is_file():
        raise InputError(f"{file} is absent or not a plain file. Submit the entry again.")
    if (size := file.stat().st_size) > MOST_BYTES:
        raise InputError(f"{file} has {size:,} bytes, past the limit of {MOST_BYTES:,}.")
    return read_bytes(file)


def read_entry(folder: Path) -> Entry:
    """An entry's metadata, checked for form but not against its detections."""
    file = folder / METADATA
    entry = parse_entry(read_limited(file), str(file))
    if any((run.status == "ok") != bool(run.scores) for run in entry.runs):
        raise InputError(f"{file}: a run has scores if its status is ok, and none otherwise.")
    if entry.on != "test":
        raise InputError(f"{file} has {entry.on} scores. Only test scores can enter.")
    if folder.absolute().parent.name != slug(entry.track):
        raise InputError(f"{file} is for the track {entry.track}. Move it to that track's folder.")
    return entry


def parse_entry(content: bytes, where: str) -> Entry:
    try:
        table = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not JSON ({error}). Submit the entry again.") from None
    if (found := table.get("format") if isinstance(table, dict) else None) not in (1, 2, FORMAT):
        raise InputError(f"{where} has format {found!r}, not {FORMAT}. Upgrade missdet.")
    _upgrade(table)
    try:
        return _ENTRY.validate_python(table, extra="forbid")
    except ValidationError as error:
        problem = error.errors()[0]
        place, reason = ".".join(map(str, problem["loc"])), problem["msg"]
        if problem["type"] == "string_pattern_mismatch" and not place.endswith("detections"):
            reason = "write it as one line"
        parts = where, place, reason.removeprefix("Value error, ")
        raise InputError(": ".join(filter(None, parts)) + ".") from None


def _upgrade(table: dict[str, Any]) -> None:
    """Format 2 only lacks the summary. Format 1's runs held intervals, which the draws give."""
    found, table["format"] = table["format"], FORMAT
    for run in table["runs"] if found == 1 and isinstance(table.get("runs"), list) else ():
        if isinstance(run, dict):
            run.pop("intervals", None)


def entry_json(entry: Entry) -> bytes:
    """With each list of numbers on one line."""
    text = json.dumps(asdict(entry), indent=1, ensure_ascii=False)
    text = re.sub(r"\[\n[-\d\s.,enul]+\]", lambda found: json.dumps(json.loads(found[0])), text)
    return f"{text}\n".encode(errors="replace")
