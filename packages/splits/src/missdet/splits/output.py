"""An output folder that appears whole or not at all, and replaces only what we wrote."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from missdet.splits.errors import InputError, some
from missdet.splits.text import read_json

RECORD = ".missdet-splits"  # lists the files that we wrote
_VERSION = 1
_DISPOSABLE = (".cache", ".DS_Store", "Thumbs.db")  # left by ultralytics and by file managers


@contextmanager
def output_folder(folder: str | Path, inputs: Iterable[str | Path]) -> Iterator[Path]:
    """An empty folder to fill, which becomes `folder` if the block ends without an error.

    `inputs` are the files and folders that the output is made from.
    """
    target = Path(folder).expanduser().resolve()
    try:
        _require_replaceable(target, list(inputs))
        # New parents are made last, so that a failure leaves none behind.
        nearest = next(parent for parent in target.parents if parent.exists())
        work = Path(tempfile.mkdtemp(prefix=f"{RECORD}-", dir=nearest))
        new, old = work / "new", work / "old"
        try:
            new.mkdir()
            yield new
            record = {"version": _VERSION, "files": sorted(_files(new))}
            (new / RECORD).write_text(json.dumps(record))
            target.parent.mkdir(parents=True, exist_ok=True)
            if target.exists():
                _require_own(target)  # again, since writing may have taken minutes
                target.rename(old)
            new.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)
            shutil.rmtree(work, ignore_errors=True)
    except OSError as error:
        raise InputError(
            f"{folder} cannot be written: {error.strerror or error}. "
            "Check the permissions and the free space, or choose another folder."
        ) from None


def _require_replaceable(target: Path, inputs: Sequence[str | Path]) -> None:
    if Path.cwd().is_relative_to(target):
        raise InputError(f"{target} is or holds the working directory. Name a new folder.")
    for given in _places(inputs):
        if given.is_relative_to(target):
            raise InputError(f"{target} holds the input {given}. Name another folder.")
    for given in map(Path, filter(os.path.isdir, inputs)):
        if target.is_relative_to(given.resolve()):
            raise InputError(f"{target} is inside the input {given}. Name a folder outside it.")
    if target.exists():
        _require_own(target)


def _places(inputs: Sequence[str | Path]) -> set[Path]:
    """The real folders that the inputs are or lie in, and those of the files that they link to."""
    links = map(os.path.realpath, filter(os.path.islink, inputs))
    folders = {*map(os.path.dirname, chain(inputs, links)), *filter(os.path.isdir, inputs)}
    return {Path(folder).resolve() for folder in folders}


def _require_own(target: Path) -> None:
    if not target.is_dir():
        raise InputError(f"{target} is a file. Name a folder.")
    ours = set()
    match read_json(target / RECORD) if (target / RECORD).is_file() else None:
        case {"version": version, "files": list(files)} if version == _VERSION:
            ours = {RECORD, *map(str, files)}
    for file in _files(target):
        if file not in ours and not (ours and file.endswith(_DISPOSABLE)):
            raise InputError(
                f"{target} holds files that missdet-splits did not write, such as "
                f"{some([file])}. Name a new or empty folder, or move them away."
            )


def _files(folder: Path, prefix: str = "") -> Iterator[str]:
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            yield from _files(Path(entry), f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name
