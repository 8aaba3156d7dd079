"""Doing what is left of some cells, on this machine or through SLURM."""

import logging
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from filelock import FileLock

from missdet.bench.data.generated import Loaded
from missdet.bench.engines.local import Local, parse_devices
from missdet.bench.plan import Request
from missdet.bench.runs.cell import Cell, stages_of
from missdet.bench.runs.cell_record import CellRecord
from missdet.bench.runs.jobs import (
    DevScoring,
    Evaluation,
    Job,
    is_done,
    pending_jobs,
    to_train,
    users,
)
from missdet.bench.runs.output import Output
from missdet.bench.runs.recorder import Recorder
from missdet.bench.runs.results import write_results
from missdet.bench.runs.stage import Stage
from missdet.bench.runs.status import Failure, disk_full, read_failure
from missdet.splits import InputError
from missdet.splits.errors import some

log = logging.getLogger(__name__)


def require_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"--out: cannot write to {folder} ({error.strerror}). Name another folder."
        ) from None


@contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if message := disk_full(error, folder):
            raise InputError(message) from None
        raise


@dataclass
class Work:
    request: Request
    out: Output
    cells: list[Cell]
    evaluations: Mapping[Stage, Evaluation]  # what each stage is to detect on, if anything
    parts: Iterable[Loaded]  # the sets whose files the jobs read
    recorder: Recorder | None = None  # scores the cells as they end
    dev: DevScoring | None = None  # scores the stages while they train
    failures: dict[str, Failure] = field(default_factory=dict)  # by stage

    def run(self) -> None:
        """Under SLURM it returns once the jobs are submitted, unless the request is to wait."""
        if self.dev or self.request.debug:
            self._warn_of_trained_stages()
        self._submit() if self.request.cluster else self._run_here()

    def is_done(self, cell: Cell) -> bool:
        last = cell.stages[-1]
        return is_done(self.out, last.name, self.evaluations.get(last))

    def record(self, cell: Cell) -> CellRecord:
        """The cell's record as things stand: failed, else scored, else pending."""
        assert self.recorder
        for stage in cell.stages:
            if failure := self.failures.get(stage.name):
                return self.recorder.record(cell, *failure)
        return self.recorder.record(cell, "ok" if self.is_done(cell) else "pending")

    def _warn_of_trained_stages(self) -> None:
        """Whoever wants to watch a stage may not know that it will be skipped."""
        redone = to_train(stages_of(self.cells), self.out)
        scored = dict.fromkeys(cell.stages[-1].name for cell in self.cells)
        if trained := [name for name in scored if name not in redone]:
            log.warning(
                "%s sees nothing of stages that are already trained: %s. To train one again, "
                "delete its folder in %s.",
                "--debug" if self.request.debug else "--dev-every",
                some(trained),
                self.out.stages,
            )

    def _record_all(self, cells: Iterable[Cell]) -> None:
        for cell in cells if self.recorder else ():
            self.record(cell)

    def _jobs(self) -> list[Job]:
        """What is left, without stages that have diverged: trying until one does not is unfair."""
        jobs, hopeless, using = [], set(), users(self.cells)
        for job in pending_jobs(self.cells, self.out, self.evaluations, self.request.save_seconds):
            failure = read_failure(self.out, job.stage.name)
            if failure and failure.status == "diverged":
                self.failures[job.stage.name] = failure
            if job.stage.name in self.failures or job.needs in hopeless:
                hopeless.add(job.stage.name)
            else:
                missing = tuple(dict.fromkeys(cell.missing for cell in using[job.stage]))
                dev = self.dev and replace(self.dev, missing=missing)
                jobs.append(replace(job, dev=dev, debug=self.request.debug))
        return jobs

    def _prepare(self, engine: Local, jobs: list[Job]) -> None:
        redone = to_train(stages_of(self.cells), self.out)
        stages = [job.stage for job in jobs if job.stage.name in redone]
        engine.prepare(stages, 1 if self.request.debug else len(jobs))
        for part in self.parts:
            part.make_files()
        self._record_all(self.cells)  # `missdet clean` learns what to spare

    def _run_here(self) -> None:
        request, using = self.request, users(self.cells)
        if not (jobs := self._jobs()):
            return
        devices = parse_devices(request.devices, request.workers)
        with Local(devices, request.workers, request.isolate and not request.debug) as engine:
            self._prepare(engine, jobs)
            if self.recorder:
                write_results(self.out)
            for job, failure in engine.run(jobs):
                if failure:
                    self.failures[job.stage.name] = failure
                self._record_all(using[job.stage])

    def _submit(self) -> None:
        from missdet.bench.engines import slurm

        assert self.request.cluster
        with FileLock(self.out.lock("submission")):
            queued = slurm.queue(self.out)  # first, so that a job that ends now is seen as done
            if not (jobs := self._jobs()):
                return
            if not all(slurm.is_queued(job, queued) for job in jobs):
                with Local(["cpu"], 1, isolate=False) as engine:  # this fetches the weights
                    self._prepare(engine, jobs)
            placed, failed = slurm.submit(jobs, queued, self.request.cluster, self.recorder)
        done = sum(self.out.trained(stage.name) for stage in stages_of(self.cells))
        slurm.show(jobs, placed, self.failures | failed, done)
        self.failures |= slurm.wait_for(jobs, placed) if self.request.wait else failed
