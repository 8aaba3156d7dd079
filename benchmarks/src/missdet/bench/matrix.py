"""The main job: plan a matrix, do what is left of it, and score every cell."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from missdet.adapters.declaration import Access
from missdet.bench.data.file_index import FileIndex
from missdet.bench.data.samples import Grant, Samples
from missdet.bench.data.sets import absent_files, load_parts
from missdet.bench.data.split_checks import checked_sets
from missdet.bench.data.track_data import TrackData
from missdet.bench.engines.local import parse_devices
from missdet.bench.methods.catalogue import built_in
from missdet.bench.plan import Matrix, Request
from missdet.bench.runs.cell import Cell, stages_of
from missdet.bench.runs.experiment import Experiment
from missdet.bench.runs.jobs import DevScoring, Evaluation, labels, to_train
from missdet.bench.runs.output import Output
from missdet.bench.runs.recorder import Recorder
from missdet.bench.runs.results import require_own_results, results_table, write_results
from missdet.bench.tracks.track import Track, load_track
from missdet.bench.work import Work, naming_a_full_disk, require_writable
from missdet.bench.worker.cost import Cost, estimate
from missdet.detectors.families import FAMILIES
from missdet.splits import Dataset, InputError


def _matrix(request: Request) -> tuple[Track, Matrix, Output]:
    track = load_track(request.track, request.detector)
    if request.on not in ("test", "dev") or request.on not in track.parts:
        there = " or ".join(name for name in ("test", "dev") if name in track.parts)
        raise InputError(f"--on: the track {track.name} has no '{request.on}' set. Use {there}.")
    if request.dev_every and "dev" not in track.parts:
        raise InputError(f"--dev-every: the track {track.name} has no 'dev' set. Add [dev] to it.")
    parse_devices(request.devices, request.workers)
    return track, Matrix(request, track), Output(request.out.absolute())


def _cells(matrix: Matrix, data: TrackData, download: bool) -> list[Cell]:
    if not data.target_is_labelled:
        matrix.require_labels_unused()
    missing_sets = checked_sets(data, matrix.missing, matrix.request.on)
    return matrix.cells(data.classes, missing_sets, data.grant, download)


def run_matrix(request: Request) -> pl.DataFrame:
    """The request's rows of results.csv. Every check comes before any training.

    Under SLURM, a cell that is not finished has the status `pending`.
    """
    with naming_a_full_disk(request.out):
        work = _planned(request)
        try:
            work.run()
            return results_table(map(work.record, work.cells))
        finally:
            write_results(work.out)


def _planned(request: Request) -> Work:
    track, matrix, out = _matrix(request)
    parts, on = load_parts(track, request.data, out.generated), request.on
    require_own_results(out)
    require_writable(out.root)
    index = FileIndex(out.file_index)
    data = TrackData(track, parts, index)
    index.save()
    data.warn_of_bad_boxes()
    cells = _cells(matrix, data, download=True)
    experiment = Experiment(data, on, matrix.track_settings(), matrix.missing)
    matrix.inspections.save()
    evaluation, used, dev = _evaluation(data, on), ["source", "target", on], None
    if every := request.dev_every:
        dev = DevScoring(every, _evaluation(data, "dev"), data.sets["dev"], track.protocol)
        used.append("dev")
    return Work(
        request,
        out,
        cells,
        {cell.stages[-1]: evaluation for cell in cells},
        [parts[name] for name in dict.fromkeys(used)],
        Recorder(out, experiment, evaluation.name, request.track, matrix.detector_argument),
        dev,
    )


def _evaluation(data: TrackData, on: str) -> Evaluation:
    return Evaluation(data.samples(on).unlabelled, data.sets[on].images["id"].to_list())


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
        classes = tuple(sorted(track.classes or {*map(str, range(100)), *matrix.missing.names}))
        missing_sets = matrix.missing.sets(Dataset.build({}, {}, classes))
        cells = matrix.cells(classes, missing_sets, _stand_in, download=False)
    else:
        parts = load_parts(track, request.data, out.generated)
        data = TrackData(track, parts, FileIndex(out.file_index), save=False)
        cells = _cells(matrix, data, download=False)
    matrix.track_settings()  # which checks the tables of methods that are not in the run
    absent += matrix.absent_models
    redone = to_train(stages_of(cells), out)
    rows = [
        (text, None if absent else stage.name, stage.name not in redone)
        for stage, text in labels(cells).items()
    ]
    # A built-in method's settings and a built-in detector's were checked in planning.
    outside = [
        stage
        for stage in stages_of(cells)
        if stage.method not in built_in().values() or stage.detector.family.name not in FAMILIES
    ]
    if outside and redone:
        from missdet.bench.worker import preflight

        preflight.check_settings(outside)
    return DryRun(cells, pl.DataFrame(rows, ["stage", "folder", "cached"], orient="row"), absent)


def estimate_matrix(request: Request, plan: DryRun, build: bool = True) -> list[Cost | None]:
    """For each of the plan's stages; None where it is cached.

    Without `build` it goes by the folder's finished stages alone, and needs no torch.
    """
    if plan.stages["cached"].all():
        return [None] * len(plan.stages)
    stages = stages_of(plan.cells)
    left = [each for each, cached in zip(stages, plan.stages["cached"], strict=True) if not cached]
    # A login node's speed says nothing about a compute node's.
    devices = None if request.cluster else parse_devices(request.devices, request.workers)
    costs = estimate(left, Output(request.out), devices, build=build)
    found = dict(zip(left, costs, strict=True))
    return [found.get(stage) for stage in stages]


def _stand_in(access: Access, missing: tuple[str, ...]) -> Grant:
    """Differs between ratios exactly where the absent data would."""
    marks = list(missing) if access in ("unlabelled", "labelled") else []
    return Grant({access: Samples([], marks, np.zeros(0), None)})
