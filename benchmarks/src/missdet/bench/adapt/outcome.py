"""`adapt.json`: what `missdet adapt` chose, and what it found. `--json` prints the same."""

import json
from dataclasses import dataclass, field, is_dataclass
from typing import Literal

from missdet.bench.adapt.rehearsal import Rehearsed
from missdet.bench.config import Table
from missdet.evalkit import Estimate

FORMAT = 1
Means = dict[str, Estimate | None]
"""AP50 in percent over `all`, `kept` and `missing` classes; None where there are none."""


@dataclass(frozen=True)
class SetCounts:
    images: int
    boxes: dict[str, int]  # of each class


@dataclass(frozen=True)
class Tested:
    before: Means
    after: Means
    gain: Means
    per_class: dict[str, tuple[float, float]]  # AP50 before and after


@dataclass(frozen=True, kw_only=True)
class Outcome:
    format: int = FORMAT
    status: Literal["planned", "pending", "ok"]
    missing_classes: tuple[str, ...]
    method: str | None  # None until the rehearsal has chosen among the `candidates`
    detector: str
    classes: tuple[str, ...]
    candidates: tuple[str, ...]
    sets: dict[str, SetCounts]
    protocol: str
    seed: int
    settings: Table  # in full: the detector's, the augmentation's and each method's
    why_no_flips: str | None
    folds: tuple[tuple[str, ...], ...]  # the classes of each rehearsal
    why_no_rehearsal: str | None
    rehearsal: list[Rehearsed] = field(default_factory=list)  # of each candidate, the chosen first
    test: Tested | None = None

    def to_json(self) -> str:
        """With each estimate as its `value`, `low` and `high`."""

        def plain(item: object) -> object:
            if isinstance(item, Estimate):
                return item._asdict()
            if isinstance(item, list | tuple):
                return list(map(plain, item))
            table = vars(item) if is_dataclass(item) else item
            return {k: plain(v) for k, v in table.items()} if isinstance(table, dict) else item

        return json.dumps(plain(self), indent=1) + "\n"

    @property
    def labelled(self) -> bool:
        """Whether the target is."""
        return any(self.sets["target"].boxes.values())
