"""The papers' figures, drawn from a finished run."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from math import ceil
from pathlib import Path

from matplotlib.figure import Figure

from missdet.bench.code_hash import code_digest
from missdet.bench.data.file_index import FileIndex
from missdet.bench.data.sets import load_parts
from missdet.bench.data.track_data import TrackData
from missdet.bench.files.own_files import LEDGER, OwnFiles
from missdet.bench.files.parquet import read_parquet, write_parquet
from missdet.bench.finished import Finished, having, scored_cells
from missdet.bench.hashing import digest
from missdet.bench.leaderboard.render.page import is_page
from missdet.bench.report.cdg_claims import Claims, examine, plot_claims
from missdet.bench.report.ratio_plot import plot_ratios, ratios_caption
from missdet.bench.report.rows import ResultTable, file_stem, table_of
from missdet.bench.runs.cell_record import CellRecord
from missdet.bench.runs.experiment import DataCheck
from missdet.bench.runs.output import Output
from missdet.bench.runs.results import stored_detections
from missdet.bench.tracks.track import load_track
from missdet.evalkit.charts import MOST_CLASSES, plot_counts
from missdet.evalkit.counts import named_sets
from missdet.evalkit.drawing import draw_detections
from missdet.evalkit.figures import write_figure
from missdet.evalkit.tables import format_table
from missdet.splits import InputError, split

log = logging.getLogger(__name__)

USUAL_RATIO = 20  # of the DCIP paper's pictures
USUAL_THRESHOLD = 0.8  # self-training's default, whose module would import torch
_COLUMNS = 4  # the most methods in one figure, beside the ground truth
_REMEDY = "Name that run's data with --data, or run missdet bench again."
_FIGURE = re.compile(r"-(test|dev)-(counts|detections-\d+|cdg(-labels|-correlations)?)\.\w+$")


@dataclass(frozen=True, kw_only=True)
class Choice:
    """What the figures show."""

    track: str | None = None  # by name; by default each
    on: str | None = None  # "test" or "dev"; by default both
    methods: Sequence[str] = ()  # rows by name; by default all
    missing: int | None = None  # by default the ratio nearest to USUAL_RATIO
    seed: int | None = None  # by default the lowest
    images: Sequence[str] | int = 4  # ids, or how many
    min_score: float = 0.5


def draw_figures(
    out: Path, folder: Path, data: Path | None, choice: Choice, suffix: str = ".png"
) -> dict[str, Path]:
    """PNG files by caption, for each experiment and detector in `out` whose data is there.

    With another `suffix`, each has a copy of that kind beside it.
    """
    output = Output(out.absolute())
    cells = scored_cells(output)
    for key in "track", "on", "missing", "seed":
        cells = having(cells, key, getattr(choice, key))
    if choice.methods:
        cells = [c for name in choice.methods for c in having(cells, "method", name, "--methods")]
    cells = [cell for cell in cells if not cell.overtaken]
    titles = Counter(setting[:3] for setting in set(map(table_of, cells)))
    drawn: dict[str, Path] = {}
    with _figure_files(folder) as files:
        for setting, group in groupby(sorted(cells, key=table_of), table_of):
            named = setting if titles[setting[:3]] > 1 else setting[:3]
            try:
                figures = _Figures(output, data, _shown(list(group), bool(choice.methods)), named)
                made = list(figures.all(choice))
            except _NoFiguresError as error:
                log.warning("No figures of %s: %s", setting[0], error)
                continue
            stem = file_stem(named)
            for name, text in figures.tables.items():
                with files.writing(f"{stem}-{name}.csv") as partial:
                    partial.write_text(text, encoding="utf-8")
            for name, figure, caption in made:
                drawn[caption] = _save(files, f"{stem}-{name}", figure, suffix)
    return drawn


def draw_ratios(tables: Sequence[ResultTable], folder: Path, suffix: str) -> dict[str, Path]:
    """As `draw_figures`, with AP50 over the ratio for each table that has several."""
    with _figure_files(folder) as files:
        return {
            ratios_caption(table): _save(files, f"{table.stem}-ratios", plot_ratios(table), suffix)
            for table in tables
            if len(table.splits) > 1
        }


def _figure_files(folder: Path) -> OwnFiles:
    before_ledgers = is_page(folder.parent / "index.html", own=True)
    before_ledgers &= not (folder.parent / LEDGER).exists()
    return OwnFiles(folder, lambda file: before_ledgers and bool(_FIGURE.search(file.name)))


def _save(files: OwnFiles, name: str, figure: Figure, suffix: str) -> Path:
    for ending in {".png", suffix}:
        with files.writing(f"{name}{ending}") as partial:
            write_figure(figure, partial, ending)
    return files.folder / f"{name}.png"


class _NoFiguresError(Exception):
    """The data or detections that they need are absent, or have changed."""


def _shown(cells: list[CellRecord], ordered: bool) -> list[CellRecord]:
    """A cell for each method at one ratio and seed. No score has a say in the choice."""
    ratio = min((cell.missing for cell in cells), key=lambda r: (abs(r - USUAL_RATIO), -r))
    cells = having(cells, "missing", ratio)
    cells = having(cells, "seed", min(cell.seed for cell in cells))
    if not ordered:
        cells.sort(key=lambda c: (c.access == "oracle", bool(c.stages[1:]), c.method))
    return [
        min(having(cells, "method", name), key=lambda c: (c.settings.count("="), c.settings))
        for name in dict.fromkeys(cell.method for cell in cells)
    ]


class _Figures:
    """Those of one experiment and detector."""

    def __init__(
        self, out: Output, data: Path | None, cells: list[CellRecord], named: tuple[str, ...]
    ) -> None:
        self.out, self.cells, first = out, cells, cells[0]
        self.on, self.gone, self.protocol = first.on, first.missing_classes, first.protocol
        self.title = "{track}, {detector}, miss{missing}, seed {seed}, on {on}".format(
            **vars(first)
        )
        if first.experiment in named:
            self.title += f", experiment {first.experiment}"
        self.tables: dict[str, str] = {}  # CSV text by name, once the figures are drawn
        try:
            self.track = load_track(first.track_argument, first.detector)
            parts = load_parts(self.track, data, out.generated, for_training=False)
            self.data = TrackData(self.track, parts, FileIndex(out.file_index), for_training=False)
            check = DataCheck(out, self.data)
            if fault := next(filter(None, map(check.difference, cells)), None):
                raise InputError(f"its run {fault}. {_REMEDY}")
            self.found = {cell.method: stored_detections(out, cell) for cell in cells}
        except InputError as error:
            raise _NoFiguresError(error) from None
        self.truth = self.data.sets[self.on]

    def all(self, choice: Choice) -> Iterator[tuple[str, Figure, str]]:
        sets = named_sets(split(self.data.sets["source"], self.data.sets["target"], self.gone))
        if len(self.truth.classes) > MOST_CLASSES:
            log.warning("No chart of counts, which holds at most %d classes.", MOST_CLASSES)
        else:
            counts = plot_counts(sets | {self.on: self.truth}, self.gone)
            yield "counts", counts, f"{self.title}: each class's boxes and images in each set."
        self.data.parts[self.on].make_files()
        each = ceil(len(self.cells) / ceil(len(self.cells) / _COLUMNS))
        for page, start in enumerate(range(0, len(self.cells), each), 1):
            yield f"detections-{page}", *self._detections(self.cells[start:][:each], choice)
        if (stage := self._stage("cdg")) and (claims := self._claims(stage)):
            self.tables["cdg-correlations"] = format_table(claims.correlations, "csv", decimals=3)
            self.tables["cdg-labels"] = format_table(claims.labels, "csv", decimals=2)
            yield "cdg", plot_claims(claims), f"{self.title}: {claims}"

    def _detections(self, cells: list[CellRecord], choice: Choice) -> tuple[Figure, str]:
        found = {cell.method: self.found[cell.method] for cell in cells}
        figure = draw_detections(
            self.truth,
            found,
            choice.images,
            missing=self.gone,
            min_score=choice.min_score,
            protocol=self.protocol,
        )
        names = ", ".join(f"{c.method} ({c.settings})" if c.settings else c.method for c in cells)
        return figure, f"{self.title}: detections of {names}, from score {choice.min_score:g}."

    def _stage(self, method: str) -> Finished | None:
        name = next(filter(None, (cell.stage_of(method) for cell in self.cells)), None)
        return Finished.read(self.out, name) if name else None

    def _claims(self, stage: Finished) -> Claims | None:
        source, images = self.data.samples("source"), self.data.samples(self.on).unlabelled
        ids = self.truth.images["id"].to_list()
        name = digest(images.digest, ids, code_digest("missdet.bench.report.cdg_candidates"))
        file = self.out.stage(stage.name) / f"candidates-{name}.parquet"
        if (candidates := read_parquet(file)) is None:
            from missdet.bench.report.cdg_candidates import candidate_table

            log.warning("%s: learning CDG's dictionaries, and judging its candidates.", self.title)
            self.data.parts["source"].make_files()
            try:
                candidates = candidate_table(stage, source, images, ids)
            except InputError as error:
                log.warning("No CDG figure: %s", error)
                return None
            write_parquet(candidates, file)
        return examine(self.truth, candidates, self._threshold(), self.protocol)

    def _threshold(self) -> float:
        """Of the softmax labels: that of the run's self-training, else the track's."""
        if stage := self._stage("self-training"):
            return stage.record.settings["threshold"]
        return self.track.settings("self-training", {}).get("threshold", USUAL_THRESHOLD)
