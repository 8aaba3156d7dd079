"""Short hashes of values and of files."""

import hashlib
import json
from pathlib import Path


def digest(*parts: object) -> str:
    """A short hash of plain values and dataclasses."""
    text = json.dumps(parts, sort_keys=True, default=vars)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def file_digest(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
