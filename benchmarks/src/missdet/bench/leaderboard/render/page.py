"""The static page: one HTML file with its style, script and data inside."""

import base64
import hashlib
import mimetypes
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from missdet.bench.files.own_files import OwnFiles
from missdet.bench.leaderboard.render import tables
from missdet.bench.leaderboard.render.boards import GROUPS, SEES, Board
from missdet.bench.leaderboard.render.links import Links
from missdet.bench.leaderboard.render.page_data import board_data
from missdet.bench.leaderboard.render.published import INTRODUCTION, Published
from missdet.splits import InputError
from missdet.splits.text import read_bytes

TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    trim_blocks=True,
    keep_trailing_newline=True,
    undefined=StrictUndefined,
)
TEMPLATES.globals["sees"] = SEES
TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
_ASSETS = Path(__file__).with_name("templates")
_SCRIPTS = ("elements.js", "ranking.js", "curves.js", "classes.js", "view.js", "page.js")
_TITLES = {True: "Your missdet runs", False: "missdet leaderboard"}  # by `own`


def write_page(
    folder: Path,
    boards: Sequence[Board],
    *,
    own: bool = False,
    published: Published | None = None,
    figures: Mapping[str, Path] = {},
    links: Links | None = None,
) -> Path:
    """`own`: the boards are a user's runs, which nobody has verified."""
    title, index, links = _TITLES[own], folder / "index.html", links or Links()
    own_files = page_files(folder, own)
    script = "".join((_ASSETS / name).read_text("utf-8") for name in _SCRIPTS)
    page = TEMPLATES.get_template("page.html").render(
        own=own,
        title=title,
        boards=[board_data(board, links, own) for board in boards],
        links=links,
        groups=GROUPS,
        published=published or {},
        introduction=INTRODUCTION,
        mean_legend=tables.MEAN_LEGEND,
        example=shlex.quote(boards[0].first.track) if boards else "TRACK",
        figures={caption: _inline(file) for caption, file in figures.items()},
        style=(_ASSETS / "page.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    files = {index.name: page}
    if boards:
        files |= {"tables.csv": tables.csv(boards), "tables.tex": tables.latex(boards)}
    with own_files:
        for name, text in files.items():
            with own_files.writing(name) as partial:
                partial.write_bytes(text.encode(errors="replace"))
    return index


def page_files(folder: Path, own: bool) -> OwnFiles:
    """A page's folder, unless writing the page would replace a file of the user's."""
    index = folder / "index.html"
    if index.is_file() and not is_page(index, own):
        raise InputError(f"{index} is another page. Move it, or name another folder.")
    files = OwnFiles(
        folder, lambda file: index.is_file() and (file == index or tables.is_table(file))
    )
    files.require([index.name, "tables.csv", "tables.tex"])
    return files


def is_page(file: Path, own: bool) -> bool:
    return file.is_file() and f"<title>{_TITLES[own]}</title>".encode() in read_bytes(file)


def _inline(file: Path) -> str:
    return (
        f"data:{mimetypes.guess_type(file)[0]};base64,{base64.b64encode(read_bytes(file)).decode()}"
    )
