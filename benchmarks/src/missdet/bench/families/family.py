"""A family and a detector as the harness knows them, without importing their code."""

from dataclasses import dataclass, field
from pathlib import Path

from missdet.bench.config import Table


@dataclass(frozen=True)
class Family:
    name: str
    file: Path
    module: str  # the name that imports it; without one, it is loaded from its path
    class_name: str  # may be empty where the file has one detector


@dataclass(frozen=True)
class DetectorSpec:
    """A family with every one of its settings."""

    family: Family
    settings: Table = field(hash=False)

    @property
    def weights(self) -> str:
        return self.settings["weights"]

    @property
    def precision(self) -> str:
        return self.settings["precision"]
