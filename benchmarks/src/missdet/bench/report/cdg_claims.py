"""The CDG paper's two claims, tested on candidate boxes whose ground truth is known.

One is that the residual follows IoU better than the softmax score does (its Figure 3). The other
is that the margin rule gives better labels than a threshold on that score.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from missdet.evalkit.figures import BLUE, GREEN, tidy
from missdet.evalkit.matching import IGNORED, SCHEMA, TRUE, match
from missdet.evalkit.overlaps import BoxArrays, best_overlaps
from missdet.evalkit.protocols import rules_of
from missdet.splits import Dataset

_MEASURES = {"residual": ("CDG residual", GREEN), "score": ("softmax score", BLUE)}
_MOST_DOTS = 4000


@dataclass(frozen=True)
class Claims:
    overlapping: pl.DataFrame  # the candidates that overlap a true box of their class, with `iou`
    correlations: pl.DataFrame  # `candidates, count, measure, pearson, spearman`
    labels: pl.DataFrame  # `labels, count, precision, recall`, in percent
    curves: dict[str, pl.DataFrame]  # `precision, recall` of the best 0, 1, 2… by each measure

    def __str__(self) -> str:
        residual, score = self.correlations.filter(candidates="overlapping")["pearson"]
        labels = (
            "{labels}: {count:,} labels, precision {precision:.1f}, recall {recall:.1f}".format(
                **row
            )
            for row in self.labels.iter_rows(named=True)
        )
        return (
            f"Over {len(self.overlapping):,} candidates that overlap an object of their class, the "
            f"correlation with IoU is {residual:.2f} for CDG's residual (the nearer to −1, the "
            f"better) and {score:.2f} for the softmax score. {'; '.join(labels)}."
        )


def examine(truth: Dataset, candidates: pl.DataFrame, threshold: float, protocol: str) -> Claims:
    """`candidates` are detections with `residual`, `margin` and `kept`, as `cdg.judge` gives them.

    Softmax labels are the candidates that score above `threshold`, so only the rule differs.
    """
    candidates = candidates.cast(SCHEMA)
    objects = truth.boxes.filter(~pl.col("crowd"))
    iou = best_overlaps(BoxArrays.of(candidates, truth), BoxArrays.of(objects, truth))[1]
    candidates = candidates.with_columns(iou=iou)
    groups = {"overlapping": candidates.filter(pl.col("iou") > 0), "all": candidates}
    correlations = [
        {"candidates": name, "count": len(group), "measure": measure}
        | group.select(
            pearson=pl.corr(measure, "iou"), spearman=pl.corr(measure, "iou", method="spearman")
        )
        .fill_null(float("nan"))
        .row(0, named=True)
        for name, group in groups.items()
        for measure in _MEASURES
    ]

    by_margin = _curve(truth, candidates.sort("kept", "margin", descending=True), protocol)
    by_score = _curve(truth, candidates.sort("score", descending=True), protocol)
    kept, confident = int(candidates["kept"].sum()), int((candidates["score"] > threshold).sum())
    labels = [
        {"labels": name, "count": count} | curve.row(count, named=True)
        for name, curve, count in (
            ("CDG", by_margin, kept),
            (f"softmax above {threshold:g}", by_score, confident),
            ("softmax at CDG's count", by_score, kept),
        )
    ]
    curves = {"residual": by_margin, "score": by_score}
    return Claims(groups["overlapping"], pl.DataFrame(correlations), pl.DataFrame(labels), curves)


def _curve(truth: Dataset, ranked: pl.DataFrame, protocol: str) -> pl.DataFrame:
    """Matching is greedy, so the first n are judged as they would be alone. At IoU 0.5."""
    ranked = ranked.with_columns(score=-pl.int_range(pl.len())).select(SCHEMA.names())
    outcomes, wanted = np.full(len(ranked) + 1, IGNORED), 0
    for ranking in match(truth, ranked, rules_of(protocol)).values():
        outcomes[ranking.rows + 1] = ranking.outcomes[0]
        wanted += len(ranking.positives)
    counts = pl.DataFrame({"true": outcomes == TRUE, "judged": outcomes != IGNORED})
    found = 100 * pl.col("true").cum_sum()
    return counts.select(precision=found / pl.col("judged").cum_sum(), recall=found / wanted)


def plot_claims(claims: Claims) -> Figure:
    """Each measure against IoU, then the precision and recall of the labels that each gives."""
    figure = Figure((11, 3.7), layout="constrained")
    *scatters, last = figure.subplots(1, 3)
    for axes, measure in zip(scatters, _MEASURES, strict=True):
        _scatter(axes, claims, measure)
    for measure, curve in claims.curves.items():
        last.plot(curve["recall"], curve["precision"], color=_MEASURES[measure][1], linewidth=1.2)
    marks = (("o", GREEN), ("s", BLUE), ("D", BLUE))
    for (name, count, *point), (shape, colour) in zip(claims.labels.rows(), marks, strict=True):
        text = f"{name} ({count:,})"
        last.plot(*point[::-1], shape, color=colour, mec="white", label=text, clip_on=False)
    last.set(xlim=(0, 100), ylim=(0, 102), xlabel="recall, %", ylabel="precision, %")
    last.set_title("Labels at IoU 0.5", fontsize=10)
    last.legend(fontsize=8, frameon=False, loc="lower left")
    tidy(last, "xy")
    return figure


def _scatter(axes: Axes, claims: Claims, measure: str) -> None:
    (name, colour), boxes = _MEASURES[measure], claims.overlapping
    dots = boxes.sample(min(len(boxes), _MOST_DOTS), seed=0)
    axes.scatter(dots["iou"], dots[measure], 4, colour, alpha=0.25, linewidths=0, rasterized=True)
    tenth = (pl.col("iou") * 10).floor().clip(0, 9).alias("tenth")
    medians = boxes.group_by(tenth).agg(pl.col("iou", measure).median()).sort("tenth")
    axes.plot(medians["iou"], medians[measure], "k.-", linewidth=1, label="median")
    row = claims.correlations.filter(candidates="overlapping", measure=measure).row(0, named=True)
    axes.set_title("Pearson {pearson:.2f}, Spearman {spearman:.2f}".format(**row), fontsize=10)
    axes.set(xlim=(0, 1), xlabel="IoU with a true box of the class", ylabel=name)
    axes.legend(fontsize=8, frameon=False)
    tidy(axes, "xy")
