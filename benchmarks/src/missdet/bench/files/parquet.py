"""Parquet files that hold their own checksum, so that damage anywhere in them is noticed."""

import hashlib
import io
import re
from pathlib import Path

import polars as pl

from missdet.adapters.atomic_files import replacing

_BLANK = b"sha256:" + b"0" * 64  # in the file's metadata while it is hashed
_CHECKSUM = re.compile(rb"sha256:[0-9a-f]{64}")


def write_parquet(table: pl.DataFrame, file: Path) -> None:
    table.write_parquet(buffer := io.BytesIO(), metadata={"missdet": _BLANK.decode()})
    content = buffer.getvalue()
    with replacing(file) as partial:
        partial.write_bytes(content.replace(_BLANK, _checksum(content)))


def whole_parquet(file: Path) -> bool:
    content = _content(file)
    return _is_intact(content) if b"sha256:" in content else _parse(content) is not None


def read_parquet(file: Path) -> pl.DataFrame | None:
    """None if the file is absent or damaged. One of format 1 has no checksum, and must parse."""
    content = _content(file)
    return None if b"sha256:" in content and not _is_intact(content) else _parse(content)


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""


def _checksum(content: bytes) -> bytes:
    return b"sha256:" + hashlib.sha256(content).hexdigest().encode()


def _is_intact(content: bytes) -> bool:
    stated = _CHECKSUM.match(content, content.rindex(b"sha256:"))
    return stated is not None and stated[0] == _checksum(content.replace(stated[0], _BLANK))


def _parse(content: bytes) -> pl.DataFrame | None:
    try:
        return pl.read_parquet(io.BytesIO(content))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        return None
