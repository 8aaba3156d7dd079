"""What the page says of a track and of a row's methods."""

from pathlib import Path
from typing import NamedTuple

from missdet.bench.config import read_toml
from missdet.bench.leaderboard.commands import bench_options
from missdet.bench.leaderboard.entry import Entry
from missdet.bench.leaderboard.summaries import summary
from missdet.bench.methods.catalogue import built_in

TRACKS = read_toml(Path(__file__).with_name("templates") / "tracks.toml")


class Explanation(NamedTuple):
    name: str  # a plug-in's starts with +
    summary: str
    paper: str


def about_track(entry: Entry, own: bool) -> str:
    """On a user's `own` page, a track from a file may only be named like a built-in one."""
    name = dict(bench_options(entry)).get("--track") if own else entry.track
    return TRACKS.get(name or "", "")


def about_methods(entry: Entry) -> list[Explanation]:
    """The built-in methods of its chain, and last its own method, whoever wrote that."""
    credit = entry.credit
    if entry.trained == "elsewhere":
        return [Explanation(entry.name, credit.summary, "")]
    names = entry.method.split("+")
    # A user's method may have a built-in one's name, but then the command has its path.
    words = dict(bench_options(entry)).get("--methods", entry.method).split("+")
    found = []
    for at, name in enumerate(names):
        method = built_in().get(name) if name in words else None
        texts = (summary(method), method.declared.paper) if method else ("", "")
        found.append(Explanation(f"+{name}" if at else name, *texts))
    *earlier, last = found
    last = last._replace(summary=credit.summary or last.summary)
    return [*(each for each in earlier if each.summary), last]
