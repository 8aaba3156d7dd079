"""The main job: plan a matrix, do what is left of it, and score every cell."""

import tempfile
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from filelock import FileLock

from missdet.adapters.declaration import Access
from missdet.bench.data.file_index import FileIndex
from missdet.bench.data.samples import Grant, Samples
from missdet.bench.data.sets import absent_files, load_parts
from missdet.bench.data.track_data import TrackData
from missdet.bench.engines.local import Local, parse_devices
from missdet.bench.plan import Matrix, Request
from missdet.bench.runs.cell import Cell, stages_of
from missdet.bench.runs.cell_record import CellRecord
from missdet.bench.runs.experiment import Experiment
from missdet.bench.runs.jobs import Evaluation, Job, is_done, labels, pending_jobs, to_train, users
from missdet.bench.runs.output import Output
from missdet.bench.runs.recorder import Recorder
from missdet.bench.runs.results import require_own_results, results_table, write_results
from missdet.bench.runs.status import Failure, disk_full, read_failure
from missdet.bench.tracks.track import Track, load_track
from missdet.splits import InputError, missing_classes

if TYPE_CHECKING:
    from missdet.bench.worker.cost import Cost


def _matrix(request: Request) -> tuple[Track, Matrix, Output]:
    track = load_track(request.track, request.detector)
    if request.on not in ("test", "dev") or request.on not in track.parts:
        there = " or ".join(name for name in ("test", "dev") if name in track.parts)
        raise InputError(f"--on: the track {track.name} has no '{request.on}' set. Use {there}.")
    parse_devices(request.devices, request.workers)
    return track, Matrix(request, track), Output(request.out.absolute())


def _require_writable(out: Output) -> None:
    require_own_results(out)
    try:
        out.root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.root).close()
    except OSError as error:
        raise InputError(
            f"--out: cannot write to {out.root} ({error.strerror}). Name another folder."
        ) from None


def _check_splits(matrix: Matrix, data: TrackData) -> None:
    ratios = {missing_classes(data.classes, ratio): ratio for ratio in reversed(matrix.ratios)}
    for missing, ratio in reversed(ratios.items()):
        data.check_split(ratio, missing, matrix.request.on)


def run_matrix(request: Request) -> pl.DataFrame:
    """The request's rows of results.csv. Every check comes before any training.

    Under SLURM, a cell that is not finished has the status `pending`.
    """
    try:
        work = _Work(request)
        try:
            work.submit() if request.cluster else work.run_here()
            return results_table(map(work.record, work.cells))
        finally:
            write_results(work.out)
    except Exception as error:
        if message := disk_full(error, request.out):
            raise InputError(message) from None
        raise


class _Work:
    """A request with its data read and its cells planned."""

    def __init__(self, request: Request) -> None:
        track, matrix, out = _matrix(request)
        self.request, self.out = request, out
        self.parts = load_parts(track, request.data, out.generated)
        _require_writable(out)
        index = FileIndex(out.file_index)
        data = TrackData(track, self.parts, index)
        index.save()
        data.warn_of_bad_boxes()
        _check_splits(matrix, data)
        self.cells = matrix.cells(data.classes, data.grant)
        experiment = Experiment(data, request.on, matrix.track_settings())
        matrix.inspections.save()
        truth, images = data.sets[request.on], data.samples(request.on).unlabelled
        self.evaluation = Evaluation(images, truth.images["id"].to_list())
        options = request.track, matrix.detector_argument
        self.recorder = Recorder(out, experiment, self.evaluation.name, *options)
        self.failures: dict[str, Failure] = {}  # by stage

    def record(self, cell: Cell) -> CellRecord:
        """The cell's record as things stand: failed, else scored, else pending."""
        for stage in cell.stages:
            if failure := self.failures.get(stage.name):
                return self.recorder.record(cell, *failure)
        done = is_done(self.out, cell.stages[-1].name, self.evaluation)
        return self.recorder.record(cell, "ok" if done else "pending")

    def _jobs(self) -> list[Job]:
        """What is left, without stages that have diverged: trying until one does not is unfair."""
        jobs, hopeless = [], set()
        for job in pending_jobs(self.cells, self.out, self.evaluation, self.request.save_seconds):
            failure = read_failure(self.out, job.stage.name)
            if failure and failure.status == "diverged":
                self.failures[job.stage.name] = failure
            if job.stage.name in self.failures or job.needs in hopeless:
                hopeless.add(job.stage.name)
            else:
                jobs.append(job)
        return jobs

    def _prepare(self, engine: Local, jobs: list[Job]) -> None:
        redone = to_train(stages_of(self.cells), self.out)
        engine.prepare([job.stage for job in jobs if job.stage.name in redone], len(jobs))
        for name in "source", "target", self.request.on:
            self.parts[name].make_files()
        for cell in self.cells:  # `missdet clean` learns what to spare
            self.record(cell)

    def run_here(self) -> None:
        request, using = self.request, users(self.cells)
        if not (jobs := self._jobs()):
            return
        devices = parse_devices(request.devices, request.workers)
        with Local(devices, request.workers, request.isolate) as engine:
            self._prepare(engine, jobs)
            write_results(self.out)
            for job, failure in engine.run(jobs):
                if failure:
                    self.failures[job.stage.name] = failure
                for cell in using[job.stage]:
                    self.record(cell)

    def submit(self) -> None:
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


@dataclass(frozen=True)
class DryRun:
    cells: list[Cell]
    stages: pl.DataFrame  # `stage, folder, cached`, in the order of training
    absent: list[str]  # data and models that a real run would need


def plan_matrix(request: Request) -> DryRun:
    """What `run_matrix` would do. It writes nothing, and needs neither data nor weights."""
    track, matrix, out = _matrix(request)
    if absent := absent_files(track, request.data):
        # Without the data's class list, assume that no two ratios remove the same classes.
        cells = matrix.cells(
            tuple(sorted(track.classes or map(str, range(100)))), _stand_in, download=False
        )
    else:
        parts = load_parts(track, request.data, out.generated)
        data = TrackData(track, parts, FileIndex(out.file_index), save=False)
        _check_splits(matrix, data)
        cells = matrix.cells(data.classes, data.grant, download=False)
    matrix.track_settings()  # which checks the tables of methods that are not in the run
    absent += matrix.absent_models
    redone = to_train(stages_of(cells), out)
    rows = [
        (text, None if absent else stage.name, stage.name not in redone)
        for stage, text in labels(cells).items()
    ]
    if not all(cached for *_, cached in rows):
        from missdet.bench.worker import preflight

        preflight.check_settings(stages_of(cells))
    return DryRun(cells, pl.DataFrame(rows, ["stage", "folder", "cached"], orient="row"), absent)


def estimate_matrix(request: Request, plan: DryRun) -> "list[Cost | None]":
    """For each of the plan's stages; None where it is cached."""
    if plan.stages["cached"].all():
        return [None] * len(plan.stages)
    from missdet.bench.worker.cost import estimate

    stages = stages_of(plan.cells)
    left = [each for each, cached in zip(stages, plan.stages["cached"], strict=True) if not cached]
    # A login node's speed says nothing about a compute node's.
    devices = None if request.cluster else parse_devices(request.devices, request.workers)
    found = dict(zip(left, estimate(left, Output(request.out), devices), strict=True))
    return [found.get(stage) for stage in stages]


def _stand_in(access: Access, missing: tuple[str, ...]) -> Grant:
    """Differs between ratios exactly where the absent data would."""
    marks = list(missing) if access in ("unlabelled", "labelled") else []
    return Grant({access: Samples([], marks, np.zeros(0), None)})
