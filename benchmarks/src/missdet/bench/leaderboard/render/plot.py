"""AP50 over the ratio as SVG. It is written as text, so every machine gives the same bytes."""

import math

from missdet.bench.leaderboard.render.boards import Board
from missdet.bench.leaderboard.render.page import TEMPLATES

_PANELS = {"AP50_missing": "Missing classes", "AP50": "All classes"}
_WIDTH, _HEIGHT = 340, 220
_DASHES = {"source": "2 4", "unlabelled": "7 4", "labelled": "none", "oracle": "2 4"}


def plot(board: Board) -> str:
    rows, ratios = board.leaders, list(board.splits)
    curves = {
        score: [
            [
                (ratio, e.mean)
                for ratio, result in row.results.items()
                if (e := result.scores[score])
            ]
            for row in rows
        ]
        for score in _PANELS
    }
    values = [mean for lines in curves.values() for line in lines for _, mean in line] or [0]
    step = 20 if max(values) - min(values) > 60 else 10 if max(values) - min(values) > 20 else 5
    low = step * math.floor(min(min(values), 99) / step)
    high = max(step * math.ceil(max(values) / step), low + step)

    def x(ratio: int) -> str:
        span = ratios[-1] - ratios[0]
        return f"{20 + (_WIDTH - 40) * ((ratio - ratios[0]) / span if span else 0.5):.1f}"

    def y(value: float) -> str:
        return f"{_HEIGHT * (high - value) / (high - low):.1f}"

    return TEMPLATES.get_template("plot.svg").render(
        board=board,
        rows=rows,
        dashes=[_DASHES[row.entry.access] for row in rows],
        panels={
            title: [[(x(ratio), y(mean)) for ratio, mean in line] for line in curves[score]]
            for score, title in _PANELS.items()
        },
        across={ratio: x(ratio) for ratio in ratios},
        up={value: y(value) for value in range(low, high + 1, step)},
        width=_WIDTH,
        height=_HEIGHT,
    )
