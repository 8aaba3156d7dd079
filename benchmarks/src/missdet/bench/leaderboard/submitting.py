"""From finished runs to entries on disk."""

import re
import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import polars as pl

from missdet.bench.data.file_index import FileIndex
from missdet.bench.hashing import digest
from missdet.bench.leaderboard.eligibility import chosen_series, eligible, require_built_in_data
from missdet.bench.leaderboard.entry import (
    METADATA,
    MOST_BYTES,
    Credit,
    Entry,
    EntryRun,
    entry_json,
    parse_entry,
    slug,
)
from missdet.bench.leaderboard.packing import pack_detections, unpack_detections
from missdet.bench.leaderboard.scoring import Measured, measure, with_scores
from missdet.bench.leaderboard.series import Series
from missdet.bench.leaderboard.track_reference import TrackReference
from missdet.bench.methods.discovery import declared_in
from missdet.bench.runs.experiment import DataCheck
from missdet.bench.runs.output import Output
from missdet.bench.runs.results import stored_detections
from missdet.bench.tracks.track import YIELDING, load_track
from missdet.splits import InputError
from missdet.splits.errors import some
from missdet.splits.text import read_bytes

_ENTRY_FILE = re.compile(r"entry\.json|miss\d+-seed\d+\.parquet|\.DS_Store")


@dataclass(frozen=True)
class Draft:
    """An entry that is ready to be written."""

    folder: Path  # relative to the leaderboard
    entry: Entry
    files: Mapping[str, bytes]


@dataclass
class Drafter:
    """Packs and scores one entry's detections. Runs that share a file share it in the entry."""

    reference: TrackReference
    files: dict[str, bytes] = field(default_factory=dict)
    known: dict[Path, tuple[str, Measured]] = field(default_factory=dict)

    def add(self, run: EntryRun, source: Path, detections: pl.DataFrame) -> EntryRun:
        reference = self.reference
        if source not in self.known:
            name = f"miss{run.missing}-seed{run.seed}.parquet"
            self.files[name] = pack_detections(
                detections, reference.truth, reference.track.protocol, str(source)
            )
            stored = unpack_detections(self.files[name], reference.truth, str(source))
            self.known[source] = name, measure(stored, reference)
        name, measured = self.known[source]
        gone = reference.split(run.missing).missing_classes
        return with_scores(replace(run, detections=name), measured, reference.classes, gone)

    def draft(self, entry: Entry) -> Draft:
        reference = self.reference
        entry = replace(entry, pixels=reference.pixels, boxes_to_find=reference.boxes_to_find)
        files = self.files | {METADATA: entry_json(entry)}
        parse_entry(files[METADATA], f"The entry {entry.name!r}")
        if not entry.credit.authors.strip() or not entry.name.strip():
            raise InputError("An entry needs --authors, and a --name that is not blank.")
        for file, content in files.items():
            if len(content) > MOST_BYTES:
                raise InputError(f"{entry.name}: {file} would pass {MOST_BYTES:,} bytes.")
        name = slug(entry.name)[:60] or digest(entry.name)[:6]
        if entry.changes:
            name += f"-{digest(entry.changes)[:6]}"
        if entry.detector != self.reference.track.detector_name:
            name += f"@{entry.detector}"
        return Draft(Path("entries", slug(entry.track), slug(name)), entry, files)


def draft_runs(
    out: Path,
    credit: Credit,
    *,
    data: Path | None = None,
    track: str | None = None,
    methods: Collection[str] = (),
    name: str | None = None,
    commit: str = "",
    experiment: str | None = None,
) -> list[Draft]:
    """An entry for each chain that `out` has scored on test, or for those in `methods`.

    `track` limits them to one track, and can say where a track's file is now. `experiment` chooses
    among several on the same data. `commit` stands in where the runs recorded none, as outside a
    git checkout.
    """

    @cache
    def load(argument: str) -> tuple[TrackReference, DataCheck]:
        index = FileIndex(Output(out).file_index)
        reference = TrackReference(load_track(argument), data, index=index)
        require_built_in_data(reference, data)
        return reference, DataCheck(Output(out), reference.data)

    found = chosen_series(out, load_track(track).name if track else None, methods, experiment)
    chosen = eligible(found, lambda series: load(track or series.first.track_argument)[1])
    if (name is not None or credit.summary) and len({s.first.method for s in chosen}) > 1:
        option = "--summary" if name is None else "--name"
        raise InputError(f"{option} fits one method; {out} has {some(chosen)}. Use --methods.")

    drafts = []
    for series in chosen:
        if name in (None, series.first.method):
            _require_unshared_name(series)
        reference = load(track or series.first.track_argument)[0]
        drafter, runs = Drafter(reference), []
        for cell in series.cells:
            run, file = series.run(cell), out / cell.detections
            if run.status == "ok":
                run = drafter.add(run, file, stored_detections(series.out, cell))
            runs.append(run)
        splits = map(reference.split, sorted({run.missing for run in runs}))
        entry = series.entry(runs, reference.classes, reference.test, splits)
        entry = replace(
            entry,
            name=entry.name if name is None else name,
            track=reference.track.name,
            credit=replace(
                credit,
                paper=credit.paper or entry.credit.paper,
                summary=credit.summary or entry.credit.summary,
            ),
            commits=entry.commits or ((commit,) if commit else ()),
        )
        drafts.append(drafter.draft(entry))
    return drafts


def _require_unshared_name(series: Series) -> None:
    """A user's method with a built-in one's name would pass for it on the board."""
    for method in set(series.first.stage_methods) & set(YIELDING):
        files = [Path(file) for file in series.first.own_files if Path(file).is_file()]
        if any(own.name == method for file in files for own in declared_in(file)):
            raise InputError(f"Your {method} is named like a built-in method. Give it a --name.")


def write_drafts(drafts: Sequence[Draft], leaderboard: Path, overwrite: bool = False) -> list[Path]:
    """The entries' folders. Nothing is written unless every entry can be."""
    folders = [leaderboard / draft.folder for draft in drafts]
    for draft, folder in zip(drafts, folders, strict=True):
        if folders.count(folder) > 1:
            raise InputError(f"Two entries would be {folder}. Submit them apart, with --name.")
        if folder.exists() and not (overwrite or _holds(folder, draft.files)):
            raise InputError(f"{folder} exists. Choose another --name, or pass --add or --replace.")
        if strays := [
            file.name for file in folder.glob("*") if not _ENTRY_FILE.fullmatch(file.name)
        ]:
            raise InputError(f"{folder} holds {some(sorted(strays))}, not of the entry. Move that.")
    try:
        for draft, folder in zip(drafts, folders, strict=True):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
                (new := Path(scratch, "new")).mkdir()
                for name, content in draft.files.items():
                    (new / name).write_bytes(content)
                if folder.exists():
                    shutil.move(folder, Path(scratch, "old"))
                new.rename(folder)
    except OSError as error:
        raise InputError(f"--leaderboard: cannot write to {leaderboard}: {error}.") from None
    return folders


def _holds(folder: Path, files: Mapping[str, bytes]) -> bool:
    return all((folder / n).is_file() and read_bytes(folder / n) == c for n, c in files.items())
