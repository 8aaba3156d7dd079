"""A frozen network's maps on disk, known by the pixels that they came from."""

import hashlib
import uuid
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

MOST_BYTES = 8 * 10**9
"""In a store's folder. Past this, a new map is computed each time that it is needed."""


class MapStore:
    """A cache that processes may share. Deleting its files costs only time."""

    def __init__(self, folder: Path, network: str) -> None:
        """`network` stands for all that a map depends on, apart from the pixels."""
        self.folder, self.network = folder, network
        self.bytes = sum(entry.stat().st_size for entry in folder.glob("*.map"))

    def get(self, pixels: Tensor, compute: Callable[[], Tensor]) -> Tensor:
        """What `compute` gives for [3, H, W] pixels, as float16 [rows, columns, channels].

        A view that was drawn at random will not come again, so only whole grey levels are stored.
        """
        levels = pixels * 255
        whole = levels.round()
        if (levels - whole).abs().max() > 1e-2:
            return compute()
        name = hashlib.sha256(repr((self.network, pixels.shape, _precision())).encode())
        name.update(whole.to(torch.uint8).contiguous().numpy().data)
        file = self.folder / f"{name.hexdigest()[:32]}.map"
        if (stored := _read(file)) is None:
            stored = compute()
            if self.bytes + stored.nbytes <= MOST_BYTES:
                self.bytes += _write(stored, file)
        return stored


def _precision() -> torch.dtype:
    return torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float32


def _write(values: Tensor, file: Path) -> int:
    """A checksum, the shape and the values. Gives the bytes written; none on a full disk."""
    body = (
        torch.tensor(values.shape, dtype=torch.int32).numpy().tobytes() + values.numpy().tobytes()
    )
    partial = file.with_name(f".{uuid.uuid4().hex}.partial")
    with suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            written = partial.write_bytes(zlib.crc32(body).to_bytes(4) + body)
            partial.replace(file)
            return written
        finally:
            partial.unlink(missing_ok=True)
    return 0


def _read(file: Path) -> Tensor | None:
    """None if the file is absent or damaged."""
    try:
        content = bytearray(file.read_bytes())
    except OSError:
        return None
    if len(content) <= 16 or zlib.crc32(memoryview(content)[4:]).to_bytes(4) != content[:4]:
        return None
    shape = torch.frombuffer(content, dtype=torch.int32, count=3, offset=4).tolist()
    return torch.frombuffer(content, dtype=torch.float16, offset=16).view(shape)
