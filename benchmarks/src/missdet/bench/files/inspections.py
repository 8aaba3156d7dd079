"""What only importing a file can tell, kept so that a run with nothing to train needs no torch."""

import json
from collections.abc import Callable
from pathlib import Path

from missdet.adapters.atomic_files import replacing
from missdet.bench.config import Table
from missdet.bench.files.checks import read_json
from missdet.bench.hashing import digest


class Inspections:
    """A cache: deleting its folder costs only the time of those imports."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.known: dict[str, Table] = {}
        self.unsaved: list[str] = []

    def get(self, inputs: object, inspect: Callable[[], Table]) -> Table:
        """`inputs` are all that the answer depends on, the code's digest among them."""
        if (name := f"{digest(inputs)}.json") not in self.known:
            stored = read_json(self.folder / name) if self.folder else {}
            self.known[name] = stored or json.loads(json.dumps(inspect(), default=str))
            if not stored:
                self.unsaved.append(name)
        return self.known[name]

    def save(self) -> None:
        """Apart from `get`, since a dry run writes nothing."""
        while self.folder and self.unsaved:
            with replacing(self.folder / (name := self.unsaved.pop()), durable=False) as partial:
                partial.write_text(json.dumps(self.known[name]))
