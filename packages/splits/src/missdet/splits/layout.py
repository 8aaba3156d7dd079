"""What each format's module is given of a dataset on disk, and what it tells about it."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from missdet.splits.dataset import Dataset
from missdet.splits.errors import InputError, some

log = logging.getLogger(__name__)

# Takes a kind of problem and the file that has it.
Note = Callable[[str, str], None]
Parsed = dict[str, Any]  # what annotation files hold, by their paths

SPLIT_NAMES = ("train", "val", "valid", "validation", "dev", "test", "trainval")
_OWN_OUTPUT = {".missdet-splits", ".missdet-files.json"}  # files that mark a folder as ours


@dataclass(frozen=True)
class Place:
    """A dataset's file or folder, and the folder of its images where the user has named one."""

    path: Path
    images: Path | None = None
    parsed: Parsed = field(default_factory=dict)

    def once[Content](self, parse: Callable[[str], Content]) -> Callable[[str], Content]:
        """`parse` for files that each split needs, if only for their classes."""

        def remembered(file: str) -> Content:
            if file not in self.parsed:
                self.parsed[file] = parse(file)
            return self.parsed[file]

        return remembered

    def files(self, suffix: str, folder: str = "") -> dict[str, str]:
        """Those in a subfolder or below it, by their paths from there without the suffix."""
        prefix, found = f"{folder}/" * bool(folder), dict[str, str]()
        for inner, (top, names) in self._tree.items():
            if inner.startswith(prefix):
                below, end = inner[len(prefix) :], -len(suffix)
                chosen = (name for name in names if name[end:].lower() == suffix and name[0] != ".")
                found |= {below + name[:end]: top + name for name in chosen}
        return found

    @cached_property
    def suffixes(self) -> set[str]:
        """In lower case, of the file or of all files in the folder and below it."""
        names = [name for _, names in self._tree.values() for name in names] or [self.path.name]
        return {suffix.lower() for suffix in {name[name.rfind(".") :] for name in names}}

    @cached_property
    def _tree(self) -> dict[str, tuple[str, list[str]]]:
        """Each folder's path and files, without hidden folders and our own outputs."""
        found, seen = {}, set()  # links may lead in a circle
        for top, folders, names in os.walk(self.path, onerror=self._refuse, followlinks=True):
            inner = top[len(str(self.path)) :].replace(os.sep, "/").lstrip("/")
            if (real := os.path.realpath(top)) in seen or (inner and _OWN_OUTPUT & set(names)):
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            found[f"{inner}/" * bool(inner)] = top + os.sep, names
        return found

    def _refuse(self, error: OSError) -> None:
        if not isinstance(error, NotADirectoryError) and "lost+found" not in str(error.filename):
            raise InputError(f"{error.filename}: {error.strerror}. Check its permissions.")


@dataclass(frozen=True)
class Layout:
    """A dataset's splits, and how to read one of them or, given None, everything.

    Given a `Note` as well, `read` reports the files that it finds no partner for, and passes over
    those that it cannot read.
    """

    format: str
    splits: list[str]
    read: Callable[[str | None, Note | None], Dataset]
    nested: bool = False  # known only by files in subfolders of no fixed name


def left_out(note: Note | None, kind: str, places: list[str]) -> None:
    """Say what was passed over: line by line to `check`, and else in one warning."""
    if note:
        for place in places:
            note(kind, place)
    elif places:
        log.warning("Left out, as %s: %s.", kind, some(places, 3))
