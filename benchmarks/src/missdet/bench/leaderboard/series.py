"""An output folder's cells as entries that still lack their scores."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from missdet.bench.config import Table
from missdet.bench.hashing import digest
from missdet.bench.leaderboard.entry import Credit, Entry, EntryRun, SetFacts, SplitFacts
from missdet.bench.methods.catalogue import parse_chains
from missdet.bench.runs.output import Output
from missdet.bench.runs.results import read_record, read_records
from missdet.splits import InputError


@dataclass(frozen=True)
class Series:
    """The cells that differ only in ratio and seed."""

    out: Output
    cells: list[Table]

    @property
    def first(self) -> Table:
        return self.cells[0]

    def __str__(self) -> str:
        return " ".join(filter(None, map(self.first.get, ("track", "method", "settings"))))

    @cached_property
    def stages(self) -> dict[str, Table]:
        """The descriptions of those that finished."""
        files = {name: self.out.description(name) for c in self.cells for name in c["stages"]}
        return {name: read_record(file) for name, file in files.items() if file.exists()}

    def settings(self, cell: Table) -> Table:
        stages = [self.stages[name] for name in cell["stages"] if name in self.stages]
        shared = {key: stage[key] for stage in stages[:1] for key in ("detector", "augment")}
        return shared | {stage["method"]: stage["settings"] for stage in stages}

    def run(self, cell: Table) -> EntryRun:
        stages = [self.stages.get(name) for name in cell["stages"]]
        finished = list(filter(None, stages)) if all(stages) else []
        return EntryRun(
            missing=cell["missing"],
            seed=cell["seed"],
            status=cell["status"],
            seconds=round(sum(stage["seconds"] for stage in finished), 1) if finished else None,
            # A description holds its time and device, so training again gives another digest.
            stages=tuple(map(digest, finished)),
        )

    def entry(
        self,
        runs: Iterable[EntryRun],
        classes: tuple[str, ...],
        test: SetFacts,
        splits: Iterable[SplitFacts],
    ) -> Entry:
        cell, stages = self.first, self.stages.values()
        settings = max(map(self.settings, self.cells), key=len)
        base, plus, _ = cell["method"].partition("+")
        earlier = [name.rpartition("-")[0] for name in cell["stages"][:-1]]
        versions = (" ".join(pair) for s in stages for pair in s.get("versions", {}).items())
        return Entry(
            name=cell["method"],
            credit=Credit(paper=self._paper()),
            **{key: cell[key] for key in ("track", "on", "protocol", "method", "access")},
            base=base if plus else next(reversed(earlier), None),
            trained="missdet",
            detector=cell["detector"],
            pretraining=_pretraining(settings.get("detector", {})),
            changes=cell["settings"],
            settings=settings,
            command=self._command(),
            commits=_distinct(stage.get("commit") for stage in stages),
            versions=_distinct(versions),
            hardware=_distinct(stage["device"] for stage in stages),
            classes=classes,
            test=test,
            splits=tuple(splits),
            runs=tuple(runs),
        )

    def _paper(self) -> str:
        with suppress(InputError):  # a user's file may have moved
            return (
                parse_chains(self.first["methods_argument"], "source-only")[0]
                .methods[-1]
                .declared.paper
            )
        return ""

    def _command(self) -> str:
        """One command, or one for each set of ratios that has other seeds."""
        cell, by_ratio, by_seeds = self.first, defaultdict(list), defaultdict(list)
        for each in self.cells:
            by_ratio[each["missing"]].append(each["seed"])
        for ratio, seeds in by_ratio.items():
            by_seeds[_listed(seeds, 1)].append(ratio)
        start = ["missdet", "bench", "--track", cell["track_argument"]]
        start += ["--detector", cell["detector"], "--methods", cell["methods_argument"]]
        end = [word for change in cell["settings"].split() for word in ("--set", change)]
        end += ["--on", cell["on"]] * (cell["on"] != "test")
        return " && ".join(
            shlex.join([*start, "--matrix", _listed(ratios, 10, "miss"), "--seeds", seeds, *end])
            for seeds, ratios in by_seeds.items()
        )


def read_series(out: Path) -> list[Series]:
    output, groups = Output(out), defaultdict(list)
    for cell in sorted(read_records(output), key=lambda cell: (cell["missing"], cell["seed"])):
        keys = "track", "on", "detector", "method", "settings", "truth", "protocol"
        groups[json.dumps([cell[key] for key in keys])].append(cell)
    if not groups:
        raise InputError(
            f"{out} holds no runs. Name the --out folder of `missdet bench`; "
            "for detections from another framework, use `missdet submit --elsewhere`."
        )
    return [Series(output, groups[key]) for key in sorted(groups)]


def _listed(numbers: Sequence[int], step: int, prefix: str = "") -> str:
    if len(numbers) > 1 and list(numbers) == list(range(numbers[0], numbers[-1] + 1, step)):
        return f"{prefix}{numbers[0]}..{numbers[-1]}"
    return ",".join(f"{prefix}{number}" for number in numbers)


def _distinct(values: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(sorted(set(filter(None, values))))


def _pretraining(detector: Table) -> str:
    if (weights := detector.get("weights", "")) in ("", "none"):
        return weights
    model = detector.get("backbone") or detector["model"]
    return f"timm's {model}" if weights == "hub" else f"{model}, from a file with digest {weights}"
