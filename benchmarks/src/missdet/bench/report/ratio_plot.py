"""AP50 over the share of missing classes, for all, kept and missing classes."""

import math

from matplotlib.figure import Figure

from missdet.bench.report.means import GROUPS, row_means
from missdet.bench.report.rows import ResultTable
from missdet.evalkit.figures import COLOURS, literal, tidy

MOST_ROWS = 24
_MARKERS = "osD^v"  # five against eight colours, so no two rows look alike
_DASHES = {"source": ":", "unlabelled": "--", "labelled": "-", "oracle": "-."}


def plot_ratios(table: ResultTable) -> Figure:
    """A line for each row, with a bar for each 95% interval and a gap where it has no score."""
    rows, ratios = table.rows[:MOST_ROWS], list(table.splits)
    labels = [f" {literal(table.label(row), 70)}" for row in rows]  # a leading _ would hide one
    columns = max(1, min(4, 130 // (max(map(len, labels)) + 8)))
    figure = Figure((9, 3 + 0.18 * math.ceil(len(rows) / columns)), layout="constrained")
    panels = dict(
        zip(GROUPS, figure.subplots(1, len(GROUPS), sharex=True, sharey=True), strict=True)
    )
    apart = 0.025 * (ratios[-1] - ratios[0]) / math.sqrt(len(rows) * len(ratios))
    for number, (row, label) in enumerate(zip(rows, labels, strict=True)):
        found = [row_means(table.at([ratio]), row).figures for ratio in ratios]
        across = [ratio + apart * (number - (len(rows) - 1) / 2) for ratio in ratios]
        colour = COLOURS[number % len(COLOURS)]
        for group, axes in panels.items():
            means = [each[group] for each in found]
            axes.plot(
                across,
                [each.mean if each else math.nan for each in means],
                color=colour,
                linestyle=_DASHES[row.first.access],
                marker=_MARKERS[number % len(_MARKERS)],
                markersize=3.5,
                linewidth=1.2,
                label=label,
            )
            for x, each in zip(across, means, strict=True):
                if each and each.low is not None and each.high is not None:
                    axes.vlines(x, each.low, each.high, color=colour, linewidth=0.8, alpha=0.5)
    for group, axes in panels.items():
        axes.set_title(f"{group.capitalize()} classes", fontsize=9)
        axes.set_xticks(ratios)
        axes.set_xlabel("classes missing in the target, %", fontsize=8)
        tidy(axes, "y")
    panels["all"].set_ylabel("AP50, %", fontsize=8)
    figure.legend(
        handles=list(panels["all"].lines),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=8,
        handlelength=3,
    )
    return figure


def ratios_caption(table: ResultTable) -> str:
    text = f"{table.title}: AP50 over the ratio, as the mean over seeds with its 95% interval."
    if len(table.rows) > MOST_ROWS:
        text += f" These are the first {MOST_ROWS} rows; choose others with --methods."
    return text
