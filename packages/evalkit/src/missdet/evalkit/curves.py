"""Precision-recall curves."""

import polars as pl

from missdet.evalkit.matching import TRUE, match
from missdet.evalkit.precision import peaks
from missdet.evalkit.protocols import THRESHOLDS, rules_of
from missdet.splits.dataset import Dataset
from missdet.splits.errors import InputError

_SCHEMA = pl.Schema(
    {"class": pl.String()} | dict.fromkeys(("score", "recall", "precision"), pl.Float64())
)


def precision_recall(
    truth: Dataset, detections: pl.DataFrame, protocol: str = "voc07", *, iou: float = 0.5
) -> pl.DataFrame:
    """`class, score, recall, precision` at each true positive, by falling score within a class.

    Recall and precision are in percent, and are those of the detections down to that one.
    """
    if iou not in THRESHOLDS:
        raise InputError(f"There is no curve at IoU {iou}. Choose 0.5, 0.55 and so on up to 0.95.")
    tables = [_SCHEMA.to_frame()]
    for name, ranking in match(truth, detections, rules_of(protocol)).items():
        outcomes = ranking.outcomes[THRESHOLDS.index(iou)]
        found, counted = peaks(outcomes)
        if len(found):
            scores = detections["score"].gather(ranking.rows[outcomes == TRUE])
            recall, precision = 100 * found / len(ranking.positives), 100 * found / counted
            tables.append(
                pl.DataFrame(
                    dict(zip(_SCHEMA, (name, scores, recall, precision), strict=True))
                ).cast(_SCHEMA)
            )
    return pl.concat(tables)
