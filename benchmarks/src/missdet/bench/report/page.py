"""The leaderboard's page for a user's own output folder."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from missdet.bench.leaderboard.entry import Entry, SetFacts, SplitFacts
from missdet.bench.leaderboard.render.boards import arrange
from missdet.bench.leaderboard.render.page import write_page
from missdet.bench.leaderboard.scoring import with_scores
from missdet.bench.leaderboard.series import Series, read_series
from missdet.bench.report.measuring import Measurer


def runs_page(
    out: Path,
    folder: Path,
    data: Path | None,
    figures: Mapping[str, Path],
    measurer: Measurer | None = None,
) -> Path:
    """Write `folder/index.html` for every cell in `out`, with `figures` under their captions.

    Each experiment gets a board of its own, and cells that failed or are out of date are marked.
    The scores are those of results.csv.
    Without a track's data, its intervals and class counts are left out.
    """
    entries = entries_of(read_series(out), measurer or Measurer(out, data))
    return write_page(folder, arrange(entries), own=True, figures=figures)


def entries_of(every: Sequence[Series], measurer: Measurer) -> list[Entry]:
    scored: dict[str, set[str]] = defaultdict(set)  # the classes that have an AP, by test set
    for cell in (cell for series in every for cell in series.cells):
        scored[cell.truth].update(cell.per_class)
    entries = []
    for series in every:
        cell = series.first
        found = measurer.reference(cell)
        classes = found.classes if found else tuple(sorted(scored[cell.truth]))
        entries.append(_entry(series, classes, measurer))
    return entries


def _entry(series: Series, classes: tuple[str, ...], measurer: Measurer) -> Entry:
    runs, splits, reference = [], {}, measurer.reference(series.first)
    for cell in series.cells:
        run = series.run(cell)
        ratio, gone = run.missing, cell.missing_classes
        bare = SplitFacts(missing=ratio, missing_classes=gone, sets={})
        splits[ratio] = reference.split(ratio) if reference else bare
        if run.status == "ok":
            run = with_scores(run, measurer.measured(cell), classes, gone)
        elif cell.cause:
            run = replace(run, cause=cell.cause)
        runs.append(run)
    unknown = SetFacts(fingerprint=series.first.truth, images=0, boxes=())
    entry = series.entry(runs, classes, reference.test if reference else unknown, splits.values())
    mark = f"out of date: {series.out_of_date}" if series.out_of_date else ""
    return replace(
        entry,
        changes="; ".join(filter(None, [entry.changes, mark])),
        boxes_to_find=reference.boxes_to_find if reference else (),
        experiment=series.first.experiment,
    )
