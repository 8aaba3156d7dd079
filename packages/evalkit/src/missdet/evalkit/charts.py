"""Charts of class counts, of the boxes' fates and of precision against recall."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from missdet.evalkit.counts import boxes_to_find, class_counts
from missdet.evalkit.curves import precision_recall
from missdet.evalkit.fates import FATES, fate_counts
from missdet.evalkit.figures import BLUE, COLOURS, GREEN, ORANGE, PINK, RED, SKY, literal, tidy
from missdet.evalkit.precision import envelope
from missdet.splits.dataset import Dataset
from missdet.splits.errors import InputError, some

MOST_CLASSES = 500
MOST_CURVES = 100
_FATE_COLOURS = dict(zip(FATES, (GREEN, PINK, ORANGE, "0.8"), strict=True))


def plot_counts(sets: Mapping[str, Dataset], missing: Iterable[str] = ()) -> Figure:
    """A panel of bars for each set, on its own scale: every class's boxes, and images within them.

    The `missing` classes are shaded. `named_sets` makes `sets` from a split.
    """
    counts = class_counts(sets)
    classes = counts["class"].to_list()
    figure = _figure(1.2 + 2.1 * len(sets), classes)
    panels = figure.subplots(1, len(sets), sharey=True, squeeze=False)[0]
    for axes, (name, dataset) in zip(panels, sets.items(), strict=True):
        boxes, images = (counts[f"{name} {unit}"].to_list() for unit in ("boxes", "images"))
        bars = axes.barh(range(len(classes)), boxes, 0.72, color=SKY)
        axes.barh(range(len(classes)), images, 0.72, color=BLUE)
        axes.bar_label(bars, [f"{count:,}" for count in boxes], padding=2, fontsize=7)
        axes.set_title(f"{literal(name, 24)}\n{len(dataset):,} images", fontsize=9)
        axes.set_xlim(0, 1.25 * max([1, *boxes]))
        axes.locator_params("x", nbins=3, integer=True)
    keys = [Patch(color=SKY, label="boxes"), Patch(color=BLUE, label="images that hold them")]
    _finish(figure, list(panels), classes, set(missing), keys)
    return figure


def plot_fates(fates: pl.DataFrame, missing: Iterable[str] = ()) -> Figure:
    """The share of each class's boxes that met each fate in `box_fates`, and the top confusions."""
    counts = fate_counts(fates)
    classes = counts["class"].to_list()
    figure = _figure(8.5, classes)
    axes = figure.subplots()
    left = np.zeros(len(classes))
    for fate, colour in _FATE_COLOURS.items():
        shares = 100 * (counts[fate] / counts["boxes"]).to_numpy()
        axes.barh(range(len(classes)), shares, 0.72, left, color=colour)
        left += shares
    axes.set_xlim(0, 100)
    axes.set_xlabel("% of the class's boxes", fontsize=8)
    notes = axes.secondary_yaxis("right")
    notes.set_yticks(range(len(classes)), [literal(t or "", 50) for t in counts["taken for"]])
    notes.tick_params(labelsize=7, length=0, labelcolor="0.3")
    notes.spines[:].set_visible(False)
    axes.annotate("taken for", (1, 1), (4, 2), "axes fraction", "offset points", fontsize=8)
    keys = [Patch(color=colour, label=fate) for fate, colour in _FATE_COLOURS.items()]
    _finish(figure, [axes], classes, set(missing), keys)
    return figure


def plot_curves(
    truth: Dataset,
    detections: Mapping[str, pl.DataFrame],
    protocol: str = "voc07",
    *,
    iou: float = 0.5,
    classes: Iterable[str] | None = None,
    missing: Iterable[str] = (),
) -> Figure:
    """A panel for each class with boxes to find, and in it each named set's precision envelope."""
    boxes = boxes_to_find(truth, protocol)
    names = list(dict.fromkeys(boxes if classes is None else classes))
    if unknown := [name for name in names if name not in boxes]:
        raise InputError(f"There is no box of {some(unknown)}. Choose from {some(boxes, 30)}.")
    if not 1 <= len(names) <= MOST_CURVES:
        raise InputError(f"A figure holds 1 to {MOST_CURVES} classes, not {len(names)}. Name some.")
    columns = min(len(names), max(5, math.ceil(math.sqrt(len(names)))))
    rows = math.ceil(len(names) / columns)
    figure = Figure((max(2 * columns + 0.5, 4), 1.8 * rows + 0.9), layout="constrained")
    panels, missing = {}, set(missing)
    for place, name in enumerate(names):
        panels[name] = axes = figure.add_subplot(rows, columns, place + 1)
        axes.set(xlim=(0, 100), ylim=(0, 103), xticks=(0, 50, 100), yticks=(0, 50, 100))
        note = f"{boxes[name]:,}, missing" if name in missing else f"{boxes[name]:,}"
        axes.set_title(
            f"{literal(name, 16)} ({note})", size=9, color=RED if name in missing else "k"
        )
        if place % columns == 0:
            axes.set_ylabel("precision, %", fontsize=8)
        if place + columns >= len(names):
            axes.set_xlabel("recall, %", fontsize=8)
        tidy(axes, "xy")
    keys = []
    for number, (label, table) in enumerate(detections.items()):
        turn, place = divmod(number, len(COLOURS))
        colour, dashes = COLOURS[place], (0, [(), (4, 2), (1, 1)][turn % 3])
        # Without the space, a label that starts with _ would be left out.
        keys.append(Line2D([], [], color=colour, linestyle=dashes, label=f" {literal(label)}"))
        points = precision_recall(truth, table, protocol, iou=iou)
        for (name,), curve in points.filter(pl.col("class").is_in(names)).group_by("class"):
            recall, best = curve["recall"], envelope(curve["precision"].to_numpy())
            x, y = [0, *recall, recall[-1]], [*best, 0, 0]
            panels[name].step(x, y, where="post", color=colour, linestyle=dashes)
    figure.suptitle(f"{protocol} at IoU {iou:g}; boxes to find in brackets", fontsize=9)
    figure.legend(handles=keys, loc="outside lower center", ncols=4, frameon=False, fontsize=8)
    return figure


def _figure(width: float, classes: list[str]) -> Figure:
    if not 1 <= len(classes) <= MOST_CLASSES:
        raise InputError(
            f"A chart holds 1 to {MOST_CLASSES} classes, and there are {len(classes):,}. "
            "Use the table instead."
        )
    return Figure((width, 1.3 + 0.21 * len(classes)), layout="constrained")


def _finish(
    figure: Figure, panels: list[Axes], classes: list[str], missing: set[str], keys: list[Patch]
) -> None:
    """Name the rows, shade those of the missing classes, and add the legend."""
    shaded = [row for row, name in enumerate(classes) if name in missing]
    for axes in panels:
        tidy(axes)
        axes.tick_params("y", length=0)
        for row in shaded:
            axes.axhspan(row - 0.5, row + 0.5, color=RED, alpha=0.12, linewidth=0, zorder=0)
    panels[0].set_yticks(range(len(classes)), [literal(name) for name in classes])
    panels[0].set_ylim(len(classes) - 0.5, -0.5)
    for row in shaded:
        panels[0].get_yticklabels()[row].set(color=RED, fontweight="bold")
    if shaded:
        keys = [*keys, Patch(color=RED, alpha=0.12, linewidth=0, label="missing class")]
    figure.legend(
        handles=keys, loc="outside lower center", ncols=len(keys), frameon=False, fontsize=8
    )
