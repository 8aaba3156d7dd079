"""Tensors on disk: a detector's weights, and steps' results, which carry a checksum."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from missdet.adapters.atomic_files import replacing


def save_tensors(tensors: Mapping[str, Tensor], path: Path, checksum: bool = False) -> None:
    plain = torch.contiguous_format
    copies = {k: x.detach().to("cpu", memory_format=plain, copy=True) for k, x in tensors.items()}
    with replacing(path) as partial:
        save_file(copies, partial, {"crc32": _checksum(copies)} if checksum else None)


def load_checked(path: Path) -> dict[str, Tensor] | None:
    """Mapped from the file. None if it is absent, or is not what was saved."""
    try:
        with safe_open(path, "pt") as file:
            stated = (file.metadata() or {}).get("crc32")
        tensors = load_file(path)
    except (FileNotFoundError, SafetensorError):
        return None
    return tensors if stated == _checksum(tensors) else None


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    total = 0
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(name.encode(), total)
        if tensor.numel():
            total = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, total)
    return str(total)
