"""Timing rivals in turn, so that a busy moment costs each of them alike."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch


def _seconds(work: Callable[[], object], calls: int) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    wait()
    return (time.perf_counter() - start) / calls


def in_turn(rivals: Mapping[str, Callable[[], object]], rounds: int = 3) -> dict[str, float]:
    """Each rival's median seconds for a call, after warming up."""
    calls = {}
    for name, work in rivals.items():
        if _seconds(work, 1) < 1 or torch.cuda.is_initialized():
            _seconds(work, 2)
            calls[name] = max(1, round(0.25 / _seconds(work, 1)))
    times = [
        {n: _seconds(work, calls.get(n, 1)) for n, work in rivals.items()} for _ in range(rounds)
    ]
    return {name: statistics.median(each[name] for each in times) for name in rivals}
