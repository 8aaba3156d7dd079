"""Digests and sizes of image files, remembered for as long as a file's size and time stay."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl

from missdet.bench.files.checks import stamps
from missdet.bench.files.parquet import read_parquet, write_parquet
from missdet.bench.hashing import file_digest
from missdet.splits.errors import InputError
from missdet.splits.images import image_size

_STAMP = {"path": pl.String, "bytes": pl.Int64, "modified": pl.Int64, "changed": pl.Int64}
_FACTS = {"digest": pl.String, "real_width": pl.Float64, "real_height": pl.Float64}


class FileIndex:
    """A cache: deleting its file costs only the time to read every image again."""

    def __init__(self, file: Path | None = None) -> None:
        self.file, self.grown = file, False
        stored = read_parquet(file) if file else None
        self.table = pl.DataFrame([], _STAMP | _FACTS) if stored is None else stored
        if self.table.columns != [*_STAMP, *_FACTS]:
            raise InputError(f"{file} is not from missdet bench. Move it, or name another folder.")

    def facts(self, paths: Iterable[str]) -> pl.DataFrame:
        """`path, digest, real_width, real_height` for each file."""
        now = pl.DataFrame(stamps(dict.fromkeys(paths)), _STAMP, orient="row")
        if len(new := now.join(self.table, on=list(_STAMP), how="anti")):
            read = [(*row, file_digest(row[0]), *image_size(row[0])) for row in new.iter_rows()]
            kept = self.table.join(new, on="path", how="anti")
            self.table = pl.concat([kept, pl.DataFrame(read, self.table.schema, orient="row")])
            self.grown = True
        return self.table.join(now, on="path", how="semi").select("path", *_FACTS)

    def save(self) -> None:
        if self.file and self.grown:
            write_parquet(self.table, self.file)
