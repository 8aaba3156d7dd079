"""Reading and writing an output folder's records, in this format and every earlier one."""

import json
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from missdet.adapters.atomic_files import replacing
from missdet.bench.config import Table, type_adapter
from missdet.bench.files.checks import read_json
from missdet.splits.errors import InputError

FORMAT = 2
"""The version of an output folder's layout, of its records and of its weights."""


def read_record[Record](
    kind: type[Record], file: Path, current: Callable[[Table], Table]
) -> Record | None:
    """None if the file is absent or damaged. `current` gives a stored table today's fields."""
    if not (table := read_json(file)):
        return None
    if table.get("format") not in range(1, FORMAT + 1):
        raise InputError(f"{file} has format {table.get('format')}, not {FORMAT}. Upgrade missdet.")
    try:
        return type_adapter(kind).validate_python(current(table))
    except (ValidationError, LookupError, TypeError, AttributeError):
        return None


def write_record(table: Table, file: Path, durable: bool = True) -> None:
    with replacing(file, durable) as partial:
        partial.write_text(json.dumps({"format": FORMAT} | table, indent=1, default=vars))
