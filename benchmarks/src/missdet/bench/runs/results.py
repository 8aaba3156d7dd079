"""A record for each cell of the table, and results.csv, which is rebuilt from all of them."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import polars as pl
from filelock import FileLock

from missdet.adapters.atomic_files import replacing
from missdet.bench.code_hash import code_digest
from missdet.bench.config import Table
from missdet.bench.files import whole_parquet
from missdet.bench.hashing import digest
from missdet.bench.runs.cell import Cell, Key
from missdet.bench.runs.cell_record import METRICS, CellRecord, Status
from missdet.bench.runs.output import Output
from missdet.bench.runs.status import Failure
from missdet.evalkit import score
from missdet.splits import Dataset, InputError

log = logging.getLogger(__name__)

COLUMNS = pl.Schema(
    {name: pl.Int64() if name in ("missing", "seed") else pl.String() for name in Key._fields}
    | {"status": pl.String()}
    | dict.fromkeys(METRICS, pl.Float64())
    | dict.fromkeys(("protocol", "access", "missing_classes", "stage", "cause"), pl.String())
)


def record_files(out: Output) -> list[Path]:
    return sorted(out.cells.glob("[!.]*.json"))


def read_cell(file: Path) -> CellRecord:
    if not (record := CellRecord.read(file)):
        raise InputError(f"{file} is damaged. Run its command again, or delete it.")
    return record


def read_records(out: Output) -> list[CellRecord]:
    """The records of the cells that have ended, well or not."""
    return [each for each in map(read_cell, record_files(out)) if each.status != "pending"]


def stored_detections(out: Output, record: CellRecord) -> pl.DataFrame:
    if not whole_parquet(file := out.root / record.detections):
        raise InputError(f"{file} is absent or cut short. Run missdet bench again.")
    return pl.read_parquet(file, glob=False)


class Recorder:
    """Scores cells against one set, and stores their records."""

    def __init__(
        self, out: Output, truth: Dataset, protocol: str, evaluation: str, track: str, detector: str
    ) -> None:
        """`track` and `detector` are the options as they were typed."""
        self.out, self.truth, self.protocol, self.evaluation = out, truth, protocol, evaluation
        self.fingerprint, self.track, self.detector = truth.fingerprint(), track, detector
        self.scorer = code_digest("missdet.evalkit.scores")

    def _detections(self, stage: str) -> str:
        return self.out.detections(stage, self.evaluation).relative_to(self.out.root).as_posix()

    def _is_mine(self, record: CellRecord) -> bool:
        """Whether it is scored on this set, in this way."""
        own = self.protocol, self._detections(record.stages[-1]), self.fingerprint, self.scorer
        return (record.protocol, record.detections, record.truth, record.scorer) == own

    def record(self, cell: Cell, status: Status = "ok", cause: str | None = None) -> CellRecord:
        """A cell's record, scored again only if something that it rests on has changed."""
        record = CellRecord(
            **cell.key._asdict(),
            track_argument=self.track,
            detector_argument=self.detector,
            methods_argument=cell.chain.argument,
            status=status,
            cause=cause,
            access=cell.chain.access,
            missing_classes=cell.missing_classes,
            stages=tuple(stage.name for stage in cell.stages),
            stage_methods=tuple(stage.method.name for stage in cell.stages),
            protocol=self.protocol,
            detections=self._detections(cell.stages[-1].name),
            truth=self.fingerprint,
            scorer=self.scorer,
        )
        file = self.out.cells / f"{digest(cell.key)}.json"
        if (stored := CellRecord.read(file)) and stored.unscored() == record:
            return stored
        return self._store(record, file)

    def settle(self, stage: str, failure: Failure | None) -> None:
        """Complete the records that wait for a stage. A later command may have replaced them."""
        for file in record_files(self.out):
            record = CellRecord.read(file)
            if not record or stage not in record.stages or record.status == "ok":
                continue
            if not self._is_mine(record):
                continue
            if failure:
                self._store(replace(record, status=failure.status, cause=failure.cause), file)
            elif self.out.detected(record.stages[-1], self.evaluation):
                self._store(replace(record, status="ok", cause=None), file)

    def _store(self, record: CellRecord, file: Path) -> CellRecord:
        if record.status == "ok":
            scores = score(self.truth, stored_detections(self.out, record), self.protocol)
            means: Table = scores.summary(record.missing_classes)
            record = replace(record, **means, per_class=scores.per_class)
        record.write(file)
        return record


def results_table(records: Iterable[CellRecord]) -> pl.DataFrame:
    rows = [
        vars(record)
        | {"missing_classes": ";".join(record.missing_classes), "stage": record.stages[-1]}
        for record in records
    ]
    return pl.DataFrame([[row[name] for name in COLUMNS] for row in rows], COLUMNS, orient="row")


def write_results(out: Output) -> None:
    # A spreadsheet would run text that starts like a formula.
    as_text = pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1")
    with FileLock(out.lock("results")):  # or an older list of records might be written last
        records = []
        for file in record_files(out):
            try:
                records.append(read_cell(file))
            except InputError as error:
                log.warning("Left out of results.csv: %s", error)
        table = results_table(records).filter(pl.col("status") != "pending")
        with replacing(out.results) as partial:
            table.sort(Key._fields).with_columns(as_text).write_csv(partial, float_precision=4)
