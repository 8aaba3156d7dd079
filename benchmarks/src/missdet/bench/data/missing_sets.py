"""Which classes go missing: by ratio and rule, or by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from missdet.bench.tracks.track import Track
from missdet.splits import Dataset, InputError, choose_missing
from missdet.splits.choices import Rule, require_choice
from missdet.splits.ratios import alphabetical, named_classes, parse_missing


class MissingSet(NamedTuple):
    name: str  # for people, such as miss20
    ratio: int  # in percent; for named classes, their share
    classes: tuple[str, ...]


@dataclass(frozen=True)
class MissingChoice:
    """What the options, or else the track, ask for. It has either ratios or names."""

    ratios: tuple[int, ...]
    names: tuple[str, ...]
    rule: Rule | Literal["named"]
    seed: int

    @classmethod
    def read(
        cls,
        track: Track,
        matrix: str | None = None,
        rule: str | None = None,
        seed: int | None = None,
    ) -> "MissingChoice":
        ratios, names = parse_missing(track.matrix if matrix is None else matrix, "--matrix")
        if matrix is None and track.missing:
            ratios, names = [], list(track.missing)
        chosen: Rule = track.rule if rule is None else rule.lower()  # type: ignore[assignment]
        require_choice(chosen, Rule, "--rule")
        if seed is not None and (chosen != "random" or names):
            raise InputError("--rule-seed is for a ratio with --rule random. Give both.")
        if names and rule is not None and chosen != "paper":
            raise InputError(f"--rule {rule} chooses the classes itself. Give --matrix a ratio.")
        if names:
            return cls((), tuple(alphabetical(names)), "named", 0)
        seed = track.rule_seed if seed is None else seed
        return cls(tuple(ratios), (), chosen, seed if chosen == "random" else 0)

    @property
    def identity(self) -> tuple[object, ...]:
        """What tells its experiment from that of the papers' rule, where a ratio means another."""
        return () if self.rule == "paper" else (self.rule, self.seed, self.names)

    def sets(self, target: Dataset) -> list[MissingSet]:
        """For a target that has the track's class list."""
        if self.rule == "named":
            names = named_classes(self.names, target.classes, "--matrix")
            return [named_set(names, target.classes)]
        return [
            MissingSet(
                f"miss{ratio}", ratio, choose_missing(target, target, ratio, self.rule, self.seed)
            )
            for ratio in self.ratios
        ]


def named_set(names: tuple[str, ...], classes: Sequence[str]) -> MissingSet:
    share = min(max(round(100 * len(names) / len(classes)), 1), 99) if names else 0
    shown = ",".join(names) if 0 < len(names) <= 5 else f"{len(names)} classes"
    return MissingSet(f"without {shown}", share, names)
