"""Reading the data sets that a track's `files` name, each once.

Cityscapes' boxes come from thousands of masks, so they are also stored for the next run.
"""

from dataclasses import dataclass
from pathlib import Path

from missdet.bench.code_hash import code_digest
from missdet.bench.data import uc3m_lp
from missdet.bench.files.checks import stamps
from missdet.bench.files.own_files import LEDGER
from missdet.bench.files.parquet import read_parquet, whole_parquet, write_parquet
from missdet.bench.hashing import digest
from missdet.splits import Dataset, InputError, cityscapes, read
from missdet.splits.image_folders import read_images
from missdet.splits.layout import Parsed
from missdet.splits.reading import NotADatasetError, image_folder, locate, within


def absent_path(root: Path, file: str) -> str | None:
    """The path that one of a track's `files` needs, unless it is there."""
    if file in uc3m_lp.LISTS and uc3m_lp.is_converted(root):
        return None
    try:
        locate(within(root, file))
    except InputError:
        dataset = file.partition("::")[0]
        return within(root, dataset.rpartition("@")[0] or dataset)
    return None


@dataclass(frozen=True)
class Stored:
    """A data set's two tables in a folder. Deleting it costs only the time to read them again."""

    folder: Path
    dataset: Dataset

    def save(self) -> None:
        for name, table in ("boxes", self.dataset.boxes), ("images", self.dataset.images):
            if not whole_parquet(file := self.folder / f"{name}.parquet"):
                write_parquet(table, file)


class Lists:
    def __init__(self, root: Path, store: Path | None = None) -> None:
        self.root, self.store = root, store
        self.datasets: dict[str, Dataset] = {}
        self.to_store: dict[str, Stored] = {}  # nothing is written here, for the sake of dry runs
        self._parsed: Parsed = {}

    def read(self, file: str) -> Dataset:
        if file not in self.datasets:
            self.datasets[file] = self._read(file)
        return self.datasets[file]

    def _read(self, file: str) -> Dataset:
        if file in uc3m_lp.LISTS:
            return uc3m_lp.read_plates(self.root, uc3m_lp.LISTS[file])
        path, split = locate(spec := within(self.root, file))
        if self.store is None or image_folder(spec) or not (path / "gtFine").is_dir():
            try:
                return read(spec, parsed=self._parsed)
            except NotADatasetError:
                if split is None and path.is_dir() and (bare := read_images(path, LEDGER)):
                    return bare
                raise
        folder = self.store / digest(
            str(path), split, _state(path), code_digest(cityscapes.__name__)
        )
        images, boxes = (read_parquet(folder / f"{name}.parquet") for name in ("images", "boxes"))
        if images is not None and boxes is not None:
            return Dataset.build(images, boxes, cityscapes.LABELS.values())
        self.to_store[file] = Stored(folder, read(spec))
        return self.to_store[file].dataset


def _state(root: Path) -> list[tuple[str, int, int, int]]:
    """Changes when a mask does, and when a city's folder gains or loses an image."""
    masks = root.glob("gtFine/*/*/*_gtFine_instanceIds.png")
    return stamps(sorted(map(str, [*masks, *root.glob("leftImg8bit*/*/*")])))
