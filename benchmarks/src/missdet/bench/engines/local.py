"""Running jobs on this machine: each as soon as its inputs exist and a worker is free."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from functools import partial
from graphlib import TopologicalSorter
from typing import Any

from filelock import Timeout

from missdet.bench.engines.processes import Inline, Separate, end
from missdet.bench.engines.progress import Bars
from missdet.bench.runs.jobs import Job
from missdet.bench.runs.stage import Stage
from missdet.bench.runs.status import Failure, mark, read_pulse
from missdet.bench.worker.stopping import Stopped
from missdet.splits import InputError

MOST_WORKERS = 64
_TICK = 0.5  # seconds between looks at the workers' progress, and at stages that others hold


def parse_devices(text: str | None, workers: int) -> list[str]:
    """From `cpu`, `cuda:0,cuda:2` or `0,2`."""
    devices = []
    for word in filter(None, (text or "").lower().replace(",", " ").split()):
        gpu = re.fullmatch(r"cuda|(?:cuda:)?(\d{1,3})", word)
        if not gpu and word not in ("cpu", "mps"):
            raise InputError(f"--devices: cannot read '{word}'. Write cpu, cuda:0,cuda:2 or 0,2.")
        devices.append(f"cuda:{int(gpu[1] or 0)}" if gpu else word)
    if not 1 <= workers * max(1, len(devices)) <= MOST_WORKERS:
        raise InputError(f"--workers: ask for 1 to {MOST_WORKERS} in all.")
    return devices


def workers_that_fit(wanted: int) -> int:
    """At most one for each core, or for each OMP_NUM_THREADS cores: shared cores are very slow."""
    threads = re.match(r"[1-9]\d*", os.environ.get("OMP_NUM_THREADS", ""))
    # A job of a cluster or a container may be held to some of the machine's cores.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(wanted, (cores or 1) // int(threads[0] if threads else 1)))


@dataclass
class _Slot:
    device: str
    worker: Separate | Inline | None = None
    job: Job | None = None
    future: Future[Any] = field(default_factory=Future)


class Local:
    """Use it in a `with` block: `prepare`, then `run`."""

    def __init__(self, devices: list[str], workers: int, isolate: bool) -> None:
        self.devices, self.workers, self.isolate = devices, workers, isolate
        self.slots: list[_Slot] = []
        self.stages: list[Stage] = []

    def __enter__(self) -> "Local":
        return self

    def __exit__(self, *_: object) -> None:
        pooled = [slot.worker for slot in self.slots if isinstance(slot.worker, Separate)]
        end(pooled, [slot.future for slot in self.slots if slot.job and slot.worker in pooled])

    def prepare(self, stages: list[Stage], jobs: int) -> None:
        """Check the devices and the stages to train, and start no more workers than `jobs`."""
        first = Separate() if self.isolate else Inline()
        self.slots, self.stages = [_Slot("", first)], stages
        try:
            devices = first.call("preflight:usable_devices", self.devices).result()
            self.slots = [_Slot(device) for device in (devices * self.workers)[:jobs]]
            if self.isolate or len(self.slots) == 1:
                self.slots[0].worker = first
                first.call("preflight:share_cores", len(self.slots))
            for slot in self.slots:
                slot.worker = slot.worker or self._new_worker()
            for check in "check_settings", "check_classes", "check_detectors":
                first.call(f"preflight:{check}", stages).result()
        except BrokenProcessPool:
            assert isinstance(first, Separate)
            raise InputError(f"Nothing could start: {first.death()}.") from None

    def _new_worker(self) -> Separate:
        worker = Separate()
        worker.call("preflight:share_cores", len(self.slots))
        worker.call("preflight:check_settings", self.stages)
        return worker

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Failure | None]]:
        """Yield each job as it ends. One that starts from a failed stage is not run."""
        named = {job.stage.name: job for job in jobs}
        graph = TopologicalSorter(
            {job: [named[job.needs]] if job.needs in named else [] for job in jobs}
        )
        graph.prepare()
        ready = dict.fromkeys(graph.get_ready(), 0.0)  # with the time from which to try each
        with Bars(len(jobs), live=not any(job.debug for job in jobs)) as bars:
            while ready or any(slot.job for slot in self.slots):
                self._start(ready, bars)
                if futures := [slot.future for slot in self.slots if slot.job]:
                    wait(futures, _TICK, FIRST_COMPLETED)
                else:
                    time.sleep(_TICK)
                for slot in self.slots:
                    if (job := slot.job) is None:
                        continue
                    if not slot.future.done():
                        bars.show(job.stage.name, read_pulse(job.out, job.stage.name))
                        continue
                    try:
                        failure = self._outcome(slot, job)
                    except Timeout:
                        ready[job] = time.monotonic() + 2 * _TICK
                        bars.held(job.stage.name)
                        continue
                    bars.end(job.stage.name, failure)
                    if not failure:
                        graph.done(job)
                        ready |= dict.fromkeys(graph.get_ready(), 0.0)
                    if isinstance(slot.worker, Separate):  # it works on while this job is scored
                        self._start(ready, bars)
                    yield job, failure

    def _start(self, ready: dict[Job, float], bars: Bars) -> None:
        for slot in self.slots:
            due = (job for job, moment in ready.items() if moment <= time.monotonic())
            if slot.job is None and (job := next(due, None)):
                del ready[job]
                bars.begin(job.stage.name, job.label)
                slot.worker = slot.worker or self._new_worker()
                show = partial(bars.show, job.stage.name)
                sharing = sum(each.device == slot.device for each in self.slots)
                slot.future = slot.worker.start(job, slot.device, show, sharing)
                slot.job = job

    def _outcome(self, slot: _Slot, job: Job) -> Failure | None:
        slot.job, worker = None, slot.worker
        try:
            failure: Failure | None = slot.future.result()
        except (BrokenProcessPool, Stopped) as error:
            if not isinstance(worker, Separate):
                raise
            stopped = isinstance(error, Stopped)
            cause = f"its worker was stopped by {error}" if stopped else worker.death()
            failure = mark(job.out, job.stage.name, "failed", f"{job.label}: {cause}")
        if failure and failure.status == "failed" and isinstance(worker, Separate):
            end([worker], [])  # after an error, its GPU context may be of no more use
            slot.worker = None
        return failure
