"""Workers: a process that lives from job to job, or this process in its place."""

import logging
import multiprocessing.connection
import os
import pkgutil
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from typing import Any

from missdet.bench.runs.jobs import Job
from missdet.bench.worker.stopping import Stop

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_stop, _busy = Stop(), threading.Lock()  # of a worker's own process


def _call(function: str, *args: Any) -> Any:
    """By `module:name`, so that importing the engines does not import torch."""
    return pkgutil.resolve_name(f"missdet.bench.worker.{function}")(*args)


def _attempt(job: Job, device: str, workers: int) -> Any:
    with _busy:
        return _call("execute:attempt", job, device, _stop, lambda now: None, workers)


def _begin(line: Connection) -> None:
    logging.basicConfig(format="%(message)s")
    for number in _SIGNALS:
        signal.signal(number, _stop.ask)
    threading.Thread(target=_stop_when_cut, args=[line], daemon=True).start()


def _stop_when_cut(line: Connection) -> None:
    """The parent closes the line, or dies. A signal from it would end a Windows process unsaved."""
    multiprocessing.connection.wait([line])
    signal.raise_signal(signal.SIGTERM)
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    with _busy:  # until the stage has saved
        os._exit(1)


class Separate:
    """A pool of one, because a process that dies breaks its whole pool."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        far_end, self.line = context.Pipe(duplex=False)
        self.pool = ProcessPoolExecutor(1, context, _begin, (far_end,))
        others = multiprocessing.active_children()
        self.pool.submit(_call, "preflight:usable_devices", ["cpu"])  # starts it, and its imports
        (self.process,) = set(multiprocessing.active_children()) - set(others)

    def call(self, function: str, *args: Any) -> Future[Any]:
        return self._submit(_call, function, *args)

    def start(
        self, job: Job, device: str, show: Callable[[Any], None], workers: int = 1
    ) -> Future[Any]:
        """`show` is not called: the job's progress is in its stage's pulse."""
        return self._submit(_attempt, job, device, workers)

    def _submit(self, *call: Any) -> Future[Any]:
        try:
            return self.pool.submit(*call)
        except BrokenProcessPool as error:
            return _ended(error)

    def death(self) -> str:
        self.pool.shutdown()
        code = self.process.exitcode or 0
        if code >= 0:
            return f"its worker ended with status {code}"
        name = signal.Signals(-code).name
        hint = ", which often means too little memory" if name == "SIGKILL" else ""
        return f"its worker was killed by {name}{hint}"


class Inline:
    """This process as the only worker. A job has ended by the time `start` returns."""

    def call(self, function: str, *args: Any) -> Future[Any]:
        try:
            result = _call(function, *args)
        except Exception as error:
            return _ended(error)
        future: Future[Any] = Future()
        future.set_result(result)
        return future

    def start(
        self, job: Job, device: str, show: Callable[[Any], None], workers: int = 1
    ) -> Future[Any]:
        with (stop := Stop()).on(*_SIGNALS):
            future = self.call("execute:attempt", job, device, stop, show, workers)
        stop.check()
        return future


def _ended(error: Exception) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


def end(workers: list[Separate], running: list[Future[Any]]) -> None:
    """Let the running stages save, unless a second Ctrl-C comes first."""
    try:
        for worker in workers:
            worker.line.close()
        while wait(running, 0.2).not_done:  # on Windows, Ctrl-C does not end a wait
            pass
    finally:
        for worker in workers:
            worker.process.kill()
            worker.pool.shutdown()
