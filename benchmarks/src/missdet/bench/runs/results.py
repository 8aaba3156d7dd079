"""A record for each cell of the table, and results.csv, which is rebuilt from all of them."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path

import polars as pl
from filelock import FileLock

from missdet.adapters.atomic_files import replacing
from missdet.bench.code_hash import code_digest
from missdet.bench.config import Table
from missdet.bench.files import read_json, whole_parquet
from missdet.bench.hashing import digest
from missdet.bench.runs.cell import Cell, Key
from missdet.bench.runs.output import FORMAT, Output
from missdet.bench.runs.status import Failure
from missdet.evalkit import score
from missdet.splits import Dataset, InputError

log = logging.getLogger(__name__)

METRICS = ("AP50", "AP75", "AP", "AP50_kept", "AP50_missing")
COLUMNS = pl.Schema(
    {name: pl.Int64() if name in ("missing", "seed") else pl.String() for name in Key._fields}
    | {"status": pl.String()}
    | dict.fromkeys(METRICS, pl.Float64())
    | dict.fromkeys(("protocol", "access", "missing_classes", "stage", "cause"), pl.String())
)


def record_files(out: Output) -> list[Path]:
    return sorted(out.cells.glob("[!.]*.json"))


def read_record(file: Path) -> Table:
    if not (record := read_json(file)):
        raise InputError(f"{file} is damaged. Run its command again, or delete it.")
    if record.get("format") != FORMAT:
        raise InputError(
            f"{file} has format {record.get('format')}, not {FORMAT}. Upgrade missdet."
        )
    return record


def read_records(out: Output) -> list[Table]:
    """The records of the cells that have ended, well or not."""
    return [r for r in map(read_record, record_files(out)) if r["status"] != "pending"]


def stored_detections(out: Output, record: Table) -> pl.DataFrame:
    if not whole_parquet(file := out.root / record["detections"]):
        raise InputError(f"{file} is absent or cut short. Run missdet bench again.")
    return pl.read_parquet(file, glob=False)


class Recorder:
    """Scores cells against one set, and stores their records."""

    def __init__(
        self, out: Output, truth: Dataset, protocol: str, evaluation: str, track: str
    ) -> None:
        self.out, self.truth, self.protocol, self.evaluation = out, truth, protocol, evaluation
        self.fingerprint, self.track = truth.fingerprint(), track

    def _scoring(self, stage: str) -> Table:
        """All that the scores of a chain's last stage rest on."""
        detections = self.out.detections(stage, self.evaluation)
        return {
            "protocol": self.protocol,
            "detections": detections.relative_to(self.out.root).as_posix(),
            "truth": self.fingerprint,
            "scorer": code_digest("missdet.evalkit.scores"),
        }

    def record(self, cell: Cell, status: str = "ok", cause: str | None = None) -> Table:
        """A cell's record, scored again only if something that it rests on has changed."""
        record = {
            "format": FORMAT,
            **cell.key._asdict(),
            "track_argument": self.track,
            "methods_argument": cell.chain.argument,
            "status": status,
            "cause": cause,
            "access": cell.chain.access,
            "missing_classes": list(cell.missing_classes),
            "stages": [stage.name for stage in cell.stages],
            **self._scoring(cell.stages[-1].name),
        }
        file = self.out.cells / f"{digest(cell.key)}.json"
        if read_json(file) and (stored := read_record(file)).items() >= record.items():
            return stored
        return self._store(record, file)

    def settle(self, stage: str, failure: Failure | None) -> None:
        """Complete the records that wait for a stage. A later command may have replaced them."""
        for file in record_files(self.out):
            record = read_json(file)
            if stage not in record.get("stages", ()) or record["status"] == "ok":
                continue
            if not record.items() >= self._scoring(last := record["stages"][-1]).items():
                continue
            if failure:
                self._store(record | failure._asdict(), file)
            elif self.out.detected(last, self.evaluation):
                self._store(record | {"status": "ok", "cause": None}, file)

    def _store(self, record: Table, file: Path) -> Table:
        if record["status"] == "ok":
            scores = score(self.truth, stored_detections(self.out, record), self.protocol)
            record |= scores.summary(record["missing_classes"]) | {"per_class": scores.per_class}
        with replacing(file, durable=record["status"] != "pending") as partial:
            partial.write_text(json.dumps(record, indent=1))
        return record


def as_table(records: Iterable[Table]) -> pl.DataFrame:
    rows = [
        record
        | {"missing_classes": ";".join(record["missing_classes"]), "stage": record["stages"][-1]}
        for record in records
    ]
    return pl.DataFrame(
        [[row.get(name) for name in COLUMNS] for row in rows], COLUMNS, orient="row"
    )


def write_results(out: Output) -> None:
    # A spreadsheet would run text that starts like a formula.
    as_text = pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1")
    with FileLock(out.lock("results")):  # or an older list of records might be written last
        records = []
        for file in record_files(out):
            try:
                records.append(read_record(file))
            except InputError as error:
                log.warning("Left out of results.csv: %s", error)
        table = as_table(records).filter(pl.col("status") != "pending")
        with replacing(out.results) as partial:
            table.sort(Key._fields).with_columns(as_text).write_csv(partial, float_precision=4)
