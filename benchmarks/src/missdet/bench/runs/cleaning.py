"""Finding and deleting what no result in an output folder uses. Files of the user's own stay."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from missdet.bench.runs.cell_record import CellRecord
from missdet.bench.runs.output import Output
from missdet.bench.runs.results import read_cell, read_records, record_files, write_results
from missdet.bench.runs.status import read_failure
from missdet.splits import InputError
from missdet.splits.errors import some

_STAGE = r".+-[0-9a-f]{16}"
_PARTIAL = r"\..+\.[0-9a-f]{8}\.partial"
_IN_STEPS = re.compile(rf"[0-9a-f]{{20}}\.(safetensors|checkpoint|lock)|{_STAGE}\.txt|{_PARTIAL}")
_IN_A_STAGE = re.compile(
    rf"weights\.safetensors|(stage|progress|failure)\.json|log\.txt|{_PARTIAL}"
    r"|(detections|candidates)-[0-9a-f]{16}\.parquet|tensorboard/events\.out\.tfevents\.\d+"
    r"|slurm/(\d+_.+|\.submission_file_.+)"
)


@dataclass(frozen=True)
class GiveUp:
    """The cells that go too. Any other keeps its stages until a new result has replaced it."""

    unfinished: bool = False
    outdated: bool = False
    experiments: tuple[str, ...] = ()


_NOTHING = GiveUp()


def unused(out: Output, give_up: GiveUp = _NOTHING) -> list[Path]:
    """Stage folders, step files and given-up records."""
    if not out.cells.is_dir():
        raise InputError(f"{out.root} is not an output folder of `missdet bench`. Name one.")
    records = {file: read_cell(file) for file in record_files(out)}
    given_up = _given_up(out, records, give_up)
    used = {name for file in records.keys() - given_up for name in records[file].stages}
    folders = [each for each in out.stages.glob("*/") if re.fullmatch(_STAGE, each.name)]
    there = {folder.name for folder in folders if _own_files(folder) or not any(folder.iterdir())}

    def steps(names: Iterable[str]) -> set[str]:
        return {step for record in map(out.record, names) if record for step in record.steps}

    files = {file.name for file in out.steps.glob("*") if _IN_STEPS.fullmatch(file.name)}
    if any(_may_resume(out, name) for name in used & there):
        files &= steps(there - used)  # only a finished stage says which steps are its own
    needed = {Path(step).stem for step in steps(used)} | used
    spare = [out.steps / name for name in sorted(files) if Path(name).stem not in needed]
    return [*map(out.stage, sorted(there - used)), *spare, *sorted(given_up)]


def _given_up(out: Output, records: dict[Path, CellRecord], give_up: GiveUp) -> set[Path]:
    there = sorted({record.experiment for record in records.values()})
    if unknown := [name for name in give_up.experiments if name not in there]:
        raise InputError(
            f"--experiment: there is no {some(unknown)}. There are: {some(there, 20)}."
        )
    ended = read_records(out) if give_up.outdated else []
    stale = {(r.experiment, r.key, r.status) for r in ended if r.overtaken or r.edited}
    return {
        file
        for file, record in records.items()
        if (give_up.unfinished and record.status == "pending")
        or record.experiment in give_up.experiments
        or (record.experiment, record.key, record.status) in stale
    }


def _may_resume(out: Output, name: str) -> bool:
    failure = read_failure(out, name)
    return not out.trained(name) and not (failure and failure.status == "diverged")


def _own_files(path: Path) -> list[Path]:
    """The file itself, or those that missdet wrote in a stage's folder."""
    if path.is_symlink() or path.is_file():
        return [path]
    inside = [file for file in path.rglob("*") if file.is_file()]
    return [file for file in inside if _IN_A_STAGE.fullmatch(file.relative_to(path).as_posix())]


def size(path: Path) -> int:
    return sum(file.lstat().st_size for file in _own_files(path))


def remove(out: Output, listed: Iterable[Path], give_up: GiveUp = _NOTHING) -> None:
    """Delete those of the listed paths that are still unused, unless a stage is training."""
    for folder in out.stages.glob("*"):
        try:
            with FileLock(out.lock(folder.name), timeout=0):
                pass
        except Timeout:
            raise InputError(f"{folder.name} is training. Clean when it has ended.") from None
    for path in set(listed) & set(unused(out, give_up)):
        for file in _own_files(path):
            file.unlink()
        for folder in path / "tensorboard", path / "slurm", path:
            with suppress(OSError):  # it is absent, or holds something of the user's
                folder.rmdir()
    write_results(out)
