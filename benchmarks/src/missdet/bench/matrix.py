"""The main job: plan a matrix, do what is left of it, and score every cell."""

import tempfile
from dataclasses import dataclass

import numpy as np
import polars as pl

from missdet.adapters.declaration import Access
from missdet.bench.engines.local import Local, parse_devices
from missdet.bench.fileindex import FileIndex
from missdet.bench.jobs import Evaluation, labels, pending_jobs
from missdet.bench.parts import absent_files, load_parts
from missdet.bench.plan import Cell, Matrix, Request, stages_of
from missdet.bench.results import Recorder, as_table, write_results
from missdet.bench.samples import Grant, Samples
from missdet.bench.stage import Output
from missdet.bench.track import Track, load_track
from missdet.bench.trackdata import TrackData
from missdet.splits import InputError


def _matrix(request: Request) -> tuple[Track, Matrix, Output]:
    track = load_track(request.track, request.detector)
    if request.on not in ("test", "dev") or request.on not in track.parts:
        there = " or ".join(name for name in ("test", "dev") if name in track.parts)
        raise InputError(f"--on: the track {track.name} has no '{request.on}' set. Use {there}.")
    return track, Matrix(request, track), Output(request.out.absolute())


def _require_writable(out: Output) -> None:
    try:
        out.root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.root).close()
    except OSError as error:
        raise InputError(
            f"--out: cannot write to {out.root} ({error.strerror}). Name another folder."
        ) from None


def run_matrix(request: Request) -> pl.DataFrame:
    """The request's rows of results.csv. Every check comes before any training."""
    track, matrix, out = _matrix(request)
    devices = parse_devices(request.devices, request.workers)
    parts = load_parts(track, request.data, out.generated)
    _require_writable(out)
    index = FileIndex(out.file_index)
    data = TrackData(parts, index)
    index.save()
    cells = matrix.cells(data.classes, data.grant)
    truth = data.sets[request.on]
    evaluation = Evaluation(data.samples(request.on).unlabelled, truth.images["id"].to_list())
    recorder = Recorder(out, truth, track.protocol, evaluation.name, request.track)
    records = {}
    try:
        if jobs := pending_jobs(cells, out, evaluation, request.save_seconds):
            with Local(devices, request.workers, request.isolate) as engine:
                engine.prepare([j.stage for j in jobs if not out.trained(j.stage.name)], len(jobs))
                for name in "source", "target", request.on:
                    parts[name].make_files()
                for job, failure in engine.run(jobs):
                    for cell in cells:
                        if failure and job.stage in cell.stages:
                            records[cell.key] = recorder.record(cell, *failure)
                        elif job.stage is cell.stages[-1]:
                            records[cell.key] = recorder.record(cell)
        return as_table(records.get(cell.key) or recorder.record(cell) for cell in cells)
    finally:
        write_results(out)


@dataclass(frozen=True)
class DryRun:
    cells: list[Cell]
    stages: pl.DataFrame  # `stage, folder, cached`, in the order of training
    absent: list[str]  # data that a real run would need


def plan_matrix(request: Request) -> DryRun:
    """What `run_matrix` would do. It writes nothing, and needs neither data nor weights."""
    from missdet.bench import worker

    track, matrix, out = _matrix(request)
    if absent := absent_files(track, request.data):
        # Without the data's class list, assume that no two ratios remove the same classes.
        cells = matrix.cells(tuple(sorted(track.classes or map(str, range(100)))), _stand_in)
    else:
        data = TrackData(load_parts(track, request.data, out.generated), FileIndex(out.file_index))
        cells = matrix.cells(data.classes, data.grant)
    worker.check_settings(stages_of(cells))
    rows = [
        (text, None if absent else stage.name, out.trained(stage.name))
        for stage, text in labels(cells).items()
    ]
    return DryRun(cells, pl.DataFrame(rows, ["stage", "folder", "cached"], orient="row"), absent)


def _stand_in(access: Access, missing: tuple[str, ...]) -> Grant:
    """Differs between ratios exactly where the absent data would."""
    marks = list(missing) if access in ("unlabelled", "labelled") else []
    return Grant({access: Samples([], marks, np.zeros(0), None)})
