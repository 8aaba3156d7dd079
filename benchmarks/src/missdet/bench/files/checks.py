"""Telling whether a JSON file is whole, and whether any file has changed."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from missdet.bench.config import Table


def read_json(file: Path) -> Table:
    """A file's table, which is empty if the file is absent or damaged."""
    try:
        table = json.loads(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return table if isinstance(table, dict) else {}


def stamps(paths: Iterable[str]) -> list[tuple[str, int, int, int]]:
    """Each path with its size and times, which change when the file does."""
    stats = ((path, os.stat(path)) for path in paths)  # noqa: PTH116
    return [(path, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats]


def file_times(file: Path) -> tuple[int, ...]:
    return stamps([str(file)])[0][2:]
