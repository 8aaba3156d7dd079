"""Timing rivals in turn, so that a busy moment costs each of them alike."""

import os
import statistics
import time
from collections.abc import Callable, Mapping

import torch

CPU_TIME = "count CPU time in place of the clock's, for one thread on a busy machine"


def _cpu_time() -> float:
    """With that of the child processes that have ended."""
    return time.process_time() + sum(os.times()[2:4])


def seconds(work: Callable[[], object], calls: int = 1, cpu: bool = False) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    now = _cpu_time if cpu else time.perf_counter
    wait()
    start = now()
    for _ in range(calls):
        work()
    wait()
    return (now() - start) / calls


def in_turn(
    rivals: Mapping[str, Callable[[], object]], rounds: int = 3, cpu: bool = False
) -> dict[str, float]:
    """Each rival's median seconds for a call, after warming up."""
    calls = {}
    for name, work in rivals.items():
        if seconds(work) < 1 or torch.cuda.is_initialized():
            seconds(work, 2)
            calls[name] = max(1, round(0.25 / seconds(work)))
    times = [
        {n: seconds(work, calls.get(n, 1), cpu) for n, work in rivals.items()}
        for _ in range(rounds)
    ]
    return {name: statistics.median(each[name] for each in times) for name in rivals}
