"""Telling which cells are out of date: a method or its settings changed after they ran."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from operator import attrgetter
from pathlib import Path

from missdet.bench.code_hash import authors_digest
from missdet.bench.methods.catalogue import SHARED
from missdet.bench.runs.cell_record import CellRecord
from missdet.splits.errors import InputError


def marked(records: Sequence[CellRecord]) -> list[CellRecord]:
    """The records of cells that have ended, with `overtaken` and `edited` filled in.

    The current form of a stage is the one in the latest of them.
    """
    latest: dict[object, str] = {}
    for record in sorted(records, key=attrgetter("planned")):
        latest |= {subject: form for subject, form, _ in _claims(record)}
    failed = {(each.experiment, each.key) for each in records if each.status == "failed"}
    has_changed = cache(_has_changed)

    def mark(record: CellRecord) -> CellRecord:
        reasons = [why for subject, form, why in _claims(record) if latest[subject] != form]
        if record.status != "failed" and (record.experiment, record.key) in failed:
            reasons.append("a later run of it failed")
        files = [
            Path(path).name for path, code in record.own_files.items() if has_changed(path, code)
        ]
        edited = f"{files[0]} has been edited since" if files else ""
        return replace(record, overtaken=next(iter(reasons), ""), edited=edited)

    return list(map(mark, records))


def _claims(record: CellRecord) -> Iterator[tuple[object, str, str]]:
    """Each thing that the record takes to have a certain form, and what it means if it has not."""
    for at, method in enumerate(record.stage_methods):
        chain = record.stage_methods[: at + 1]
        changes = [c for c in record.settings.split() if c.partition(".")[0] in (*SHARED, *chain)]
        subject = record.experiment, record.track, record.detector, chain, *changes
        if record.versions[at]:
            yield (
                subject,
                record.versions[at],
                f"{method} has since run with other code or settings",
            )
        if at < len(record.checksums):
            yield record.stages[at], record.checksums[at], f"{method} has since been trained again"


def _has_changed(path: str, code: str) -> bool:
    """A file that is gone may only have moved."""
    try:
        return Path(path).is_file() and authors_digest(Path(path)) != code
    except (InputError, OSError):
        return True
