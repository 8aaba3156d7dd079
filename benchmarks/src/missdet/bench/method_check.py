"""Trying a method on a few demo images: does it train, stay finite, repeat and resume?"""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from missdet.adapters.devices import Hardware
from missdet.adapters.errors import DivergedError
from missdet.adapters.settings import Schedule
from missdet.adapters.training.loop import Progress
from missdet.bench.data.file_index import FileIndex
from missdet.bench.data.sets import load_parts
from missdet.bench.data.track_data import TrackData
from missdet.bench.methods.catalogue import is_built_in, with_base
from missdet.bench.methods.loading import method_settings
from missdet.bench.plan import Matrix, Request
from missdet.bench.runs.cell import Cell, stages_of
from missdet.bench.runs.output import Output
from missdet.bench.runs.stage import Stage
from missdet.bench.tracks.track import Track, load_track
from missdet.bench.user_modules import blame
from missdet.bench.worker.preflight import check_detectors, check_settings
from missdet.bench.worker.training import train

IMAGES = 48  # in each domain
STEPS = 6  # of each schedule among a method's settings
START_STEPS = 300  # of the demo's own detector on the source, so that it finds boxes to learn from
MOST_STEPS = 1000

Weights = dict[str, Tensor]


class Finding(NamedTuple):
    method: str
    check: str  # "trains", "finite", "repeats" or "resumes"
    passed: bool
    detail: str


class _Interrupted(BaseException):
    """Stops a run as Ctrl-C would."""


def check_methods(
    methods: str, detector: str | None = None, changes: Sequence[str] = ()
) -> Iterator[Finding]:
    """Findings on each method named as in `--methods`, where a plug-in needs no base.

    It runs on the CPU, where results repeat to the bit, and leaves no file behind.
    """
    request = Request(methods=with_base(methods), matrix="miss20", detector=detector)
    with tempfile.TemporaryDirectory() as folder:
        out = Output(Path(folder))
        cells = _cells(request, changes, out)
        named = {name for cell in cells for name in cell.chain.name.split("+")} - {"source-only"}
        scored, broken = {cell.stages[-1] for cell in cells}, set()
        for stage in stages_of(cells):
            trials = _Trials(stage, out)
            if stage.parent in broken:
                yield trials.finding("trains", False, "the method that it starts from failed")
            elif stage in scored or stage.method.name in named:
                yield from trials.findings()
            else:
                yield from (finding for finding in trials.first() if not finding.passed)
            if not out.weights(stage.name).exists():
                broken.add(stage.name)


def _cells(request: Request, changes: Sequence[str], out: Output) -> list[Cell]:
    track = _small(load_track("demo", request.detector))
    short: dict[str, int] = {}
    for chain in Matrix(request, track).chains:
        for method in chain.methods:
            start = method.name == "source-only" != chain.name and not request.detector
            table = track.settings(method.name, {}, is_built_in(method))
            for field, value in vars(method_settings(method, table)).items():
                if isinstance(value, Schedule):
                    short[f"{method.name}.{field}.steps"] = START_STEPS if start else STEPS
    given = {change.partition("=")[0].strip() for change in changes}
    changes = [*changes, *(f"{key}={steps}" for key, steps in short.items() if key not in given)]
    parts = load_parts(track, None, out.generated)
    data = TrackData(track, parts, FileIndex(out.file_index))
    matrix = Matrix(replace(request, changes=changes), track)
    cells = matrix.cells(data.classes, matrix.missing.sets(data.sets["target"]), data.grant)
    check_settings(stages_of(cells))
    check_detectors(stages_of(cells))
    for name in "source", "target":
        parts[name].make_files()
    return cells


def _small(track: Track) -> Track:
    source, target, test = (
        replace(part, render=part.render and replace(part.render, images=IMAGES))
        for part in (track.source, track.target, track.parts["test"])
    )
    return replace(track, source=source, target=target, dev=None, test=test, base="source-only")


class _Trials:
    """One stage, run several times over."""

    def __init__(self, stage: Stage, out: Output) -> None:
        self.stage, self.out, self.numbers = stage, out, count()
        self.hardware = Hardware.choose("cpu", "float32")
        self.seen: list[Progress] = []

    def finding(self, check: str, passed: bool, detail: str) -> Finding:
        return Finding(self.stage.method.name, check, passed, detail)

    def _run(self, out: Output, report: Callable[[Progress], None]) -> Weights:
        train(self.stage, out, self.hardware, report, save_seconds=0)  # reports every step
        return load_file(out.weights(self.stage.name))

    def _fresh(self) -> Output:
        """A folder with the starting weights and no stored step."""
        fresh = Output(self.out.root / f"{self.stage.name}-{next(self.numbers)}")
        if parent := self.stage.parent:
            shutil.copytree(self.out.stage(parent), fresh.stage(parent))
        return fresh

    def _watch(self, now: Progress) -> None:
        if now.total > MOST_STEPS:
            raise ValueError(
                f"{now.step!r} has {now.total:,} steps, and a check runs at most {MOST_STEPS:,}. "
                "Make its Schedule one of the settings, or shorten it with --set"
            )
        self.seen.append(now)

    def first(self) -> Iterator[Finding]:
        """The run whose weights later stages start from."""
        try:
            train(self.stage, self.out, self.hardware, self._watch)
        except DivergedError as error:
            yield self.finding("finite", False, str(error))
            return
        except Exception as error:  # whatever its author's code raises
            yield self.finding("trains", False, blame(error, *self.stage.own_files))
            return
        weights = load_file(self.out.weights(self.stage.name))
        start = load_file(self.out.weights(self.stage.parent)) if self.stage.parent else {}
        if start and start.keys() != weights.keys():
            yield self.finding("trains", False, "it adds or removes layers; train them as `extras`")
            return
        changed = len(_differing(weights, start) if start else weights)
        yield self.finding("trains", changed > 0, f"{changed} of {len(weights)} tensors changed")
        if bad := [name for name, tensor in weights.items() if not tensor.isfinite().all()]:
            yield self.finding("finite", False, f"{bad[0]} is not finite at the end")
            return
        losses = dict.fromkeys(name for now in self.seen for name in now.losses)
        yield self.finding("finite", True, ", ".join([*losses, "weights"]))

    def findings(self) -> Iterator[Finding]:
        """Up to the first failure, since each check rests on those before it."""
        for finding in self._all():
            yield finding
            if not finding.passed:
                return

    def _all(self) -> Iterator[Finding]:
        yield from self.first()
        first = load_file(self.out.weights(self.stage.name))
        for check, trial in ("repeats", self._repeat), ("resumes", self._resume):
            try:
                yield self.finding(check, *trial(first))
            except Exception as error:
                yield self.finding(check, False, blame(error, *self.stage.own_files))

    def _repeat(self, first: Weights) -> tuple[bool, str]:
        if _differing(first, self._run(self._fresh(), self._watch)):
            return False, (
                "a second run gave other weights. Draw random numbers from torch, which is "
                "seeded, and keep no state in the module"
            )
        return True, "a second run gave the same weights"

    def _resume(self, first: Weights) -> tuple[bool, str]:
        out, stopped, weights = self._fresh(), set(), None

        def interrupt(now: Progress) -> None:
            if now.done >= now.total // 2 and now.step not in stopped:
                stopped.add(now.step)
                raise _Interrupted

        while weights is None:
            with suppress(_Interrupted):
                weights = self._run(out, interrupt)
        if not stopped:
            return False, "it stores nothing. Do its work in run.train or run.step"
        if _differing(first, weights):
            return False, (
                "a run that was stopped and resumed gave other weights. Keep what the loss "
                "remembers in `extras`, and count with run.iteration"
            )
        redone: list[Progress] = []
        replayed = self._run(out, redone.append)
        if redone:
            return False, (
                f"the finished step {redone[0].step!r} ran again. Its `settings` must have "
                "the same repr in every run"
            )
        if _differing(first, replayed):
            return False, (
                "replaying its finished steps gave other weights. A step must change "
                "nothing but the model that it trains"
            )
        return True, "the same weights after a stop in each step, and after a replay"


def _differing(one: Weights, other: Weights) -> list[str]:
    return [name for name in one if not torch.equal(one[name], other[name])]
