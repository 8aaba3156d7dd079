"""`missdet leaderboard`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from missdet.bench.cli import DataFolder

app = Typer(name="leaderboard", help="Verify the entries, and build the tables and the site.")

Folder = Annotated[Path, Option(help="The leaderboard's folder.")]


@app.command()
def verify(
    entries: Annotated[
        list[Path] | None, Argument(help="Folders of entries. By default, all.")
    ] = None,
    leaderboard: Folder = Path("leaderboard"),
    data: DataFolder = None,
    track: Annotated[
        list[str] | None, Option(help="The TOML file of a track that is not built in.")
    ] = None,
) -> None:
    """Recompute every score from the entries' detections."""
    from missdet.bench import leaderboard as board

    folders, refused = entries or board.entry_folders(leaderboard), 0
    for verdict in board.verify(folders, data, track or ()):
        if verdict.refusal:
            refused += 1
            print(f"refused  {verdict.folder}: {verdict.refusal}", flush=True)
        else:
            print(f"ok       {verdict.folder}", flush=True)
    if refused:
        sys.exit(f"Refused {refused} of {len(folders)} entries.")
    print(f"Verified {len(folders)} of {len(folders)} entries.")


@app.command()
def build(
    leaderboard: Folder = Path("leaderboard"),
    site: Annotated[
        Path | None, Option(help="The site's folder. By default, site/ in the leaderboard's.")
    ] = None,
    repository: Annotated[
        str | None,
        Option(metavar="URL", help="The repository's web address, for the site's links to it."),
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Write nothing; fail if a table differs from the entries.")
    ] = False,
) -> None:
    """Write Markdown, CSV and LaTeX tables, plots and a static site."""
    from missdet.bench import leaderboard as board

    if not check:
        page = board.build(leaderboard, site, repository)
        print(f"Wrote the tables in {leaderboard / 'tables'}, and the site at {page}.")
    elif stale := board.stale_files(leaderboard):
        names = ", ".join(map(str, stale))
        sys.exit(f"These differ from the entries: {names}. Run `missdet leaderboard build`.")
    else:
        print("The tables match the entries.")
