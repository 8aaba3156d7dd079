"""Which classes go missing, and the control that loses images instead of classes."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from missdet.splits.choices import Rule, require_choice
from missdet.splits.dataset import Dataset, join
from missdet.splits.partition import Split
from missdet.splits.ratios import alphabetical, missing_classes
from missdet.splits.relabelling import box_counts


def choose_missing(
    source: Dataset, target: Dataset, percent: int, rule: Rule = "paper", seed: int = 0
) -> tuple[str, ...]:
    """`percent` % of the source's classes. Under each rule a higher ratio only adds classes.

    `paper` takes them from the end of the alphabet, `random` draws them by `seed`, and `rarest`
    takes those with the fewest boxes in the target, ties going as under `paper`.
    """
    require_choice(rule, Rule, "rule")
    order = alphabetical(source.classes)[::-1]
    if rule == "random":
        order = _shuffled(order, seed)
    elif rule == "rarest":
        boxes = box_counts(target)
        order.sort(key=lambda name: boxes.get(name, 0))
    return tuple(alphabetical(order[: len(missing_classes(order, percent))]))


def random_control(parts: Split, seed: int = 0) -> Split:
    """The split with a T2 of the same size drawn at random, so that T1 loses images, not classes.

    S1, S2 and `missing` stay. With one seed, a larger T2 holds every smaller one.
    """
    target = join([parts.t1, parts.t2])
    order = _shuffled(target.images["id"], seed)
    removed = len(parts.t2)
    return replace(parts, t1=target.subset(order[removed:]), t2=target.subset(order[:removed]))


def _shuffled(names: Iterable[str], seed: int) -> list[str]:
    """By hash, which unlike a library's generator is the same in every version and file order."""
    return sorted(names, key=lambda name: hashlib.sha256(f"{seed}:{name}".encode()).digest())
