"""An output folder's cells as entries that still lack their scores."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from operator import attrgetter
from pathlib import Path

from missdet.bench.config import Table
from missdet.bench.leaderboard.commands import command_of
from missdet.bench.leaderboard.entry import Credit, Entry, EntryRun, SetFacts, SplitFacts
from missdet.bench.leaderboard.summaries import summary
from missdet.bench.methods.catalogue import Chain, built_in, parse_chains
from missdet.bench.runs.cell_record import CellRecord
from missdet.bench.runs.output import Output
from missdet.bench.runs.results import read_records
from missdet.bench.runs.stage_record import StageRecord
from missdet.splits import InputError

_series_of = attrgetter("track", "on", "detector", "method", "settings", "experiment")


@dataclass(frozen=True)
class Series:
    """The cells of one experiment, code and settings, which differ only in ratio and seed."""

    out: Output
    cells: list[CellRecord]

    @property
    def first(self) -> CellRecord:
        return self.cells[0]

    @property
    def out_of_date(self) -> str:
        """Why, if it is."""
        return self.first.overtaken or self.first.edited

    def __str__(self) -> str:
        return " ".join(filter(None, (self.first.track, self.first.method, self.first.settings)))

    @cached_property
    def stages(self) -> dict[str, StageRecord]:
        """The records of those that finished."""
        names = dict.fromkeys(name for cell in self.cells for name in cell.stages)
        return {name: record for name in names if (record := self.out.record(name))}

    def settings(self, cell: CellRecord) -> Table:
        stages = [self.stages[name] for name in cell.stages if name in self.stages]
        shared = {"detector": stages[0].detector, "augment": stages[0].augment} if stages else {}
        return shared | {stage.method: stage.settings for stage in stages}

    def run(self, cell: CellRecord) -> EntryRun:
        stages = [self.stages.get(name) for name in cell.stages]
        finished = list(filter(None, stages)) if all(stages) else []
        return EntryRun(
            missing=cell.missing,
            seed=cell.seed,
            status=cell.status,
            seconds=round(sum(stage.seconds for stage in finished), 1) if finished else None,
            stages=tuple(map(_training, finished, cell.checksums or repeat(""))),
        )

    def entry(
        self,
        runs: Iterable[EntryRun],
        classes: tuple[str, ...],
        test: SetFacts,
        splits: Iterable[SplitFacts],
    ) -> Entry:
        cell, stages, chain = self.first, self.stages.values(), self._chain
        settings = max(map(self.settings, self.cells), key=len)
        base, plus, _ = cell.method.partition("+")
        earlier = cell.stage_methods[:-1]
        versions = (" ".join(pair) for s in stages for pair in s.versions.items())
        return Entry(
            name=cell.method,
            credit=self._credit(),
            track=cell.track,
            on=cell.on,
            protocol=cell.protocol,
            method=cell.method,
            access=cell.access,
            base=base if plus else next(reversed(earlier), None),
            trained="missdet",
            detector=cell.detector,
            pretraining=self._pretraining(),
            changes=cell.settings,
            settings=settings,
            command=command_of(self.cells, chain.argument if chain else cell.methods_argument),
            commits=_distinct(stage.commit for stage in stages),
            versions=_distinct(versions),
            hardware=_distinct(stage.device for stage in stages),
            classes=classes,
            test=test,
            splits=tuple(splits),
            runs=tuple(runs),
        )

    def _pretraining(self) -> str:
        """The detector's, then each model that a method of the chain used."""
        stages = self.stages.values()
        names = [stage.pretraining for stage in stages]
        for stage in stages:
            for model, content in stage.models.items():
                shown = Path(model).name if model.endswith(".safetensors") else model
                names.append(f"{shown} (digest {content[:8]})")
            names += [f"undeclared: {call}" for call in stage.undeclared]
        used = [name for name in dict.fromkeys(names) if name != "none"]
        return "; ".join(used or names[:1])

    @cached_property
    def _chain(self) -> Chain | None:
        """As its files are now: one that has gained a method needs `FILE.py:NAME`."""
        with suppress(InputError):  # a user's file may have moved
            chains = parse_chains(self.first.methods_argument, "source-only")
            return next((chain for chain in chains if chain.name == self.first.method), None)
        return None

    def _credit(self) -> Credit:
        if self._chain is None:
            return Credit()
        method = self._chain.methods[-1]
        own = "" if method in built_in().values() else summary(method)
        return Credit(paper=method.declared.paper, summary=own)


def read_series(out: Path) -> list[Series]:
    output, groups = Output(out), defaultdict(list)
    for cell in sorted(read_records(output), key=lambda cell: (cell.missing, cell.seed)):
        groups[_series_of(cell), cell.versions if cell.overtaken else ()].append(cell)
    if not groups:
        raise InputError(
            f"{out} holds no runs. Name the --out folder of `missdet bench`; "
            "for detections from another framework, use `missdet submit --elsewhere`."
        )
    return [Series(output, groups[key]) for key in sorted(groups)]


def _training(stage: StageRecord, checksum: str) -> str:
    """A stage that has since been trained again is not the one that the cell grew from."""
    return stage.training if checksum in ("", *stage.checksums[-1:]) else checksum[:16]


def _distinct(values: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(sorted(set(filter(None, values))))
