"""Writing into a folder that the user may keep files in too, without replacing any of theirs."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from missdet.adapters.atomic_files import replacing
from missdet.bench.files.checks import read_json
from missdet.bench.hashing import file_digest
from missdet.splits.errors import InputError

LEDGER = ".missdet-files.json"
"""The name and digest of each file that missdet wrote in its folder."""


class OwnFiles:
    """Use it in a `with` block, at whose end the ledger is saved."""

    def __init__(
        self, folder: Path, of_format_1: Callable[[Path], bool] = lambda file: False
    ) -> None:
        """`of_format_1` tells our files in a folder that was written before there were ledgers."""
        self.folder, self.changed = folder, False
        self.digests = read_json(folder / LEDGER)
        if folder.is_dir() and not (folder / LEDGER).exists():
            old = [file for file in folder.iterdir() if file.is_file() and of_format_1(file)]
            self.digests = {file.name: file_digest(file) for file in old}

    def __enter__(self) -> "OwnFiles":
        return self

    def __exit__(self, *_: object) -> None:
        if self.changed:
            self.save()

    def save(self) -> None:
        with replacing(self.folder / LEDGER) as partial:
            partial.write_text(json.dumps(self.digests, indent=1, sort_keys=True))

    def require(self, names: Iterable[str]) -> None:
        """Refuse unless each is absent, or is as missdet left it."""
        for name in names:
            file = self.folder / name
            if file.exists() and not (
                file.is_file() and self.digests.get(name) == file_digest(file)
            ):
                whose = "has been edited" if name in self.digests else "is not from missdet"
                raise InputError(f"{file} {whose}, so it stays. Move it, or name another folder.")

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """A temporary path to write, which then takes that name."""
        self.require([name])
        try:
            with replacing(self.folder / name, durable=False) as partial:
                yield partial
                content = file_digest(partial)
        except OSError as error:
            raise InputError(
                f"{self.folder} cannot be written: {error.strerror}. Name another folder."
            ) from None
        self.digests[name], self.changed = content, True

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as file:
            file.write_text(text, encoding="utf-8")

    def remove(self, names: Sequence[str]) -> None:
        self.require(names)
        for name in names:
            (self.folder / name).unlink(missing_ok=True)
            self.changed |= self.digests.pop(name, None) is not None
