"""Doing a job: training its stage, detecting with it, and marking a failure."""

import re
import traceback
from bdb import BdbQuit
from collections.abc import Callable
from contextlib import nullcontext

import torch
from filelock import FileLock

from missdet.adapters import imagesets
from missdet.adapters.cuda_graphs import without_graphs
from missdet.adapters.devices import Hardware
from missdet.adapters.errors import AccessError, DivergedError
from missdet.adapters.run import Run
from missdet.adapters.training.loop import Progress
from missdet.bench.code_hash import authors_digest
from missdet.bench.config import as_table
from missdet.bench.families.loading import filled
from missdet.bench.files.checks import file_times
from missdet.bench.files.parquet import write_parquet
from missdet.bench.hashing import file_digest
from missdet.bench.runs import provenance
from missdet.bench.runs.jobs import (
    Job,
    require_planned_code,
    require_planned_data,
    require_planned_images,
)
from missdet.bench.runs.output import Output
from missdet.bench.runs.stage import Stage
from missdet.bench.runs.stage_record import DetectorFile, StageRecord
from missdet.bench.runs.status import Failure, Trouble, disk_full, mark
from missdet.bench.user_modules import blame
from missdet.bench.worker.detection import detection_table
from missdet.bench.worker.dev_scores import scoring_dev
from missdet.bench.worker.journal import Journal, journal
from missdet.bench.worker.stopping import Stop
from missdet.bench.worker.training import load_detector, store_frozen_maps, train
from missdet.bench.worker.undeclared_weights import undeclared_loads, undeclared_weights, warn_of
from missdet.detectors.pretrained import noting_loads
from missdet.splits import InputError


def attempt(
    job: Job,
    device: str,
    stop: Stop,
    show: Callable[[Progress], None] = lambda now: None,
    workers: int = 1,
) -> Failure | None:
    """Do a job, or mark why not. Raises filelock's Timeout if another process has its stage.

    `workers` is how many share the device, this one included.
    """
    name, out = job.stage.name, job.out
    out.stage(name).mkdir(parents=True, exist_ok=True)
    with FileLock(out.lock(name), timeout=0):
        try:
            out.failure(name).unlink(missing_ok=True)
            if not out.pulse(name).exists() and not out.record_file(name).exists():
                _forget_steps(out, name)
            with without_graphs() if job.debug else nullcontext():
                _execute(job, device, stop, show, workers)
        except (Exception, SystemExit) as error:
            imagesets.forget_decoded()  # a changed file may have got into it
            if job.debug and _left_debugger(error):
                raise BdbQuit from None
            status: Trouble = "diverged" if isinstance(error, DivergedError) else "failed"
            cause = disk_full(error, out.root) or _cause(error, job.stage)
            failure = mark(out, name, status, f"{job.label}: {cause}", traceback.format_exc())
            if job.debug:
                raise
            return failure
    return None


def _forget_steps(out: Output, name: str) -> None:
    """A stage whose folder was deleted is to train again, and not to replay what it had stored."""
    if (listed := out.step_list(name)).exists():
        for step in set(re.findall(r"(?m)^[0-9a-f]+$", listed.read_text(errors="replace"))):
            with FileLock(out.steps / f"{step}.lock"):
                for suffix in "safetensors", "checkpoint":
                    (out.steps / f"{step}.{suffix}").unlink(missing_ok=True)
        listed.unlink()


def _left_debugger(error: BaseException) -> bool:
    """At a breakpoint, pdb quits by `sys.exit`."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    exited = isinstance(error, SystemExit) and frame.f_globals.get("__name__") == "pdb"
    return exited or isinstance(error, BdbQuit)


def _cause(error: BaseException, stage: Stage) -> str:
    text = str(error).strip().partition("\n")[0]
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in text:
        return "out of memory; try fewer --workers, or a smaller schedule.batch"
    if _left_debugger(error):
        return "breakpoint() needs the terminal, so use missdet bench --debug"
    ours = isinstance(error, DivergedError | AccessError | InputError)
    return text if ours else blame(error, *stage.own_files).partition("\n")[0]


def _execute(
    job: Job, device: str, stop: Stop, show: Callable[[Progress], None], workers: int
) -> None:
    stage, out = job.stage, job.out
    require_planned_code(stage, job.evaluation)
    hardware = Hardware.choose(device, stage.detector.precision)
    with journal(job, _device_name(hardware, workers)) as notes:

        def report(now: Progress) -> None:
            stop.at_once = False
            notes.report(now)
            show(now)
            stop.at_once = not now.total  # outside a training loop, there is nothing to save
            stop.check()

        try:
            if not out.trained(stage.name):
                report(Progress("load", 0, 0, {}))
                _train(job, hardware, report, notes)
            if job.evaluation and not out.detected(stage.name, job.evaluation.name):
                report(Progress("detect", 0, 0, {}))
                _detect(job, hardware)
        finally:
            stop.at_once = False
    if hardware.device.type == "cuda":
        torch.cuda.empty_cache()  # other workers may share the GPU


def _train(
    job: Job, hardware: Hardware, report: Callable[[Progress], None], notes: Journal
) -> None:
    stage, out = job.stage, job.out
    require_planned_data(out, stage)
    for file in out.stage(stage.name).glob(
        f"*-{'[0-9a-f]' * 16}.parquet"
    ):  # made with other weights
        file.unlink()
    with scoring_dev(job, hardware), noting_loads() as loads:
        run = train(stage, out, hardware, report, job.save_seconds, notes)
    warn_of(loads := undeclared_loads(stage, loads))
    try:
        require_planned_data(out, stage)
    except InputError:
        for path in run.stored:  # they may have seen either form of the image
            path.unlink(missing_ok=True)
        raise
    _record(job, run, loads, notes.device, notes.seconds).write(out.record_file(stage.name))


def _record(job: Job, run: Run, loads: list[str], device: str, seconds: float) -> StageRecord:
    stage, family = job.stage, job.stage.detector.family
    weights = job.out.weights(stage.name)
    start = job.out.record(stage.parent) if stage.parent else None
    pretraining = filled(stage.detector).pretraining()
    if stage.pretrained:
        pretraining += f", from a file with digest {stage.pretrained}"
    own_file = DetectorFile(str(family.file), family.class_name, authors_digest(family.file))
    return StageRecord(
        method=stage.method.name,
        settings=as_table(run.settings),
        family=family.name,
        detector=stage.detector_table,
        detector_file=None if family.module else own_file,
        pretraining=pretraining,
        models={model.name: model.digest for model in stage.models},
        undeclared=(*undeclared_weights(stage), *loads),
        augment=as_table(stage.augment),
        classes=stage.classes,
        seed=stage.seed,
        data=stage.grant.digests,
        code=stage.code,
        parent=stage.parent,
        steps=tuple(path.name for path in run.stored),
        bytes=weights.stat().st_size,
        checksums=(*(start.checksums if start else ()), file_digest(weights)),
        written=file_times(weights),
        versions=provenance.versions(),
        commit=job.commit,
        device=device,
        seconds=seconds,
    )


def _detect(job: Job, hardware: Hardware) -> None:
    stage, out = job.stage, job.out
    assert job.evaluation
    detector = load_detector(stage.detector, len(stage.classes), out.checked_weights(stage.name))
    store_frozen_maps(detector, stage.detector, out)
    images, ids = job.evaluation.images, job.evaluation.ids
    table = detection_table(
        detector, filled(stage.detector).sizing, stage.classes, images, ids, hardware
    )
    require_planned_images(out, [images])
    write_parquet(table, out.detections(stage.name, job.evaluation.name))


def _device_name(hardware: Hardware, workers: int) -> str:
    gpu = hardware.device.type == "cuda"
    name = torch.cuda.get_device_name(hardware.device) if gpu else str(hardware.device)
    threads = "" if gpu else f", {torch.get_num_threads()} threads"
    shared = f", shared by {workers} workers" if workers > 1 else ""
    return f"{name}{threads}, {'bf16' if hardware.bf16 else 'float32'}{shared}"
