"""Tables, plots and the site from the entries' metadata. No detections or data are read."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from missdet.bench.leaderboard.entry import entry_folders, read_entry, slug
from missdet.bench.leaderboard.render import tables
from missdet.bench.leaderboard.render.boards import Board, arrange
from missdet.bench.leaderboard.render.page import TEMPLATES, write_files, write_page
from missdet.bench.leaderboard.render.plot import plot
from missdet.bench.leaderboard.render.published import Published, published_markdown, read_published
from missdet.splits import InputError

_MADE = (".md", ".csv", ".tex", ".svg")
_MARK = "<!-- Written by `missdet leaderboard build`. -->"


def build(leaderboard: Path, site: Path | None = None) -> Path:
    """Write the tables into `leaderboard`, and the site. Returns the site's page."""
    boards, published = _read(leaderboard)
    files, index = _files(boards, published), leaderboard / "README.md"
    if index.exists() and _MARK.encode() not in index.read_bytes():
        raise InputError(f"{index} is not the leaderboard's own. Move it, or name another folder.")
    write_files(leaderboard, files)
    for file in _left_over(leaderboard, files):
        file.unlink()
    return write_page(site or leaderboard / "site", boards, published=published)


def stale_files(leaderboard: Path) -> list[Path]:
    """The tables and plots that `build` would change."""
    files = _files(*_read(leaderboard))
    return _left_over(leaderboard, files) + [
        file
        for name, text in files.items()
        if not (file := leaderboard / name).is_file()
        or file.read_text("utf-8", "replace") != text  # git may have changed the line ends
    ]


def _read(leaderboard: Path) -> tuple[list[Board], Published]:
    boards = arrange(map(read_entry, entry_folders(leaderboard)))
    return boards, read_published(leaderboard / "published.csv")


def _left_over(leaderboard: Path, files: dict[str, str]) -> list[Path]:
    """The files of tracks that no longer have entries."""
    there = sorted(file for file in leaderboard.glob("tables/*") if file.suffix in _MADE)
    return [file for file in there if f"tables/{file.name}" not in files]


def _files(boards: Sequence[Board], published: Published) -> dict[str, str]:
    files, tracks = {}, {}
    for name, group in groupby(boards, lambda board: slug(board.first.track)):
        own = tracks[name] = list(group)
        sets = {(r.entry.protocol, r.entry.test, r.entry.classes) for b in own for r in b.rows}
        if len(sets) > 1:
            raise InputError(
                f"The entries of {name} differ in their test set or protocol. "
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
