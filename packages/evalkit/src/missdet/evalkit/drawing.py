"""Detections drawn on their images, beside the ground truth."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from missdet.evalkit.figures import BLUE, GREEN, PINK, RED, literal
from missdet.evalkit.matching import FALSE, IGNORED, TRUE, checked, match, needless
from missdet.evalkit.protocols import Protocol, rules_of
from missdet.splits.audit import wrong_sizes
from missdet.splits.dataset import CORNERS, Dataset
from missdet.splits.errors import InputError, some
from missdet.splits.images import load_image

log = logging.getLogger(__name__)

MOST_IMAGES = 50
_MOST_BOXES = 100  # in one panel
_PANEL = 3.2  # inches across
_GREY = "#777777"
_OUTCOMES = {TRUE: GREEN, FALSE: RED, IGNORED: _GREY}


def draw_detections(
    truth: Dataset,
    detections: Mapping[str, pl.DataFrame],
    images: Iterable[str] | int = 4,
    *,
    missing: Iterable[str] = (),
    min_score: float = 0.5,
    protocol: str = "voc07",
) -> Figure:
    """A row for each image: its ground truth, then a panel for each named set of detections.

    `images` gives ids, or how many to choose. The choice looks at the ground truth alone, so it
    favours no method: it takes images that show the `missing` classes (without any, all classes)
    in turn. Detections from `min_score` up are drawn, coloured by their outcome at IoU 0.5.
    """
    missing, rules = list(missing), rules_of(protocol)
    ids = _choose(truth, images, missing, rules) if isinstance(images, int) else list(images)
    if not 1 <= len(ids) <= MOST_IMAGES:
        raise InputError(f"A figure holds 1 to {MOST_IMAGES} images, not {len(ids)}. Name some.")
    shown = truth.subset(ids).with_sizes()
    if absent := shown.images.filter(pl.col("path").is_null())["id"].to_list():
        raise InputError(f"There is no image file for {some(absent)}. Choose other images.")
    if distorted := wrong_sizes(shown).filter(~pl.col("reduced"))["id"].to_list():
        log.warning("%s: the file is drawn at its stated size, not its own.", some(distorted))

    kind = pl.when(needless(rules)).then(pl.lit(_GREY)).when(pl.col("label").is_in(missing))
    colour = kind.then(pl.lit(PINK)).otherwise(pl.lit(BLUE))
    columns = [("ground truth", shown.boxes.with_columns(text="label", colour=colour))]
    for name, table in detections.items():
        table = checked(truth, table, name).filter(pl.col("image").is_in(ids))
        columns.append((name, _judged(shown, table.filter(pl.col("score") >= min_score), rules)))

    files = {stem: rest for stem, *rest in shown.images.iter_rows()}
    shapes = [min(files[stem][2] / files[stem][1], 1.25) for stem in ids]
    size = (max(_PANEL * len(columns) + 0.3, 6.7), sum(_PANEL * s + 0.1 for s in shapes) + 0.6)
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(len(ids), len(columns), squeeze=False, height_ratios=shapes)
    for row, stem in zip(grid, ids, strict=True):
        path, width, height = files[stem]
        picture = load_image(path)
        picture.thumbnail((1000, 1000))
        for axes, (_, boxes) in zip(row, columns, strict=True):
            axes.imshow(picture, extent=(0, width, height, 0))
            axes.set(xticks=[], yticks=[], xlim=(0, width), ylim=(height, 0), frame_on=False)
            _draw(axes, boxes.filter(pl.col("image") == stem).tail(_MOST_BOXES), width, height)
        row[0].set_ylabel(literal(stem, 20), fontsize=7, color="0.4")
    for axes, (name, _) in zip(grid[0], columns, strict=True):
        axes.set_title(literal(name), fontsize=10)
    keys = {"truth": BLUE} | ({"missing class": PINK} if missing else {})
    keys |= {"correct": GREEN, "false": RED, "ignored": _GREY}
    handles = [Patch(color=colour, label=text) for text, colour in keys.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False, fontsize=8)
    return figure


def _choose(truth: Dataset, count: int, missing: list[str], rules: Protocol) -> list[str]:
    """Images with a file: each wanted class's first, then each one's second, then any others."""
    present = truth.images.drop_nulls("path")["id"]
    if present.is_empty():
        raise InputError("The ground truth has no image files. Put them beside its annotations.")
    boxes = (
        truth.subset(present).keep_classes(missing or truth.classes).boxes.filter(~needless(rules))
    )
    turns: dict[str, int] = {}
    seen: Counter[str] = Counter()
    for image, label in boxes.select("image", "label").iter_rows():
        if image not in turns:
            turns[image] = seen[label]
            seen[label] += 1
    return sorted(present, key=lambda image: turns.get(image, len(present)))[: max(count, 0)]


def _judged(truth: Dataset, detections: pl.DataFrame, rules: Protocol) -> pl.DataFrame:
    """The detections by rising score, each with its `text` and `colour`."""
    colours = pl.Series([RED] * detections.height, dtype=pl.String)
    for ranking in match(truth, detections, rules).values():
        if len(ranking.rows):
            colours.scatter(ranking.rows, [_OUTCOMES[outcome] for outcome in ranking.outcomes[0]])
    texts = [f"{label} {score:.2f}" for label, score in detections["label", "score"].iter_rows()]
    return detections.with_columns(colour=colours, text=pl.Series(texts)).sort("score")


def _draw(axes: Axes, boxes: pl.DataFrame, width: float, height: float) -> None:
    for text, colour, x1, y1, x2, y2 in boxes.select("text", "colour", *CORNERS).iter_rows():
        axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=colour, lw=1.4))
        late = x1 > 0.8 * width  # a label there would run off the right edge
        axes.text(
            min(x2, width) if late else max(x1, 0),
            max(y1, 0),
            literal(text),
            color="white",
            fontsize=6,
            ha="right" if late else "left",
            va="bottom" if y1 > 0.04 * max(width, height) else "top",
            bbox={"facecolor": colour, "linewidth": 0, "pad": 0.8},
            clip_on=True,
            in_layout=False,
        )
