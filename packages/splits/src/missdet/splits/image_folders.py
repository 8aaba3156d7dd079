"""Folders of images that have no annotations."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from missdet.splits.dataset import Dataset
from missdet.splits.errors import InputError
from missdet.splits.images import SUFFIXES

_ANNOTATIONS = (".csv", ".json", ".txt", ".xml", ".yaml", ".yml")
_NOTES = ("readme", "licen", "copying", "notice", "notes")


def find_images(paths: Iterable[Path], skip: str = "") -> dict[str, Path]:
    """Each image by its id. A folder stands for those in it and in its subfolders.

    An id is the file's stem or, where stems repeat, its path from the folder that they share.
    Hidden files and folders are passed over, and so is a subfolder that holds a file named `skip`.
    """
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no image or folder {path}. Check the path.")
        found = list(filter(_is_image, _walk(path, skip))) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no image ({', '.join(SUFFIXES)}). Name another.")
        files += found
    return _by_id(files)


def _by_id(found: Iterable[Path]) -> dict[str, Path]:
    # By where it lies, so that a file that is named twice counts once.
    files = {Path(os.path.abspath(file)): file for file in found}  # noqa: PTH100
    uses = Counter(place.stem.casefold() for place in files)
    repeated = [place.parent for place in files if uses[place.stem.casefold()] > 1]
    shared = os.path.commonpath(repeated) if repeated else ""
    images: dict[str, tuple[str, Path]] = {}
    for place, file in files.items():
        name = place.stem
        if uses[name.casefold()] > 1:
            name = place.relative_to(shared).with_suffix("").as_posix()
        if (other := images.setdefault(name.casefold(), (name, file))[1]) != file:
            raise InputError(f"{other} and {file} share a name. Rename one, or move it.")
    return dict(images.values())


def read_images(folder: Path, skip: str = "") -> Dataset | None:
    """The folder's images as a dataset with no classes. None if it has none.

    A file that may be annotations in a format or place that is not read is refused.
    """
    files = list(_walk(folder, skip))
    if not any(map(_is_image, files)):
        return None
    for file in files:
        if file.suffix.lower() in _ANNOTATIONS and not file.name.lower().startswith(_NOTES):
            raise InputError(
                f"{folder} is not a dataset, but {file} may hold labels. Name the VOC, COCO or "
                "YOLO dataset that it belongs to (YOLO's needs a classes.txt), or, to use the "
                "images without labels, move such files away."
            )
    images = _by_id(filter(_is_image, files))
    return Dataset.build({"id": list(images), "path": list(map(str, images.values()))}, {}, ())


def _is_image(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES


def _walk(folder: Path, skip: str) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}. Check its permissions.")

    seen = set()  # links may lead in a circle
    for top, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        here, real = Path(top), os.path.realpath(top)
        if real in seen or (skip in names and here != folder):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (here / name for name in sorted(names) if not name.startswith("."))
