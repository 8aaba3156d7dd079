"""A cell: one chain at one ratio and seed, with the stages that it needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from missdet.bench.data.missing_sets import MissingSet
from missdet.bench.methods.catalogue import Chain
from missdet.bench.runs.stage import Stage


class Key(NamedTuple):
    """What tells one row of results.csv from another."""

    track: str
    detector: str
    method: str
    settings: str
    missing: int
    seed: int
    on: str


@dataclass(frozen=True)
class Cell:
    key: Key
    chain: Chain
    missing: MissingSet
    stages: tuple[Stage, ...]  # in the order of training; the last one is scored


def stages_of(cells: Sequence[Cell]) -> list[Stage]:
    """Each stage once, after the one that it starts from."""
    return list(dict.fromkeys(stage for cell in cells for stage in cell.stages))
