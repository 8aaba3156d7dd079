"""Each image's perceptual hash and thumbnail, kept in the user's cache until its file changes."""

import hashlib
import os
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from platformdirs import user_cache_path

from missdet.splits.errors import InputError
from missdet.splits.images import load_image

SIDE = 16
THUMBNAIL = np.dtype(
    [("stamp", "u8"), ("readable", "?"), ("hash", "u8"), ("grey", "u1", (SIDE, SIDE))]
)
"""`stamp` stands for the file's path, size and times, and `hash` is ImageHash's pHash."""

_VERSION = 1  # of what the cache holds


def thumbnails(paths: Sequence[str], save: bool = True) -> NDArray[Any]:
    """A THUMBNAIL for each file."""
    found = np.zeros(len(paths), THUMBNAIL)
    found["stamp"] = list(map(_stamp, paths))
    stamps, folders, new = found["stamp"].tolist(), defaultdict(list), []
    for row, path in enumerate(paths):
        folders[os.path.dirname(path)].append(row)  # noqa: PTH120
    stored = {folder: read_cache(folder, THUMBNAIL) for folder in folders}
    for folder, rows in folders.items():
        places = {stamp: at for at, stamp in enumerate(stored[folder]["stamp"].tolist())}
        known = [row for row in rows if stamps[row] in places]
        found[known] = stored[folder][[places[stamps[row]] for row in known]]
        new += [row for row in rows if stamps[row] not in places]

    def make(rows: list[int]) -> None:
        for row in rows:
            with suppress(InputError):  # whatever reads its pixels will name it
                found[row] = (stamps[row], True, *_thumbnail(paths[row]))

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        list(pool.map(make, [new[start : start + 64] for start in range(0, len(new), 64)]))
    for folder in {os.path.dirname(paths[row]) for row in new} if save else ():  # noqa: PTH120
        own, before = found[folders[folder]], stored[folder]
        current = [_stamp(entry.path) for entry in os.scandir(folder)] if len(before) else []
        others = np.isin(before["stamp"], np.array(current, "u8"))
        others &= ~np.isin(before["stamp"], own["stamp"])
        write_cache(folder, np.concatenate([before[others], own]))
    return found


def _thumbnail(path: str) -> tuple[int, NDArray[np.uint8]]:
    import imagehash  # with SciPy, a tenth of a second that a cached run does without

    grey = load_image(path, least_side=96).convert("L").resize((32, 32), Image.Resampling.LANCZOS)
    small = grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    return int(str(imagehash.phash(grey)), 16), np.asarray(small)


def _stamp(path: str) -> int:
    with suppress(OSError):
        stat = os.stat(path)  # noqa: PTH116
        return _number((path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return 0


def _number(value: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(value).encode()).digest()[:8])


def _cache_file(name: str) -> Path:
    return user_cache_path("missdet") / "images" / f"{_number((_VERSION, name)):016x}.npz"


def read_cache(name: str, kind: np.dtype[Any]) -> NDArray[Any]:
    """Empty if the file is absent or damaged, which the archive's checksum tells."""
    try:
        with np.load(_cache_file(name)) as stored:
            return stored["rows"].astype(kind, casting="no")
    except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile):
        return np.zeros(0, kind)


def write_cache(name: str, rows: NDArray[Any]) -> None:
    """A home folder that cannot be written costs only time."""
    with suppress(OSError):
        (file := _cache_file(name)).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
            np.savez(partial := Path(scratch, file.name), rows=rows)
            partial.replace(file)
