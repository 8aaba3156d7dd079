"""From a request to the cells of the table and the stages that they need."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

from missdet.adapters.declaration import Access
from missdet.adapters.settings import Augment
from missdet.bench.code_hash import require_unedited
from missdet.bench.config import Table, fill, without_defaults
from missdet.bench.data.missing_sets import MissingChoice, MissingSet
from missdet.bench.data.samples import Grant
from missdet.bench.engines.cluster import Cluster
from missdet.bench.families.catalogue import detector_names, find_detector
from missdet.bench.families.family import DetectorSpec
from missdet.bench.files.inspections import Inspections
from missdet.bench.methods.catalogue import is_built_in, named_methods, parse_chains
from missdet.bench.methods.method import Method, PretrainedModel
from missdet.bench.methods.pretrained_models import fetch_model, model_names
from missdet.bench.methods.resolving import effective_tables, resolved_settings
from missdet.bench.methods.sweeps import parse_sweeps, variants
from missdet.bench.runs.cell import Cell, Key
from missdet.bench.runs.output import Output
from missdet.bench.runs.stage import TRAINING, Stage, stage_code, weights_digest
from missdet.bench.tracks.table_names import check_table_names
from missdet.bench.tracks.track import Track
from missdet.detectors.families import Interface
from missdet.splits import InputError

log = logging.getLogger(__name__)

MOST_SEEDS = 1000
_NEEDS: dict[Interface, str] = {
    "two_stage": "proposals and the features of any box",
    "predictor": "a predictor that can be trained alone",
}


@dataclass(frozen=True, kw_only=True)
class Request:
    """What to run, in the command line's words."""

    track: str = "demo"
    matrix: str | None = None  # by default, the track's
    rule: str | None = None  # by default, the track's
    rule_seed: int | None = None
    methods: str | None = None  # by default, the track's rows
    detector: str | None = None  # by default, the track's
    seeds: str = "0"
    changes: Sequence[str] = ()  # as for --set
    on: str = "test"
    data: Path | None = None
    out: Path = Path("runs")
    devices: str | None = None  # by default every visible GPU, else the CPU
    workers: int = 1  # on each device
    isolate: bool = False  # even a single worker is a process of its own, as on the command line
    save_seconds: float = 120  # between checkpoints within a stage
    cluster: Cluster | None = None  # submit to SLURM, in place of running on `devices`
    wait: bool = False  # until SLURM's jobs have ended
    dev_every: int | None = None  # also score dev after each so many updates, for TensorBoard
    debug: bool = False  # one stage at a time in this process, and the first error is raised

    def __post_init__(self) -> None:
        if self.dev_every is not None and self.dev_every < 1:
            raise InputError("--dev-every: give a number of updates, 1 or more.")
        if self.debug and (self.cluster or self.workers != 1):
            raise InputError(
                "--debug trains in this process. Leave out --workers and --engine slurm."
            )


class Matrix:
    """A request's options, read and checked before any data is."""

    def __init__(self, request: Request, track: Track) -> None:
        self.request, self.track = request, track
        self.missing = MissingChoice.read(track, request.matrix, request.rule, request.rule_seed)
        self.seeds = parse_seeds(request.seeds)
        rows = ",".join(track.rows) if request.methods is None else request.methods
        self.chains = parse_chains(rows, track.base, track.methods)
        self.sweeps = parse_sweeps(request.changes, self.chains)
        self.detector_argument = request.detector or str(track.detector.get("name", ""))
        self.detector = find_detector(self.detector_argument)
        self._check_table_names()
        self.inspections = Inspections(Output(request.out).inspections)
        self.absent_models: list[str] = []
        self._stages: dict[str, Stage] = {}
        self._fetched: dict[tuple[Method, str], PretrainedModel | None] = {}
        self._all = rows.strip().lower() == "all"
        self._leave_out_unfit(asked=not self._all and request.methods is not None)

    def _check_table_names(self) -> None:
        chains = list(self.chains)
        with suppress(InputError):  # the files of rows that are not in this run may be absent
            chains += parse_chains(",".join(self.track.rows), self.track.base)
        methods = [*named_methods(), *(each.name for chain in chains for each in chain.methods)]
        detectors = [*detector_names(), self.detector.name, self.track.detector_name]
        check_table_names(self.track, methods, detectors)

    def track_settings(self) -> Table:
        """What the track sets, apart from its data, and apart from spelling out a default."""

        def detector(table: Table) -> object:
            try:
                return self.detector.specify(table, self.inspections)[0].settings
            except InputError:  # only --set makes it whole
                return repr(table)

        own = without_defaults(self.track.detector_changes(self.detector.name, {}), detector)
        if content := weights_digest(str(own.get("weights", ""))):
            own["weights"] = content
        augment = without_defaults(
            self.track.augment, lambda table: fill(Augment, table, "[augment]")
        )
        return effective_tables(self.track, self.inspections) | {
            "detector": own,
            "augment": augment,
        }

    def _specify(self, changes: Table) -> tuple[DetectorSpec, list[Interface]]:
        table = self.track.detector_changes(self.detector.name, changes)
        return self.detector.specify(table, self.inspections)

    def _leave_out_unfit(self, asked: bool) -> None:
        """A chain that needs what the detector lacks is refused if it was `asked` for by name."""
        changes = next(iter(variants(self.sweeps, self.chains[0]).values()))
        detector, offered = self.detector.name, self._specify(changes)[1]
        faults = {
            chain.name: f"{method.name} needs {_NEEDS[need]}, which {detector} does not have"
            for chain in self.chains
            for method in chain.methods
            for need in method.declared.needs
            if need not in offered
        }
        self.chains = [chain for chain in self.chains if chain.name not in faults]
        if faults and (asked or not self.chains):
            raise InputError(f"--methods: {next(iter(faults.values()))}. Choose a Faster R-CNN.")
        for name, fault in faults.items():
            log.warning("Left out %s: %s.", name, fault)

    def require_labels_unused(self) -> None:
        """For a target that has none."""
        for chain in self.chains:
            if chain.access in ("labelled", "oracle"):
                raise InputError(
                    f"{chain.name} needs the target's labels, and it has none: it would learn "
                    "every object there as background. Label some of its images, or choose a "
                    "method that does without, such as unbiased-teacher."
                )

    def _models(
        self, method: Method, settings: Table, download: bool
    ) -> tuple[PretrainedModel, ...]:
        names = model_names(method, settings)
        for name in names:
            if (method, name) not in self._fetched:
                self._fetched[method, name] = fetch_model(method, name, download)
                if not self._fetched[method, name]:
                    self.absent_models.append(f"the model {name}")
        return tuple(filter(None, (self._fetched[method, name] for name in names)))

    def cells(
        self,
        classes: tuple[str, ...],
        missing_sets: Sequence[MissingSet],
        grant: Callable[[Access, tuple[str, ...]], Grant],
        download: bool = True,
    ) -> list[Cell]:
        """Cells that need the same stage hold the same object, also over several calls.

        The methods' pretrained models are part of their stages' names. Without `download`, those
        that are not at hand go into `absent_models`.
        """
        track, cells = self.track, []
        digests = cache(weights_digest)
        family = self.detector.family
        for method in dict.fromkeys(method for chain in self.chains for method in chain.methods):
            require_unedited(method.file, family.file, TRAINING)
        for chain in self.chains:
            for label, changes in variants(self.sweeps, chain).items():
                detector = self._specify(changes)[0]
                pretrained = digests(detector.weights)
                augment = track.augment_settings(changes)
                tables = {
                    each: track.settings(each.name, changes, is_built_in(each))
                    for each in chain.methods
                }
                resolved = {
                    each: resolved_settings(each, table, self.inspections)
                    for each, table in tables.items()
                }
                try:
                    models = {m: self._models(m, resolved[m], download) for m in chain.methods}
                except InputError as error:
                    if not self._all:  # which must also run without a network
                        raise
                    log.warning("Left out %s: %s", chain.name, str(error).partition("\n")[0])
                    continue
                for missing, seed in product(missing_sets, self.seeds):
                    stages: list[Stage] = []
                    for method in chain.methods:
                        stage = Stage(
                            method=method,
                            settings=tables[method],
                            resolved=resolved[method],
                            detector=detector,
                            pretrained=pretrained,
                            models=models[method],
                            augment=augment,
                            classes=classes,
                            seed=seed,
                            grant=grant(method.declared.access, missing.classes),
                            code=stage_code(method, family),
                            parent=stages[-1].name if stages else None,
                        )
                        stages.append(self._stages.setdefault(stage.name, stage))
                    on, ratio = self.request.on, missing.ratio
                    key = Key(track.name, self.detector.name, chain.name, label, ratio, seed, on)
                    cells.append(Cell(key, chain, missing, tuple(stages)))
        return cells


def parse_seeds(text: str) -> list[int]:
    """From `0`, `0,3` or `0..2`, which includes its end."""
    seeds: list[int] = []
    for item in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:\.\.\s*(\d{1,9})\s*)?", item)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or len(seeds) + len(span) > MOST_SEEDS:
            raise InputError(
                f"--seeds: '{text}' is not up to {MOST_SEEDS} seeds. Write 0,3 or 0..2."
            )
        seeds += span
    return list(dict.fromkeys(seeds))
