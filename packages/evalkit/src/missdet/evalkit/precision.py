"""Precision and its average, from one class's ranked outcomes."""

import numpy as np

from missdet.evalkit.matching import IGNORED, TRUE, Outcomes
from missdet.evalkit.overlaps import Floats, Indices
from missdet.evalkit.protocols import Protocol


def peaks(outcomes: Outcomes) -> tuple[Indices, Indices]:
    """At each true positive, how many there have been, and among how many detections that count.

    Precision peaks only at true positives, so its envelope needs no other point.
    """
    true, ignored = np.flatnonzero(outcomes == TRUE), np.flatnonzero(outcomes == IGNORED)
    return np.arange(1, len(true) + 1), true + 1 - np.searchsorted(ignored, true)


def envelope(precision: Floats) -> Floats:
    """The best precision from each point on, along the last axis."""
    return np.maximum.accumulate(precision[..., ::-1], axis=-1)[..., ::-1]


def average_precision(
    found: Indices, counted: Indices, positives: Indices | int, rules: Protocol
) -> Floats:
    """AP [...] in percent, from `peaks` [..., K] and the number of boxes to find [..., 1]."""
    covered = found / np.maximum(positives, 1)
    if rules.recalls is not None:  # the share of the protocol's points that this recall reaches
        covered = np.searchsorted(rules.recalls, covered, side="right") / len(rules.recalls)
    best = envelope(found / np.maximum(counted, 1))
    return 100 * (best * np.diff(covered, prepend=0)).sum(axis=-1)
