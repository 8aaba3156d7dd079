"""Refusing a split that cannot measure what it is for, and warning of one that does in part."""

import logging
import shlex
from collections.abc import Sequence

from missdet.bench.data.missing_sets import MissingChoice, MissingSet
from missdet.bench.data.track_data import TrackData
from missdet.evalkit.counts import boxes_to_find
from missdet.splits import InputError
from missdet.splits.errors import some
from missdet.splits.ratios import alphabetical, spell_names

log = logging.getLogger(__name__)


def checked_sets(data: TrackData, choice: MissingChoice, on: str) -> list[MissingSet]:
    if not data.target_is_labelled and any(choice.ratios):
        raise InputError(
            "[target] has no labels, so the images of a ratio's classes cannot be taken out. "
            "Use --matrix miss0, or name the classes that it lacks, as in --matrix cat,dog."
        )
    sets = choice.sets(data.sets["target"])
    for at, missing in enumerate(sets):
        if all(missing.classes != earlier.classes for earlier in sets[:at]):
            _check_missing_classes(data, missing, on, named=bool(choice.names))
            _check_kept_classes(data, missing)
    return sets


def lacking_in_target(data: TrackData) -> tuple[str, ...]:
    """The classes that have boxes in the source and none in the target, if that has labels."""
    source, target = (set(data.sets[name].boxes["label"]) for name in ("source", "target"))
    return tuple(alphabetical(source - target)) if target else ()


def _check_kept_classes(data: TrackData, missing: MissingSet) -> None:
    """Such a class would be in the kept mean, and no method would be told that it is missing."""
    lacking = lacking_in_target(data)
    if not (kept := [name for name in lacking if name not in missing.classes]):
        return
    fault = f"{missing.name} keeps {some(kept)}, of which the target has no box."
    if data.track.partial:
        log.warning("%s", fault)
        return
    raise InputError(
        f"{fault} Name the missing classes with --matrix {_as_option(lacking)}, or leave them out "
        "of the track's `classes`. To train a detector for such data, use `missdet adapt`."
    )


def _as_option(names: Sequence[str]) -> str:
    return shlex.quote(spell_names(names))


def _check_missing_classes(data: TrackData, missing: MissingSet, on: str, named: bool) -> None:
    name, _, classes = missing
    if not classes:
        return
    source, target = (set(data.sets[each].boxes["label"]) for each in ("source", "target"))
    scored = boxes_to_find(data.sets[on], data.track.protocol)
    unlearnt, unscored = ([c for c in classes if c not in has] for has in (source, scored))
    other = "other classes" if named else "another ratio"
    remedy = f"Choose {other}, or leave such classes out of the track's `classes`."
    if len(unlearnt) == len(classes):
        raise InputError(
            f"{name}: the source has no box of {some(classes)}, so S2 is empty. {remedy}"
        )
    if len(unscored) == len(classes):
        raise InputError(
            f"{name}: [{on}] has no box of {some(classes)}, so no missing class can be "
            f"scored. {remedy}"
        )
    if unlearnt:
        log.warning("%s: the source has no box of %s to learn from.", name, some(unlearnt))
    if unscored:
        log.warning("%s: no mean covers %s, with no box in [%s].", name, some(unscored), on)
    if target and target.isdisjoint(classes):
        log.warning("%s: T2 is empty, so upper-bound sees no missing class either.", name)
