"""Adding more seeds or ratios to an entry that is already on the leaderboard."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from missdet.bench.leaderboard.commands import command_for
from missdet.bench.leaderboard.entry import METADATA, Entry, entry_json, read_entry, read_limited
from missdet.bench.leaderboard.submitting import Draft
from missdet.splits import InputError
from missdet.splits.errors import some

_REMEDY = "Choose another --name, or pass --replace in place of --add."
_SHARED = "method", "base", "access", "trained", "detector", "pretraining", "protocol", "test"


def with_earlier_runs(draft: Draft, leaderboard: Path) -> Draft:
    """The entry on the leaderboard, if there is one, with the draft's other runs added to it."""
    if not (folder := leaderboard / draft.folder).exists():
        return draft
    old, new = read_entry(folder), draft.entry
    if differing := list(_differences(old, new)):
        raise InputError(f"These runs differ from {folder} in {some(differing)}. {_REMEDY}")

    runs = {(run.missing, run.seed): run for run in old.runs}
    for run in new.runs:
        there = runs.setdefault((run.missing, run.seed), run)
        # Swapping single runs would let a submitter keep only the lucky ones.
        if (there.status, there.stages, there.scores) != (run.status, run.stages, run.scores):
            raise InputError(
                f"{folder} has another run at miss{run.missing} with seed {run.seed}. {_REMEDY}"
            )

    splits = {split.missing: split for split in (*new.splits, *old.splits)}
    entry = replace(
        old,
        commits=tuple(sorted({*old.commits, *new.commits})),
        versions=tuple(sorted({*old.versions, *new.versions})),
        hardware=tuple(sorted({*old.hardware, *new.hardware})),
        splits=tuple(splits[ratio] for ratio in sorted(splits)),
        runs=tuple(runs[key] for key in sorted(runs)),
    )
    entry = replace(entry, command=command_for(entry, entry.runs))
    earlier = {name: read_limited(folder / name) for name in _detections(old)}
    files = {name: earlier.get(name) or draft.files[name] for name in _detections(entry)}
    return Draft(draft.folder, entry, files | {METADATA: entry_json(entry)})


def _detections(entry: Entry) -> set[str]:
    return {run.detections for run in entry.runs if run.detections}


def _differences(old: Entry, new: Entry) -> Iterator[str]:
    """What would make the runs more than repeats of one experiment."""
    yield from (name for name in _SHARED if getattr(old, name) != getattr(new, name))
    if old.credit.authors != new.credit.authors:
        yield "authors"
    if old.pixels and old.pixels != new.pixels:
        yield "images"
    yield from _changed_settings(old.settings, new.settings)


def _changed_settings(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    """Among those that both state: a later version may have more settings."""
    for name in sorted(old.keys() & new.keys()):
        if isinstance(old[name], dict) and isinstance(new[name], dict):
            yield from (f"{name}.{inner}" for inner in _changed_settings(old[name], new[name]))
        elif old[name] != new[name]:
            yield name
