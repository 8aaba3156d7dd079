"""Average precision from matched detections."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from missdet.evalkit.matching import IGNORED, TRUE, match
from missdet.evalkit.protocols import PROTOCOLS, THRESHOLDS, Protocol
from missdet.evalkit.scores import Scores
from missdet.splits.dataset import Dataset
from missdet.splits.errors import InputError


def score(truth: Dataset, detections: pl.DataFrame, protocol: str = "voc07") -> Scores:
    """Score a table of `image, label, score, x1, y1, x2, y2`, in the pixels of `truth`'s boxes.

    Difficult and crowd boxes need not be found, and a hit on one counts neither way.
    """
    if protocol not in PROTOCOLS:
        raise InputError(f"Unknown AP protocol {protocol!r}. Choose from {', '.join(PROTOCOLS)}.")
    rules = PROTOCOLS[protocol]
    matches = match(truth, detections, rules.strict)
    per_class = {}
    for index in np.flatnonzero(matches.positives):
        outcomes = matches.outcomes[:, matches.starts[index] : matches.starts[index + 1]]
        ap = [100 * average_precision(row, matches.positives[index], rules) for row in outcomes]
        per_class[truth.classes[index]] = {
            "AP50": ap[THRESHOLDS.index(0.5)],
            "AP75": ap[THRESHOLDS.index(0.75)],
            "AP": sum(ap) / len(ap),
        }
    return Scores(protocol, per_class)


def average_precision(outcomes: NDArray[np.int8], positives: int, rules: Protocol) -> float:
    """AP from 0 to 1 for one class's ranked outcomes, given the number of boxes to find."""
    # Precision peaks only at true positives, so the envelope needs no other point.
    ranks = np.flatnonzero(outcomes[outcomes != IGNORED] == TRUE) + 1
    found = np.arange(1, len(ranks) + 1)
    envelope = np.maximum.accumulate((found / ranks)[::-1])[::-1]
    if rules.recalls is None:
        return float(envelope.sum() / positives)
    reached = np.searchsorted(found / positives, rules.recalls)
    return float(np.append(envelope, 0)[reached].mean())
