"""A method as the harness knows it, without importing its file."""

from dataclasses import dataclass
from pathlib import Path

from missdet.adapters.declaration import Declaration


@dataclass(frozen=True)
class Method:
    name: str
    module: str
    function: str
    file: Path
    declared: Declaration


@dataclass(frozen=True)
class PretrainedModel:
    """One of a method's declared `models`, once it has been fetched."""

    name: str  # as declared
    path: Path  # a hub model's folder, or a file
    digest: str
