"""The static page: one HTML file with its style, script and data inside."""

import base64
import hashlib
import json
import mimetypes
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from missdet.bench.config import Table
from missdet.bench.files.own_files import OwnFiles
from missdet.bench.leaderboard.intervals import SeedMean
from missdet.bench.leaderboard.render import tables
from missdet.bench.leaderboard.render.boards import GROUPS, SEES, Board, Result, Row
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
_SCRIPTS = ("elements.js", "ranking.js", "figures.js", "page.js")
_TITLES = {True: "Your missdet runs", False: "missdet leaderboard"}  # by `own`


def write_page(
    folder: Path,
    boards: Sequence[Board],
    *,
    own: bool = False,
    published: Published | None = None,
    figures: Mapping[str, Path] = {},
) -> Path:
    """`own`: the boards are a user's runs, which nobody has verified."""
    title, index = _TITLES[own], folder / "index.html"
    own_files = page_files(folder, own)
    script = "".join((_ASSETS / name).read_text("utf-8") for name in _SCRIPTS)
    page = TEMPLATES.get_template("page.html").render(
        own=own,
        title=title,
        boards=list(map(_board, boards)),
        groups=GROUPS,
        published=published or {},
        introduction=INTRODUCTION,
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


def _board(board: Board) -> Table:
    first, leaders = board.first, set(map(id, board.leaders))
    return {
        "title": board.title,
        "on": first.on,
        "protocol": first.protocol,
        "pretraining": board.pretraining,
        "classes": first.classes,
        "test": vars(first.test),
        "splits": {
            ratio: {
                "name": board.ratio_name(ratio),
                "missing": split.missing_classes,
                "missing_text": board.missing_text(ratio),
                "sets": {name: vars(facts) for name, facts in split.sets.items()},
            }
            for ratio, split in board.splits.items()
        },
        "rows": [
            _row(row) | {"plotted": id(row) in leaders, "pretraining": board.other_pretraining(row)}
            for row in board.rows
        ],
    }


def _row(row: Row) -> Table:
    entry, credit = row.entry, row.entry.credit
    facts = {
        "Authors": credit.authors,
        "Paper": credit.paper,
        "Code": credit.code,
        "Tuning": credit.tuning,
        "Pretraining": entry.pretraining,
        "Seeds": ", ".join(map(str, sorted({run.seed for run in entry.runs}))),
        "Hardware": "; ".join(entry.hardware),
        "Commit": ", ".join(entry.commits),
        "Versions": ", ".join(entry.versions),
        "Failures": "; ".join(dict.fromkeys(run.cause for run in entry.runs if run.cause)),
    }
    return {
        "name": entry.name,
        "changes": entry.changes,
        "access": entry.access,
        "elsewhere": entry.trained == "elsewhere",
        "base": row.base and row.base.name,
        "facts": [(name, text, _is_link(text)) for name, text in facts.items() if text],
        "command": entry.command,
        "settings": {name: json.dumps(value) for name, value in entry.settings.items()},
        "results": {ratio: _result(result) for ratio, result in row.results.items()},
    }


def _is_link(text: str) -> bool:
    return bool(re.fullmatch(r"https?://\S+", text, re.IGNORECASE))


def _result(result: Result) -> Table:
    def figures(estimates: Mapping[str, SeedMean | None]) -> Table:
        return {
            name: found and list(map(_short, vars(found).values()))
            for name, found in estimates.items()
        }

    return vars(result) | {
        "scores": figures(result.scores),
        "gains": figures(result.gains),
        "per_class": list(map(_short, result.per_class)),
    }


def _short(value: float | None) -> float | None:
    """With four decimals, and never on an edge: the page shows the digit that the tables do."""
    if value is None:
        return None
    shown = round(value, 1)
    return round(min(max(value, shown - 0.0499), shown + 0.0499), 4)
