"""A track's boards as Markdown, LaTeX and CSV."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from missdet.bench.leaderboard.entry import MEANS, SCORES
from missdet.bench.leaderboard.intervals import SeedMean
from missdet.bench.leaderboard.render.boards import MEAN, SEES, Board, Row, View
from missdet.bench.leaderboard.render.results import Result
from missdet.evalkit.tables import escaped, format_table
from missdet.splits.text import read_bytes

LEGEND = (
    "Scores are in percent: the mean ± the sample standard deviation over n seeds. A gain is in "
    "points of AP50 over the runs of the base that it grew from. With two seeds or more it has a "
    "95% interval for test images and seeds together; † marks one whose seeds are not paired. "
    "Compare only methods that see the same data."
)
MEAN_LEGEND = (
    "For the mean over ratios, each seed's scores are averaged first, so only the seeds that have "
    "every ratio count. Its 95% interval, in brackets, is for the test images and, with two "
    "seeds or more, for the seeds."
)
SHARED_LEGEND = "A time marked shared was measured while other workers used the device."
PREAMBLE = r"% Needs \usepackage{booktabs} and \usepackage{graphicx}."
_HEADS = {"AP50": "All", "AP50_kept": "Kept", "AP50_missing": "Missing", "AP75": "AP75"}


def _score(found: SeedMean | None, interval: bool) -> str:
    if found is None:
        return ""
    if interval and found.low is not None:
        return f"{found.mean:.1f} [{found.low:.1f}, {found.high:.1f}]"
    return f"{found.mean:.1f}" + ("" if found.spread is None else f" ± {found.spread:.1f}")


def _minutes(row: Row, result: Result) -> str:
    if result.seconds is None:
        return ""
    return f"{result.seconds / 60:.1f}" + (" (shared)" if row.shared_device else "")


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


def _notes(board: Board) -> str:
    text = f"Pretraining: {board.pretraining or 'not known'}, unless a row names another."
    return f"{text} {SHARED_LEGEND}" if any(row.shared_device for row in board.rows) else text


def _ranking(board: Board, ratio: View) -> pl.DataFrame:
    return pl.DataFrame(
        {"Method": _name(board, row), "Sees": SEES[row.entry.access]}
        | {head: _score(result.scores[score], ratio == MEAN) for score, head in _HEADS.items()}
        | {
            "n": ", ".join(filter(None, [str(result.n), result.trouble])),
            "Base": row.base.name if row.base else "",
            "Gain, all": _gain(result, "AP50"),
            "Gain, missing": _gain(result, "AP50_missing"),
            "Minutes": _minutes(row, result),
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
        | {board.ratio_name(ratio): cell(row.at(ratio)) for ratio in board.views}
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
        blocks += [escaped(_notes(board), "markdown")]
        blocks += ["AP50 over all / kept / missing classes:", format_table(_overview(board))]
        if board.mean_ratios:
            blocks += [f"### {board.ratio_name(MEAN).capitalize()}", MEAN_LEGEND]
            blocks += [format_table(_ranking(board, MEAN))]
        for ratio in board.splits:
            gone = escaped(board.missing_text(ratio), "markdown")
            blocks += [f"### {board.ratio_name(ratio)}", f"Missing classes: {gone}."]
            blocks += [format_table(_ranking(board, ratio))]
        blocks += ["### Sources", format_table(_sources(board))]
    return "\n\n".join(block.rstrip() for block in blocks) + "\n"


def latex(boards: Sequence[Board]) -> str:
    blocks = [ranking_latex(board, view) for board in boards for view in board.views]
    return "\n\n".join([PREAMBLE, *blocks]) + "\n"


def ranking_latex(board: Board, view: View) -> str:
    words = [f"{board.title}, {board.ratio_name(view)}, {board.first.protocol}.", LEGEND]
    words += [MEAN_LEGEND, _notes(board)] if view == MEAN else [_notes(board)]
    return (
        f"\\begin{{table*}}\n\\caption{{{escaped(' '.join(words), 'latex')}}}\n"
        f"\\resizebox{{\\linewidth}}{{!}}{{%\n"
        f"{format_table(_ranking(board, view), 'latex').rstrip()}}}\n\\end{{table*}}"
    )


def csv(boards: Sequence[Board]) -> str:
    """A row for each entry and ratio. An interval goes from `low` to `high`, within ± `margin`."""
    return _csv(
        _record(row, ratio, result) | _over_ratios(board, row)
        for board in boards
        for ratio in board.splits
        for row, result in board.ranked(ratio)
    )


def ranking_csv(board: Board, view: View) -> str:
    """One ranking alone. For the mean, `missing` lists its ratios."""
    ratios = _joined(board.ratios_of(view))
    return _csv(_record(row, ratios, result) for row, result in board.ranked(view))


def _csv(records: Iterable[dict[str, object]]) -> str:
    return format_table(pl.DataFrame(list(records), infer_schema_length=None), "csv", decimals=2)


def _joined(ratios: Sequence[int]) -> str:
    return ";".join(map(str, ratios))


def _with_intervals(result: Result | None) -> dict[str, SeedMean | None]:
    scores = {score: result.scores[score] if result else None for score in MEANS}
    return scores | {f"{score}_gain": result.gains[score] if result else None for score in MEANS}


def _over_ratios(board: Board, row: Row) -> dict[str, object]:
    """The entry's mean over ratios, which each of its rows repeats."""
    mean = row.mean
    record: dict[str, object] = {"mean_ratios": mean and _joined(board.mean_ratios)}
    record |= {"mean_n": mean and mean.n, "mean_gain_n": mean and mean.gain_n}
    for name, found in _with_intervals(mean).items():
        record[f"mean_{name}"] = found and found.mean
        record[f"mean_{name}_low"] = found and found.low
        record[f"mean_{name}_high"] = found and found.high
    return record


def _record(row: Row, ratio: int | str, result: Result) -> dict[str, object]:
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
    record |= {"seconds": result.seconds, "command": result.command}
    record |= {"pretraining": entry.pretraining, "gain_n": result.gain_n}
    for name, found in _with_intervals(result).items():
        record |= {f"{name}_low": found and found.low, f"{name}_high": found and found.high}
    if entry.experiment:
        record["experiment"] = entry.experiment
    return record | {"shared_device": str(row.shared_device)}


def is_table(file: Path) -> bool:
    """Whether a CSV or LaTeX file begins as ours do."""
    start = {".csv": b"track,on,detector,method,", ".tex": b"% Needs \\usepackage{booktabs} and"}
    return file.suffix in start and read_bytes(file).startswith(start[file.suffix])
