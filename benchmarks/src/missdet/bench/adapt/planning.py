"""From a request to the stages that train the detector and rehearse it. Nothing is written."""

from dataclasses import dataclass
from functools import cached_property

from missdet.bench.adapt import rehearsal
from missdet.bench.adapt.defaults import Defaults, choose_defaults
from missdet.bench.adapt.own_data import find_missing, read_data
from missdet.bench.adapt.request import AdaptRequest
from missdet.bench.data.file_index import FileIndex
from missdet.bench.data.missing_sets import MissingSet, named_set
from missdet.bench.data.track_data import TrackData
from missdet.bench.engines.local import parse_devices
from missdet.bench.families.catalogue import find_detector
from missdet.bench.files.inspections import Inspections
from missdet.bench.methods.catalogue import parse_chains
from missdet.bench.plan import Matrix, Request
from missdet.bench.runs.cell import Cell, stages_of
from missdet.bench.runs.output import Output
from missdet.splits import InputError, split

BASELINE = "source-only"
WITH_LABELS = "+infill"
WITHOUT_LABELS = "d-adapt"
WITHOUT_LABELS_OTHERWISE = "unbiased-teacher"


@dataclass(frozen=True)
class Candidate:
    """A chain with its settings."""

    cell: Cell
    baseline: Cell  # the detector before adapting
    folds: tuple[Cell, ...]  # its rehearsals

    @property
    def name(self) -> str:
        return " ".join(filter(None, [self.cell.key.method, self.cell.key.settings]))


@dataclass(frozen=True)
class Plan:
    request: AdaptRequest
    bench: Request  # the same in the benchmark's words
    out: Output
    data: TrackData  # with only those target images that train
    missing: tuple[str, ...]
    defaults: Defaults
    inspections: Inspections
    candidates: list[Candidate]
    folds: list[rehearsal.Fold]
    why_no_rehearsal: str | None

    @cached_property
    def cells(self) -> list[Cell]:
        """The most that can train."""
        own = ([each.baseline, each.cell, *each.folds] for each in self.candidates)
        return [cell for cells in own for cell in cells]


def plan_adaptation(request: AdaptRequest, save: bool = True) -> Plan:
    """Without `save`, not even the user's cache of thumbnails is written to."""
    out, gpu = Output(request.out.absolute() / "runs"), _trains_on_gpu(request)
    if request.detector:
        find_detector(request.detector)  # a slip is named before any image is read
    asked = parse_chains(request.method, BASELINE) if request.method is not None else []
    if oracles := [chain.name for chain in asked if chain.access == "oracle"]:
        raise InputError(f"--method: {oracles[0]} needs target images of the missing classes.")

    data = read_data(request, out, FileIndex(out.file_index), save)
    missing = find_missing(data, request.missing)
    data = data.with_target(
        split(data.sets["source"], data.sets["target"], missing).t1.images["id"]
    )
    defaults = choose_defaults(data, gpu, request.detector, request.flip)
    method = request.method or _default_method(data, defaults, out)
    bench = Request(
        matrix="miss0",
        methods=f"{BASELINE},{method}",
        detector=defaults.track.detector["name"],
        seeds=str(request.seed),
        changes=request.changes,
        out=out.root,
        devices=request.devices,
        workers=request.workers,
        isolate=request.isolate,
        save_seconds=request.save_seconds,
        cluster=request.cluster,
        wait=request.wait,
    )
    matrix = Matrix(bench, defaults.track)
    if not data.target_is_labelled:
        matrix.require_labels_unused()
    whole = named_set(missing, data.classes)._replace(name="")
    cells = matrix.cells(data.classes, [whole], data.grant)
    wanted = {chain.name for chain in parse_chains(method, BASELINE)}
    chosen = [cell for cell in cells if cell.key.method in wanted]

    folds, why_not = _folds(request, data, missing, chosen)
    if why_not and len(chosen) > 1:
        raise InputError(
            f"Only the rehearsal can choose among {len(chosen)} methods or settings, and "
            f"{why_not}. Give one --method, and one value to each --set."
        )
    rehearsed = []
    for number, fold in enumerate(folds, 1):
        more = MissingSet(f"rehearsal {number}", whole.ratio, (*missing, *fold.classes))
        planned = matrix.cells(data.classes, [more], data.with_target(fold.training).grant)
        rehearsed.append({cell.key: cell for cell in planned})
    candidates = [
        Candidate(cell, _baseline(cell, cells), tuple(fold[cell.key] for fold in rehearsed))
        for cell in chosen
    ]
    return Plan(
        request, bench, out, data, missing, defaults, matrix.inspections, candidates, folds, why_not
    )


def _trains_on_gpu(request: AdaptRequest) -> bool:
    named = parse_devices(request.devices, request.workers)
    if request.cluster:
        return request.cluster.on_gpu
    if named == ["cpu"]:
        return False
    from missdet.bench.worker.preflight import usable_devices

    return usable_devices(named)[0].startswith("cuda")


def _default_method(data: TrackData, defaults: Defaults, out: Output) -> str:
    if data.target_is_labelled:
        return WITH_LABELS
    detector = find_detector(defaults.track.detector["name"])
    # D-adapt leads only with the settings of plates, and DINOv2 would freeze its adaptors.
    if defaults.tuned_on != "plates" or detector.name.startswith("dinov2"):
        return WITHOUT_LABELS_OTHERWISE
    changes = defaults.track.detector_changes(detector.name, {})
    interfaces = detector.specify(changes, Inspections(out.inspections))[1]
    return WITHOUT_LABELS if "two_stage" in interfaces else WITHOUT_LABELS_OTHERWISE


def _baseline(cell: Cell, cells: list[Cell]) -> Cell:
    """The source-only cell that has this one's changes, as far as they reach it."""
    changes = set(cell.key.settings.split())
    return next(
        each
        for each in cells
        if each.key.method == BASELINE and set(each.key.settings.split()) <= changes
    )


def _folds(
    request: AdaptRequest, data: TrackData, missing: tuple[str, ...], cells: list[Cell]
) -> tuple[list[rehearsal.Fold], str | None]:
    """As many as cost no more than the run itself; or none, and the reason."""
    if not request.rehearse:
        return [], "it is turned off"
    if not data.target_is_labelled:
        return [], "it needs labels in the target"
    if not missing:
        return [], "no class is missing"
    stages = stages_of(cells)
    again = sum(stage.cost for stage in stages if stage.method.declared.access != "source")
    if not again:
        return [], "the method does not adapt"
    count = min(rehearsal.MOST_FOLDS, int(sum(stage.cost for stage in stages) / again))
    source, target = data.sets["source"], data.sets["target"]
    if folds := rehearsal.choose_folds(source, target, data.track.protocol, count, request.seed):
        return folds, None
    return [], (
        f"it needs two kept classes that each have {rehearsal.FEWEST_BOXES} boxes, and that a "
        "fifth of the target's images lack"
    )
