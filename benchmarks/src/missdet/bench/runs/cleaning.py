"""Finding and deleting what no result in an output folder uses."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock, Timeout

from missdet.bench.runs.output import Output
from missdet.bench.runs.results import read_cell, record_files
from missdet.bench.runs.status import read_failure
from missdet.splits import InputError


def unused(out: Output, unfinished: bool = False) -> list[Path]:
    """Stage folders and step files that no cell needs. `unfinished` gives up pending cells too."""
    if not out.cells.is_dir():
        raise InputError(f"{out.root} is not an output folder of `missdet bench`. Name one.")
    records = {file: read_cell(file) for file in record_files(out)}
    given_up = {file for file, r in records.items() if unfinished and r.status == "pending"}
    used = {name for file in records.keys() - given_up for name in records[file].stages}
    there = {folder.name for folder in out.stages.glob("*") if folder.is_dir()}

    def steps(names: Iterable[str]) -> set[str]:
        return {step for record in map(out.record, names) if record for step in record.steps}

    files = {file.name for file in out.steps.glob("*") if file.is_file()}
    if any(_may_resume(out, name) for name in used & there):
        files &= steps(there - used)  # only a finished stage says which steps are its own
    needed = {Path(step).stem for step in steps(used)}
    spare = [out.steps / name for name in sorted(files) if Path(name).stem not in needed]
    return [*map(out.stage, sorted(there - used)), *spare, *sorted(given_up)]


def _may_resume(out: Output, name: str) -> bool:
    failure = read_failure(out, name)
    return not out.trained(name) and not (failure and failure.status == "diverged")


def size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def remove(out: Output, listed: Iterable[Path], unfinished: bool = False) -> None:
    """Delete those of the listed paths that are still unused, unless a stage is training."""
    for folder in out.stages.glob("*"):
        try:
            with FileLock(out.lock(folder.name), timeout=0):
                pass
        except Timeout:
            raise InputError(f"{folder.name} is training. Clean when it has ended.") from None
    for path in set(listed) & set(unused(out, unfinished)):
        path.unlink() if path.is_symlink() or path.is_file() else shutil.rmtree(path)
