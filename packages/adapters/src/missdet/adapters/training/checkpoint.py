"""A training step's state in mid-course, from which it resumes."""

import io
import logging
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from missdet.adapters.atomic_files import replacing

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    seconds: float  # between saves

    def save(self, state: dict[str, Any]) -> None:
        # torch.save keeps strides, on which fused optimisers rely. Through a buffer, a full disk
        # is a plain OSError.
        torch.save(state, buffer := io.BytesIO())
        with replacing(self.path) as partial:
            partial.write_bytes(buffer.getbuffer())

    def load(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        if not _is_intact(self.path):
            log.warning("%s is cut short or damaged, so its step starts again.", self.path)
            return None
        return torch.load(self.path, map_location="cpu", weights_only=True)


def _is_intact(path: Path) -> bool:
    """torch.save writes a zip archive with checksums, which torch.load does not look at."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, ValueError, EOFError, NotImplementedError):
        return False
