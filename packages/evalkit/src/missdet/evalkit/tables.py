"""Tables as plain text, Markdown, CSV and LaTeX. A name stays text in each, whatever it holds."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from missdet.splits.errors import InputError

STYLES = {".txt": "text", ".md": "markdown", ".csv": "csv", ".tex": "latex"}

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")
_MARKDOWN = str.maketrans(
    {char: f"\\{char}" for char in "\\`*_[]|"} | {char: f"&#{ord(char)};" for char in "&<>~$"}
)
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*`"}  # `\\` would take a [ or a * that follows it
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"±": r"$\pm$", "−": "$-$", "×": r"$\times$", "†": r"\dag{}", "λ": r"$\lambda$"}
)


def format_table(
    table: pl.DataFrame,
    style: str = "markdown",
    *,
    decimals: int = 1,
    bold: Collection[tuple[int, str]] = (),
) -> str:
    """The table as `text`, `markdown`, `csv` or `latex` (a tabular that needs booktabs).

    Floats get `decimals` places, and null and NaN are left empty. `bold` names cells by (row,
    column), for Markdown and LaTeX. Columns of numbers, or of text such as `41.2 ± 0.3`, align
    right. In CSV, text that a spreadsheet would take for a formula gets a leading apostrophe, so
    keep negative numbers in numeric columns.
    """
    if style not in STYLES.values():
        raise InputError(f"Unknown table style {style!r}. Use {', '.join(STYLES.values())}.")
    rows = [[escaped(name, style) for name in table.columns]]
    rows += [[_cell(value, style, decimals) for value in row] for row in table.iter_rows()]
    if style == "csv":
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
        return text.getvalue()

    strong = {"markdown": "**{}**", "latex": r"\textbf{{{}}}"}.get(style, "{}")
    for row, name in bold:
        if cell := rows[row + 1][column := table.get_column_index(name)]:
            rows[row + 1][column] = strong.format(cell)
    right = [_holds_figures(column) for column in table]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    layout = list(zip(widths, right, strict=True))
    head, *body = (
        [f"{cell:{'>' if r else '<'}{w}}" for cell, (w, r) in zip(row, layout, strict=True)]
        for row in rows
    )
    if style == "text":
        lines = ["  ".join(row).rstrip() for row in (head, *body)]
    elif style == "markdown":
        rule = ["-" * (w - 1) + (":" if r else "-") for w, r in layout]
        lines = [f"| {' | '.join(row)} |" for row in (head, rule, *body)]
    else:
        top, *rest = (" & ".join(row) + r" \\" for row in (head, *body))
        begin = rf"\begin{{tabular}}{{{''.join('r' if r else 'l' for r in right)}}}"
        lines = [begin, r"\toprule", top, r"\midrule", *rest, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines) + "\n"


def write_table(
    table: pl.DataFrame,
    path: str | Path,
    *,
    decimals: int = 1,
    bold: Collection[tuple[int, str]] = (),
) -> None:
    """Write `format_table` in the style of the path's suffix: .txt, .md, .csv or .tex."""
    with writing(path, STYLES) as file:
        text = format_table(table, STYLES[file.suffix.lower()], decimals=decimals, bold=bold)
        file.write_text(text, encoding="utf-8")


@contextmanager
def writing(path: str | Path, suffixes: Collection[str]) -> Iterator[Path]:
    """The path, with its folder made. A wrong suffix or a failure to write is an InputError."""
    file = Path(path).expanduser()
    if file.suffix.lower() not in suffixes:
        raise InputError(f"{path} has no known suffix. End it with {', '.join(suffixes)}.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        yield file
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Choose another.") from None


def _cell(value: object, style: str, decimals: int) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if not isinstance(value, int | float):
        return escaped(str(value), style)
    number = f"{value:z.{decimals}f}" if isinstance(value, float) else str(value)
    return number.replace("-", "$-$") if style == "latex" else number


def escaped(text: str, style: str) -> str:
    """Text as one line that stays text in that style, in a table or outside one."""
    text = _CONTROL.sub(" ", text)
    if style == "csv":
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    if style == "latex":
        return re.sub("-(?=-)", "-{}", text.translate(_LATEX))
    return text.translate(_MARKDOWN) if style == "markdown" else text


def _holds_figures(column: pl.Series) -> bool:
    if column.dtype != pl.String:
        return column.dtype.is_numeric()
    return bool(column.str.contains(r"^[\[(]?[-+−]?\d+\.\d").any())
