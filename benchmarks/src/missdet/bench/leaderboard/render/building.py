"""Tables, plots and the site from the entries' metadata. No detections or data are read."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path

from missdet.adapters.atomic_files import replacing
from missdet.bench.data.pixels import PixelFacts, differing_sets
from missdet.bench.leaderboard.entry import SetName, entry_folders, read_entry, slug
from missdet.bench.leaderboard.render import tables
from missdet.bench.leaderboard.render.boards import Board, arrange
from missdet.bench.leaderboard.render.links import find_links
from missdet.bench.leaderboard.render.page import TEMPLATES, page_files, write_page
from missdet.bench.leaderboard.render.plot import plot
from missdet.bench.leaderboard.render.published import Published, published_markdown, read_published
from missdet.splits import InputError

_TRACK_ROW = re.compile(r"(?m)^\| \[`([a-z0-9+@_-]+)`\]\(tables/\1\.md\) \| \d+ \| \[CSV\]")
_MARK = "<!-- Written by `missdet leaderboard build`. -->"


def build(leaderboard: Path, site: Path | None = None, repository: str | None = None) -> Path:
    """Write the tables into `leaderboard`, and the site. Returns the site's page.

    `repository` is the web address at which the page finds the code and the docs.
    """
    links = find_links(leaderboard, site, repository)
    boards, published = _read(leaderboard)
    files, own = _files(boards, published), _own_files(leaderboard)
    for name, text in files.items():
        file = leaderboard / name
        if file.exists() and file not in own and not _holds(file, text):
            raise InputError(
                f"{file} is not the leaderboard's own. Move it, or name another folder."
            )
    page_files(site := site or leaderboard / "site", own=False)
    try:
        for file in own - {leaderboard / name for name in files}:
            file.unlink()
        for name, text in files.items():
            with replacing(leaderboard / name) as partial:
                partial.write_bytes(text.encode(errors="replace"))
    except OSError as error:
        raise InputError(f"Cannot write to {leaderboard} ({error.strerror}).") from None
    return write_page(site, boards, published=published, links=links)


def stale_files(leaderboard: Path) -> list[Path]:
    """The tables and plots that `build` would change."""
    files = {leaderboard / name: text for name, text in _files(*_read(leaderboard)).items()}
    changed = [file for file, text in files.items() if not _holds(file, text)]
    return sorted(_own_files(leaderboard) - files.keys()) + changed


def _holds(file: Path, text: str) -> bool:
    return file.is_file() and file.read_text("utf-8", "replace") == text  # whatever its line ends


def _read(leaderboard: Path) -> tuple[list[Board], Published]:
    boards = arrange(map(read_entry, entry_folders(leaderboard)))
    return boards, read_published(leaderboard / "published.csv")


def _own_files(leaderboard: Path) -> set[Path]:
    """What the last build wrote: its README, which has a mark, and the tables that it lists."""
    index = leaderboard / "README.md"
    if not index.is_file() or _MARK not in (text := index.read_text("utf-8", "replace")):
        return set()
    names = [
        f"{track}.{end}"
        for track in _TRACK_ROW.findall(text)
        for end in ("md", "csv", "tex", "svg")
    ]
    if "[tables of their own](tables/published.md)" in text:
        names.append("published.md")
    linked = [leaderboard / "tables" / name for name in names]
    return {index, *filter(Path.is_file, linked)}


def _files(boards: Sequence[Board], published: Published) -> dict[str, str]:
    files, tracks = {}, {}
    for name, group in groupby(boards, lambda board: slug(board.first.track)):
        own = tracks[name] = list(group)
        sets = {(r.entry.protocol, r.entry.test, r.entry.classes) for b in own for r in b.rows}
        stated = [row.entry.pixels for board in own for row in board.rows if row.entry.pixels]
        if len(sets) > 1 or not all(_same_pixels(each, stated[0]) for each in stated):
            raise InputError(
                f"The entries of {name} differ in their test set, images or protocol. "
                "Find which with `missdet leaderboard verify`."
            )
        files[f"tables/{name}.md"] = tables.markdown(own, f"{name}.svg")
        files[f"tables/{name}.csv"] = tables.csv(own)
        files[f"tables/{name}.tex"] = tables.latex(own)
        files[f"tables/{name}.svg"] = plot(own[0])
    if published:
        files["tables/published.md"] = published_markdown(published)
    counts = {name: sum(len(board.rows) for board in own) for name, own in tracks.items()}
    index = TEMPLATES.get_template("README.md").render(counts=counts, published=bool(published))
    return files | {"README.md": f"{_MARK}\n{index}"}


def _same_pixels(one: Mapping[SetName, PixelFacts], other: Mapping[SetName, PixelFacts]) -> bool:
    return one.keys() == other.keys() and not differing_sets(one, other)
