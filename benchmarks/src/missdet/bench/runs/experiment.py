"""An experiment: a track's resolved settings and its data. Only its own cells are compared."""

from dataclasses import dataclass
from functools import cache, cached_property

from missdet.adapters.declaration import ACCESS
from missdet.bench.config import Table
from missdet.bench.data.format_1 import as_in_format_1
from missdet.bench.data.missing_sets import MissingChoice
from missdet.bench.data.track_data import TrackData
from missdet.bench.hashing import digest
from missdet.bench.runs.cell_record import CellRecord
from missdet.bench.runs.output import Output


@dataclass(frozen=True)
class Experiment:
    data: TrackData
    on: str
    settings: Table  # the track's, without --set and without what only spells out a default
    choice: MissingChoice

    @cached_property
    def name(self) -> str:
        sets = [self.data.samples(name).digest for name in ("source", "target", self.on)]
        scored = self.data.sets[self.on].fingerprint(), self.data.track.protocol
        return digest(self.settings, self.data.classes, sets, scored, *self.choice.identity)[:8]


class DataCheck:
    """Compares stored cells with a track's data as it is now."""

    def __init__(self, out: Output, data: TrackData) -> None:
        self.out, self.data, self.identities = out, data, cache(data.identities)
        self.fingerprint = cache(lambda on: data.sets[on].fingerprint())

    def difference(self, cell: CellRecord) -> str | None:
        """What the cell did not run on, in words that follow its name."""
        if cell.on not in self.data.sets or cell.truth != self.fingerprint(cell.on):
            return f"was scored on another {cell.on} set"
        if cell.protocol != self.data.track.protocol:
            return f"was not scored by {self.data.track.protocol}"
        if not cell.data:
            return None if self._saw_the_same(cell) else "was trained on another split"
        now = self.identities(cell.on)
        if cell.data[cell.on] != now[cell.on]:
            return f"was scored on other {cell.on} images"
        return None if cell.data == now else "was trained on another split"

    @cached_property
    def _format_1(self) -> TrackData:
        return as_in_format_1(self.data)

    def _saw_the_same(self, cell: CellRecord) -> bool:
        """Format 1 tells only through its stages' records."""
        kinds = ACCESS[: ACCESS.index(cell.access) + 1]
        kinds = ("source", "oracle") if cell.access == "oracle" else kinds
        allowed = {digest(self._format_1.grant(k, cell.missing_classes).digests) for k in kinds}
        stages = filter(None, map(self.out.record, cell.stages))
        return all(digest(stage.data) in allowed for stage in stages)
