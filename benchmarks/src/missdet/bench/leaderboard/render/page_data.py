"""The boards as the JSON that the page's script draws."""

import json
import re
from collections import Counter
from collections.abc import Mapping

from missdet.bench.config import Table
from missdet.bench.leaderboard.intervals import SeedMean
from missdet.bench.leaderboard.render import tables
from missdet.bench.leaderboard.render.boards import MEAN, Board, Row, View
from missdet.bench.leaderboard.render.explanations import about_methods, about_track
from missdet.bench.leaderboard.render.links import Links
from missdet.bench.leaderboard.render.results import Result


def board_data(board: Board, links: Links, own: bool) -> Table:
    first, leaders = board.first, set(map(id, board.leaders))
    rows, seen = dict[int, Table](), Counter[str]()
    for row in board.rows:
        seen[row.label] += 1
        rows[id(row)] = _row(row, links) | {
            "id": row.label if seen[row.label] == 1 else f"{row.label} #{seen[row.label]}",
            "plotted": id(row) in leaders,
            "pretraining": board.other_pretraining(row),
            "results": {},
        }
    splits = {}
    for view in board.views:
        # The page makes a file of the rows that it shows from these lines.
        csv = tables.ranking_csv(board, view).removesuffix("\n").split("\n")
        latex = re.sub(" +", " ", tables.ranking_latex(board, view)).split("\n")
        start, end = latex.index(r"\midrule") + 1, latex.index(r"\bottomrule")
        around = {"csv": (csv[:1], []), "tex": ([tables.PREAMBLE, *latex[:start]], latex[end:])}
        splits[view] = _split(board, view) | {"around": around}
        lines = zip(board.ranked(view), csv[1:], latex[start:end], strict=True)
        for (row, result), record, line in lines:
            rows[id(row)]["results"][view] = _result(result) | {"csv": record, "tex": line}
    return {
        "title": board.title,
        "about": about_track(first, own),
        "on": first.on,
        "protocol": first.protocol,
        "pretraining": board.pretraining,
        "classes": first.classes,
        "test": vars(first.test),
        "splits": splits,
        "rows": list(rows.values()),
    }


def _split(board: Board, view: View) -> Table:
    ratios = board.ratios_of(view)
    gone = {name for ratio in ratios for name in board.splits[ratio].missing_classes}
    sets = {} if view == MEAN else board.splits[ratios[0]].sets
    return {
        "name": board.ratio_name(view),
        "missing": sorted(gone),
        "missing_text": board.missing_text(view),
        "sets": {name: vars(facts) for name, facts in sets.items()},
    }


def _row(row: Row, links: Links) -> Table:
    entry, credit, methods = row.entry, row.entry.credit, about_methods(row.entry)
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
        "shared": row.shared_device,
        "base": row.base and row.base.name,
        "methods": [method._asdict() for method in methods],
        "searched": " ".join(
            [row.label, credit.authors, credit.paper, *(m.paper for m in methods)]
        ),
        "facts": [(name, links.parts(text)) for name, text in facts.items() if text],
        "command": entry.command,
        "settings": {name: json.dumps(value) for name, value in entry.settings.items()},
    }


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
