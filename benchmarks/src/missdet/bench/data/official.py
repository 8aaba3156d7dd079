"""The public data sets: their official counts, and the archives that they come in."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from missdet.bench.config import fill, read_toml
from missdet.splits import Dataset


@dataclass(frozen=True, kw_only=True)
class Archive:
    name: str
    top: str = ""  # a pattern for the one folder that all of it lies in, which is left off
    into: str = ""  # where it is unpacked, within the data folder
    holds: str  # a path in it that tells it from the others
    md5: str | None = None
    urls: tuple[str, ...] = ()  # tried in turn; none where the user must get it
    obtain: str
    terms: str

    def content(self, unpacked: Path) -> Path | None:
        """The folder that has what it `holds`, if what was unpacked is this archive."""
        folders = unpacked.glob(self.top) if self.top else [unpacked]
        return next((folder for folder in folders if (folder / self.holds).exists()), None)


@dataclass(frozen=True, kw_only=True)
class OfficialList:
    images: int
    boxes: int | None = None
    archives: tuple[str, ...]

    def difference(self, dataset: Dataset) -> str | None:
        """How a copy's counts differ from these."""
        if len(dataset) != self.images:
            return f"has {len(dataset):,} images, but the official list has {self.images:,}"
        if self.boxes not in (None, len(dataset.boxes)):
            return f"has {len(dataset.boxes):,} boxes, but the official list has {self.boxes:,}"
        return None


@dataclass(frozen=True, kw_only=True)
class Official:
    lists: dict[str, OfficialList]  # by their names in a track's `files`
    archives: tuple[Archive, ...]

    def archives_of(self, *files: str) -> list[Archive]:
        names = {name for file in files if file in self.lists for name in self.lists[file].archives}
        return [archive for archive in self.archives if archive.name in names]


@cache
def official() -> Official:
    file = Path(__file__).with_suffix(".toml")
    return fill(Official, read_toml(file), str(file))
