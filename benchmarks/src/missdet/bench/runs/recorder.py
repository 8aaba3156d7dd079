"""Scoring cells, and storing their records.

A cell has a file for its result, and another for an attempt that is pending or has failed. So
only a new result of the same experiment ever replaces an old one.
"""

import time
from dataclasses import replace

from missdet.bench.code_hash import authors_digest, authors_files, code_digest
from missdet.bench.config import Table
from missdet.bench.hashing import digest
from missdet.bench.runs.cell import Cell
from missdet.bench.runs.cell_record import CellRecord, Status
from missdet.bench.runs.experiment import Experiment
from missdet.bench.runs.output import Output
from missdet.bench.runs.results import ATTEMPT, readable_records, stored_detections
from missdet.bench.runs.status import Failure
from missdet.evalkit import score
from missdet.evalkit.counts import boxes_to_find


class Recorder:
    """For one request's cells. It travels to SLURM's jobs, so it holds no more data than truth."""

    def __init__(
        self, out: Output, experiment: Experiment, evaluation: str, track: str, detector: str
    ) -> None:
        """`track` and `detector` are the options as they were typed."""
        data, self.out, self.evaluation = experiment.data, out, evaluation
        self.truth, self.protocol = data.sets[experiment.on], data.track.protocol
        self.scored = set(boxes_to_find(self.truth, self.protocol))
        self.shared: Table = {
            "experiment": experiment.name,
            "data": data.identities(experiment.on),
            "track_argument": track,
            "detector_argument": detector,
            "rule": experiment.choice.rule,
            "rule_seed": experiment.choice.seed,
            "protocol": self.protocol,
            "truth": self.truth.fingerprint(),
            "scorer": code_digest("missdet.evalkit.scores"),
            "planned": time.time(),
        }
        stored = readable_records(out, warn=False)
        self.overtaken = {(each.experiment, each.key) for each in stored if each.overtaken}

    def record(self, cell: Cell, status: Status = "ok", cause: str | None = None) -> CellRecord:
        """A cell's record, scored again only if something that it rests on has changed."""
        files = {cell.stages[0].detector.family.file, *(s.method.file for s in cell.stages)}
        record = CellRecord(
            **cell.key._asdict(),
            **self.shared,
            methods_argument=cell.chain.argument,
            status=status,
            cause=cause,
            access=cell.chain.access,
            missing_classes=cell.missing.classes,
            unscored_classes=tuple(n for n in cell.missing.classes if n not in self.scored),
            stages=tuple(stage.name for stage in cell.stages),
            stage_methods=tuple(stage.method.name for stage in cell.stages),
            versions=tuple(stage.version for stage in cell.stages),
            own_files={str(file): authors_digest(file) for file in files if authors_files(file)},
            detections=self._detections(cell.stages[-1].name),
        )
        return self._store(record)

    def settle(self, stage: str, failure: Failure | None) -> None:
        """Complete the records that wait for a stage. A later command may have replaced them."""
        for file in self.out.cells.glob(f"{self.shared['experiment']}-*{ATTEMPT}"):
            record = CellRecord.read(file)
            if not record or stage not in record.stages:
                continue
            own = self._detections(record.stages[-1]), self.shared["scorer"]
            if (record.detections, record.scorer) != own:
                continue
            if failure:
                self._store(replace(record, status=failure.status, cause=failure.cause))
            elif self.out.trained(last := record.stages[-1]) and self.out.detected(
                last, self.evaluation
            ):
                self._store(replace(record, status="ok", cause=None))

    def _detections(self, stage: str) -> str:
        return self.out.detections(stage, self.evaluation).relative_to(self.out.root).as_posix()

    def _store(self, record: CellRecord) -> CellRecord:
        stem = f"{record.experiment}-{digest(record.key)}"
        result, attempt = (self.out.cells / f"{stem}{end}" for end in (".json", ATTEMPT))
        file = attempt if record.status in ("pending", "failed") else result
        if record.status == "ok" and (last := self.out.record(record.stages[-1])):
            record = replace(record, checksums=last.checksums)
        stored, cell = CellRecord.read(file), (record.experiment, record.key)
        if stored and stored.unscored() == record and cell not in self.overtaken:
            record = stored
        else:
            record = self._scored(record) if record.status == "ok" else record
            record.write(file)
        if file == result:
            self.overtaken.discard(cell)
            attempt.unlink(missing_ok=True)
        return record

    def _scored(self, record: CellRecord) -> CellRecord:
        scores = score(self.truth, stored_detections(self.out, record), self.protocol)
        means: Table = scores.summary(record.missing_classes)
        return replace(record, **means, per_class=scores.per_class)
