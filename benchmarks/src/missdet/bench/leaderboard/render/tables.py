"""A track's boards as Markdown, LaTeX and CSV."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from missdet.bench.leaderboard.entry import MEANS, SCORES
from missdet.bench.leaderboard.intervals import SeedMean
from missdet.bench.leaderboard.render.boards import SEES, Board, Result, Row
from missdet.evalkit.tables import escaped, format_table
from missdet.splits.text import read_bytes

LEGEND = (
    "Scores are in percent: the mean ± the sample standard deviation over n seeds. A gain is in "
    "points of AP50 over the runs of the base that it grew from. With two seeds or more it has a "
    "95% interval for test images and seeds together; † marks one whose seeds are not paired. "
    "Compare only methods that see the same data."
)
_HEADS = {"AP50": "All", "AP50_kept": "Kept", "AP50_missing": "Missing", "AP75": "AP75"}


def _score(found: SeedMean | None) -> str:
    if found is None:
        return ""
    return f"{found.mean:.1f}" + ("" if found.spread is None else f" ± {found.spread:.1f}")


def _gain(result: Result, score: str) -> str:
    if (found := result.gains[score]) is None:
        return ""
    ends = "" if found.low is None else f" [{found.low:+z.1f}, {found.high:+z.1f}]"
    text = f"{found.mean:+z.1f}{ends}".replace("-", "−")
    if result.gain_n == 1 or result.gain_n != result.n:
        text += f" (n = {result.gain_n})"
    return text if result.paired else f"{text} †"


def _name(board: Board, row: Row) -> str:
    words = [row.label]
    if row.entry.trained == "elsewhere":
        words.append("trained elsewhere")
    if pretraining := board.other_pretraining(row):
        words.append(f"pretraining: {pretraining}")
    return ", ".join(words)


def _pretraining(board: Board) -> str:
    return f"Pretraining: {board.pretraining or 'not known'}, unless a row names another."


def _ranking(board: Board, ratio: int) -> pl.DataFrame:
    return pl.DataFrame(
        {"Method": _name(board, row), "Sees": SEES[row.entry.access]}
        | {head: _score(result.scores[score]) for score, head in _HEADS.items()}
        | {
            "n": ", ".join(filter(None, [str(result.n), result.trouble])),
            "Base": row.base.name if row.base else "",
            "Gain, all": _gain(result, "AP50"),
            "Gain, missing": _gain(result, "AP50_missing"),
            "Minutes": "" if result.seconds is None else f"{result.seconds / 60:.1f}",
        }
        for row, result in board.ranked(ratio)
    )


def _overview(board: Board) -> pl.DataFrame:
    def cell(result: Result | None) -> str:
        if result is None:
            return ""
        means = (f"{e.mean:.1f}" if (e := result.scores[score]) else "-" for score in MEANS)
        figures = " / ".join(means) if result.n else ""
        return ", ".join(filter(None, [figures, result.trouble]))

    return pl.DataFrame(
        {"Method": _name(board, row), "Sees": SEES[row.entry.access]}
        | {board.ratio_name(ratio): cell(row.results.get(ratio)) for ratio in board.splits}
        for row in board.rows
    )


def _sources(board: Board) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "Method": _name(board, row),
            "Authors": row.entry.credit.authors,
            "Pretraining": row.entry.pretraining,
            "Hardware": "; ".join(row.entry.hardware),
            "Command": row.entry.command,
        }
        for row in board.rows
    )


def markdown(boards: Sequence[Board], plot: str) -> str:
    first = boards[0].first
    blocks = [
        f"# {escaped(first.track, 'markdown')}",
        f"{first.test.images:,} test images, protocol {escaped(first.protocol, 'markdown')}. "
        + LEGEND,
        f"![AP50 over the share of missing classes]({plot})",
    ]
    for board in boards:
        blocks += [f"## {escaped(board.first.detector, 'markdown')}"]
        blocks += [escaped(_pretraining(board), "markdown")]
        blocks += ["AP50 over all / kept / missing classes:", format_table(_overview(board))]
        for ratio in board.splits:
            gone = escaped(board.missing_text(ratio), "markdown")
            blocks += [f"### {board.ratio_name(ratio)}", f"Missing classes: {gone}."]
            blocks += [format_table(_ranking(board, ratio))]
        blocks += ["### Sources", format_table(_sources(board))]
    return "\n\n".join(block.rstrip() for block in blocks) + "\n"


def latex(boards: Sequence[Board]) -> str:
    blocks = ["% Needs \\usepackage{booktabs} and \\usepackage{graphicx}."]
    for board in boards:
        for ratio in board.splits:
            caption = f"{board.title}, {board.ratio_name(ratio)}, {board.first.protocol}."
            caption += f" {LEGEND} {_pretraining(board)}"
            blocks.append(
                f"\\begin{{table*}}\n\\caption{{{escaped(caption, 'latex')}}}\n"
                f"\\resizebox{{\\linewidth}}{{!}}{{%\n"
                f"{format_table(_ranking(board, ratio), 'latex').rstrip()}}}\n\\end{{table*}}"
            )
    return "\n\n".join(blocks) + "\n"


def csv(boards: Sequence[Board]) -> str:
    """A row for each entry and ratio. An interval goes from `low` to `high`, within ± `margin`."""
    rows = [
        _record(row, ratio, result)
        for board in boards
        for ratio in board.splits
        for row, result in board.ranked(ratio)
    ]
    return format_table(pl.DataFrame(rows, infer_schema_length=None), "csv", decimals=2)


def _record(row: Row, ratio: int, result: Result) -> dict[str, object]:
    entry = row.entry
    record: dict[str, object] = {"track": entry.track, "on": entry.on, "detector": entry.detector}
    record |= {"method": entry.name, "settings": entry.changes, "missing": ratio}
    record |= {"access": entry.access, "trained": entry.trained}
    record |= {"n": result.n, "trouble": result.trouble}
    for score in SCORES:
        found = result.scores[score]
        record |= {score: found and found.mean, f"{score}_spread": found and found.spread}
        if score in MEANS:
            record[f"{score}_margin"] = found and found.margin
    record |= {"base": row.base and row.base.name, "paired": row.base and str(result.paired)}
    for score, found in result.gains.items():
        record[f"{score}_gain"] = found and found.mean
        record[f"{score}_gain_margin"] = found and found.margin
    record |= {"seconds": result.seconds, "command": entry.command}
    record |= {"pretraining": entry.pretraining, "gain_n": result.gain_n}
    means = {score: result.scores[score] for score in MEANS}
    for name, found in (means | {f"{k}_gain": v for k, v in result.gains.items()}).items():
        record |= {f"{name}_low": found and found.low, f"{name}_high": found and found.high}
    return (record | {"experiment": entry.experiment}) if entry.experiment else record


def is_table(file: Path) -> bool:
    """Whether a CSV or LaTeX file begins as ours do."""
    start = {".csv": b"track,on,detector,method,", ".tex": b"% Needs \\usepackage{booktabs} and"}
    return file.suffix in start and read_bytes(file).startswith(start[file.suffix])
