"""A method's settings as they take effect, with every default filled in.

For an outside method that takes importing it, and torch, so answers are kept as inspections.
"""

from functools import partial

from missdet.bench.code_hash import code_digest
from missdet.bench.config import (
    Table,
    UnknownSettingError,
    fill,
    hashed_table,
    merge,
    without_defaults,
)
from missdet.bench.files.inspections import Inspections
from missdet.bench.methods.catalogue import built_in, is_built_in
from missdet.bench.methods.method import Method
from missdet.bench.methods.settings_classes import settings_class
from missdet.bench.tracks.track import YIELDING, Track
from missdet.splits.errors import InputError


def resolved_settings(method: Method, table: Table, inspections: Inspections) -> Table:
    inputs = code_digest(method.file), method.function, repr(table)
    return inspections.get(inputs, partial(_resolve, method, table))


def _resolve(method: Method, table: Table) -> Table:
    if is_built_in(method):
        return hashed_table(fill(settings_class(method), table, f"The method {method.name}"))
    from missdet.bench.methods.loading import method_settings

    return hashed_table(method_settings(method, table))


def effective_tables(track: Track, inspections: Inspections) -> Table:
    """A track's `[schedule]` and `[methods]`, without what only spells out a default.

    It also refuses a misspelt setting of a built-in method that is not in the run.
    """

    def outcome(method: Method, schedule: Table, own: Table) -> object:
        table = merge({"schedule": schedule}, {k: v for k, v in own.items() if k != "after"})
        try:
            return _resolve(method, table), own.get("after") or method.declared.after
        except InputError as error:  # such as a shared schedule that this unused method refuses
            if isinstance(error, UnknownSettingError) and method.name not in YIELDING:
                raise
            return schedule.copy(), repr(own)

    given = merge(track.for_built_in, track.methods)

    def inspect() -> Table:
        tables = dict(given)
        for name in tables.keys() & built_in().keys():
            resolve = partial(outcome, built_in()[name], track.schedule)
            tables[name] = without_defaults(tables[name], resolve)

        def outcomes(schedule: Table) -> object:
            return [outcome(m, schedule, tables.get(name, {})) for name, m in built_in().items()]

        schedule = without_defaults(track.schedule, outcomes)
        return {"schedule": schedule, "methods": {k: table for k, table in tables.items() if table}}

    code = code_digest(*(method.file for method in built_in().values()))
    return inspections.get((code, repr(track.schedule), repr(given)), inspect)
