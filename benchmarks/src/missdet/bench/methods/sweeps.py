"""`--set`: changes to settings, and every combination of them."""

import json
import re
import tomllib
from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

from missdet.bench.config import Table, merge
from missdet.bench.methods.catalogue import SHARED, Chain, built_in
from missdet.bench.methods.settings_classes import settings_class
from missdet.bench.setting_hints import TABLES, hint, setting_paths
from missdet.detectors.settings import FasterRcnnSettings
from missdet.splits import InputError
from missdet.splits.spelling import same_word, slip_for


class Change(NamedTuple):
    path: tuple[str, ...]
    value: Any

    def __str__(self) -> str:
        return f"{'.'.join(self.path)}={spelt(self.value)}"


def spelt(value: object) -> str:
    """A value as `--set` takes it, in one word."""
    if isinstance(value, float) or (isinstance(value, str) and re.fullmatch(r"[^\s,]+", value)):
        return str(value)
    text = json.dumps(value, separators=(",", "="), ensure_ascii=False, default=str)
    return text.replace(" ", r"\u0020")


def parse_sweeps(texts: Iterable[str], chains: list[Chain]) -> list[list[Change]]:
    """Each `--set owner.setting=a,b` as the changes to try."""
    owners = [*SHARED, *dict.fromkeys(m.name for chain in chains for m in chain.methods)]
    sweeps: dict[tuple[str, ...], list[Change]] = {}
    for text in texts:
        key, _, listed = text.partition("=")
        path = tuple(key.strip().lstrip("+").split("."))
        if not all(path) or not listed.strip(" ,") or (len(path) < 2 and path[0] in owners):
            raise InputError(f"--set: cannot read '{text}'. Write it like dcip.lambda=0.01,0.1.")
        if path[0] not in owners:
            raise InputError(f"--set: {_without_owner(path, owners, chains)}")
        sweeps.setdefault(path, []).extend(Change(path, value) for value in _values(listed))
    return [list({str(c): c for c in sweeps[path]}.values()) for path in sorted(sweeps)]


def _without_owner(path: tuple[str, ...], owners: list[str], chains: list[Chain]) -> str:
    """What is wrong with a setting whose first word owns nothing in this run, and the remedy."""
    first, remedy = path[0], f"Use {', '.join(owners)}."
    if len(path) == 1:
        remedy = f"Write OWNER.{first}, where OWNER is one of {', '.join(owners)}."
        return f"'{first}' has no owner. {_hint(first, chains) or remedy}"
    if first not in built_in():
        if owner := same_word(first, owners) or slip_for(first, owners):
            remedy = f"Did you mean '{'.'.join([owner, *path[1:]])}'?"
        else:
            remedy = _hint(".".join(path), chains) or remedy
    return f"'{first}' is not in this run. {remedy}"


def _hint(given: str, chains: list[Chain]) -> str | None:
    """From the settings that are known without importing a user's file, the schedule's first."""
    used = (method for chain in chains for method in chain.methods)
    kinds = TABLES | {"detector": FasterRcnnSettings}
    kinds |= {each.name: settings_class(each) for each in used if each in built_in().values()}
    paths = {owner: setting_paths(kind, f"{owner}.") for owner, kind in kinds.items()}
    return hint(given, paths["schedule"]) or hint(given, [p for of in paths.values() for p in of])


def _values(listed: str) -> list[Any]:
    try:
        return tomllib.loads(f"values = [{listed}]")["values"]
    except tomllib.TOMLDecodeError:  # bare words
        return [word.strip() for word in listed.split(",") if word.strip()]


def variants(sweeps: list[list[Change]], chain: Chain) -> dict[str, Table]:
    """Every combination of the changes that reach a chain, by its label."""
    owners = {*SHARED, *(method.name for method in chain.methods)}
    relevant = [sweep for sweep in sweeps if sweep[0].path[0] in owners]
    return {
        " ".join(map(str, changes)): merge(*(_nested(*change) for change in changes))
        for changes in product(*relevant)
    }


def _nested(path: tuple[str, ...], value: Any) -> Table:
    return {path[0]: _nested(path[1:], value) if path[1:] else value}
