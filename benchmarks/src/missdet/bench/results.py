"""A record for each cell of the table, and results.csv, which is rebuilt from all of them."""

import json
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from missdet.adapters.store import replacing
from missdet.bench.codehash import code_digest
from missdet.bench.config import Table, digest
from missdet.bench.plan import Cell, Key
from missdet.bench.stage import FORMAT, Output
from missdet.evalkit import score
from missdet.splits import Dataset, InputError

METRICS = ("AP50", "AP75", "AP", "AP50_kept", "AP50_missing")
COLUMNS = pl.Schema(
    {name: pl.Int64() if name in ("missing", "seed") else pl.String() for name in Key._fields}
    | {"status": pl.String()}
    | dict.fromkeys(METRICS, pl.Float64())
    | dict.fromkeys(("protocol", "access", "missing_classes", "stage", "cause"), pl.String())
)


def read_record(file: Path) -> Table:
    try:
        record = json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError(f"{file} is damaged ({error}). Delete it and run again.") from None
    if record.get("format") != FORMAT:
        raise InputError(
            f"{file} has format {record.get('format')}, not {FORMAT}. Upgrade missdet."
        )
    return record


def read_records(out: Output) -> list[Table]:
    return [read_record(file) for file in sorted(out.cells.glob("[!.]*.json"))]


class Recorder:
    """Scores cells against one set, and stores their records."""

    def __init__(
        self, out: Output, truth: Dataset, protocol: str, evaluation: str, track: str
    ) -> None:
        self.out, self.truth, self.protocol, self.evaluation = out, truth, protocol, evaluation
        self.fingerprint, self.track = truth.fingerprint(), track

    def record(self, cell: Cell, status: str = "ok", cause: str | None = None) -> Table:
        """A cell's record, scored again only if something that it rests on has changed."""
        detections = self.out.detections(cell.stages[-1].name, self.evaluation)
        record = {
            "format": FORMAT,
            **cell.key._asdict(),
            "track_argument": self.track,
            "methods_argument": cell.chain.argument,
            "status": status,
            "cause": cause,
            "protocol": self.protocol,
            "access": cell.chain.access,
            "missing_classes": list(cell.missing_classes),
            "stages": [stage.name for stage in cell.stages],
            "detections": detections.relative_to(self.out.root).as_posix(),
            "truth": self.fingerprint,
            "scorer": code_digest("missdet.evalkit.scores"),
        }
        file = self.out.cells / f"{digest(cell.key)}.json"
        if file.exists() and (stored := read_record(file)).items() >= record.items():
            return stored
        if status == "ok":
            scores = score(self.truth, pl.read_parquet(detections), self.protocol)
            record |= scores.summary(cell.missing_classes) | {"per_class": scores.per_class}
        with replacing(file) as partial:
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
    table = as_table(read_records(out)).sort(Key._fields).with_columns(as_text)
    with replacing(out.results) as partial:
        table.write_csv(partial, float_precision=4)
