"""Reading the cells' records, and results.csv, which is rebuilt from all of them."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path

import polars as pl
from filelock import FileLock

from missdet.adapters.atomic_files import replacing
from missdet.bench.files.parquet import read_parquet
from missdet.bench.runs.cell import Key
from missdet.bench.runs.cell_record import METRICS, CellRecord
from missdet.bench.runs.outdated import marked
from missdet.bench.runs.output import Output
from missdet.splits import InputError
from missdet.splits.text import read_bytes

log = logging.getLogger(__name__)

ATTEMPT = ".attempt.json"
_RECORD = re.compile(r"([0-9a-f]{8}-)?[0-9a-f]{16}(\.attempt)?\.json")

COLUMNS = pl.Schema(
    {name: pl.Int64() if name in ("missing", "seed") else pl.String() for name in Key._fields}
    | {"status": pl.String()}
    | dict.fromkeys(METRICS, pl.Float64())
    | dict.fromkeys(("protocol", "access", "missing_classes", "stage", "cause"), pl.String())
    | dict.fromkeys(("experiment", "unscored_classes"), pl.String())
)


def record_files(out: Output) -> list[Path]:
    return sorted(file for file in out.cells.glob("*.json") if _RECORD.fullmatch(file.name))


def read_cell(file: Path) -> CellRecord:
    if not (record := CellRecord.read(file)):
        raise InputError(f"{file} is damaged. Run its command again, or delete it.")
    return record


def read_records(out: Output) -> list[CellRecord]:
    """The records of the cells that have ended, well or not, with those out of date marked."""
    return _ended(map(read_cell, record_files(out)))


def readable_records(out: Output, warn: bool = True) -> list[CellRecord]:
    """As `read_records`, but a damaged record stops nothing."""
    records = []
    for file in record_files(out):
        try:
            records.append(read_cell(file))
        except InputError as error:
            if warn and file.exists():  # another command may just have replaced an attempt
                log.warning("Left out of results.csv: %s", error)
    return _ended(records)


def _ended(records: Iterable[CellRecord]) -> list[CellRecord]:
    return marked([record for record in records if record.status != "pending"])


def stored_detections(out: Output, record: CellRecord) -> pl.DataFrame:
    if (table := read_parquet(file := out.root / record.detections)) is None:
        raise InputError(f"{file} is absent, cut short or damaged. Run missdet bench again.")
    stage = out.record(record.stages[-1])
    if stage and stage.checksums != record.checksums:
        raise InputError(f"{file} is from a later training. Run missdet bench again.")
    return table


def results_table(records: Iterable[CellRecord]) -> pl.DataFrame:
    return pl.DataFrame(list(map(_row, records)), COLUMNS, orient="row")


def _row(record: CellRecord) -> list[object]:
    row = vars(record) | {"stage": record.stages[-1]}
    row |= {name: ";".join(row[name]) for name in ("missing_classes", "unscored_classes")}
    if reason := record.overtaken or record.edited:
        row |= {"status": "outdated", "cause": reason}
    return [row[name] for name in COLUMNS]


def require_own_results(out: Output) -> None:
    """A table that was cut short or zeroed is still ours."""
    header = ",".join(Key._fields).encode()
    start = read_bytes(out.results)[: len(header)] if out.results.exists() else b""
    if not header.startswith(start.rstrip(b"\0")):
        raise InputError(
            f"{out.results} is not from missdet bench. Move it, or name another --out."
        )


def write_results(out: Output) -> None:
    # A spreadsheet would run text that starts like a formula.
    as_text = pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1")
    with FileLock(out.lock("results")):  # or an older list of records might be written last
        require_own_results(out)
        table = results_table(readable_records(out))
        with replacing(out.results) as partial:
            table.sort("track", "experiment", *Key._fields[1:]).with_columns(as_text).write_csv(
                partial, float_precision=4
            )
