"""The one config system: dataclasses filled from TOML tables."""

import copy
import json
import keyword
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import MISSING, asdict, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from missdet.bench.setting_hints import hint, setting_paths
from missdet.splits.errors import InputError

Table = dict[str, Any]
type_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


class UnknownSettingError(InputError):
    """A table has a key that its dataclass lacks."""


def read_toml(file: Path) -> Table:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(
            f"missdet cannot read {file} ({error.strerror}). Check the path."
        ) from None
    except ValueError as error:
        raise InputError(f"{file} is not UTF-8 TOML: {error}.") from None


def merge(*tables: Mapping[str, Any]) -> Table:
    """Later tables win, key by key at every depth."""
    merged: Table = {}
    for table in tables:
        for key, value in table.items():
            both = isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = merge(merged[key], value) if both else value
    return merged


def fill[Filled](kind: type[Filled], table: Mapping[str, Any], where: str) -> Filled:
    """A dataclass from its defaults and a table. `lambda` fills the field `lambda_`."""
    known = fields(kind)  # type: ignore[arg-type]
    defaults = {
        field.name: asdict(field.default)  # type: ignore[arg-type]
        for field in known
        if field.default is not MISSING and is_dataclass(field.default)
    }
    named = {f"{key}_" if keyword.iskeyword(key) else key: value for key, value in table.items()}
    values = merge(defaults, named)
    try:
        return type_adapter(kind).validate_python(values, extra="forbid")
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(str(part).rstrip("_") for part in problem["loc"])
        if problem["type"] != "unexpected_keyword_argument":
            reason = problem["msg"].removeprefix("Value error, ")
            raise InputError(f"{where}: {place or 'these settings'}: {reason}.") from None
        paths, table_name = setting_paths(kind), place.rpartition(".")[0]
        beside = [name for at, _, name in (p.rpartition(".") for p in paths) if at == table_name]
        remedy = hint(place, paths) or f"There are: {', '.join(beside or paths)}."
        raise UnknownSettingError(f"{where} has no setting '{place}'. {remedy}") from None


def as_table(settings: object) -> Table:
    """A dataclass in the plain values that JSON stores, and that `fill` reads back."""
    return json.loads(json.dumps(settings, default=vars))


def hashed_table(settings: object) -> Table:
    """`as_table` without the switches of execution, whose fields are marked as not hashed."""

    def hashed(value: Any) -> Table:
        known = fields(value) if is_dataclass(value) else ()
        switches = {each.name for each in known if not each.metadata.get("hashed", True)}
        return {name: each for name, each in vars(value).items() if name not in switches}

    return json.loads(json.dumps(settings, default=hashed))


def without_defaults(table: Table, resolve: Callable[[Table], object]) -> Table:
    """The table without each value whose absence `resolve` would not notice."""
    table, whole = copy.deepcopy(table), resolve(table)

    def prune(inner: Table) -> None:
        for key in sorted(inner):
            if isinstance(inner[key], dict):
                prune(inner[key])
            value = inner.pop(key)
            if resolve(table) != whole:
                inner[key] = value

    prune(table)
    return table
