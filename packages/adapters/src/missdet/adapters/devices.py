"""What differs between a CPU and a GPU: precision, seeding, and feeding the device."""

import ctypes
import os
import platform
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from missdet.adapters.gpus import usable_gpus


def derive(seed: int, *parts: str | int) -> int:
    """A seed of its own for each use of `seed`."""
    numbers = [zlib.crc32(part.encode()) if isinstance(part, str) else part for part in parts]
    return int(np.random.SeedSequence([seed, len(numbers), *numbers]).generate_state(1)[0])


@cache
def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, so each step would fault them in anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_max, 0)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bf16: bool

    @classmethod
    def choose(cls, device: str | None = None, precision: str = "auto") -> "Hardware":
        """A GPU where there is one, in bf16 where instructions exist: emulated, it is slower."""
        _keep_freed_memory()
        chosen = torch.device(device or next(iter(usable_gpus()), "cpu"))
        if chosen.type == "cuda":
            if chosen.index is not None:  # Triton and CUDA graphs launch on the current device
                torch.cuda.set_device(chosen)
            native = torch.cuda.get_device_capability(chosen)[0] >= 8
        else:
            native = chosen.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        return cls(chosen, native and precision == "auto")

    def autocast(self) -> AbstractContextManager[Any]:
        # The cache would hand a weight that was cast under no_grad to a pass that needs gradients.
        return torch.autocast(self.device.type, torch.bfloat16, self.bf16, cache_enabled=False)

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)

    def move[Item](self, nest: Item) -> Item:
        ahead = self.device.type == "cuda"
        return tree_map_only(torch.Tensor, lambda x: x.to(self.device, non_blocking=ahead), nest)

    def feed[Item](
        self, make: Callable[[Any], Item], keys: Iterable[Any]
    ) -> Generator[Item, None, None]:
        """`make(key)` for each key, on the device. Threads work ahead of a GPU, not of a CPU."""
        if self.device.type != "cuda":
            yield from (self.move(make(key)) for key in keys)
            return

        def pinned(key: Any) -> Item:
            return tree_map_only(torch.Tensor, torch.Tensor.pin_memory, make(key))

        threads = min(8, os.cpu_count() or 1)
        ahead: deque[Future[Item]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for key in keys:
                ahead.append(pool.submit(pinned, key))
                if len(ahead) > threads:
                    yield self.move(ahead.popleft().result())
            yield from (self.move(made.result()) for made in ahead)
