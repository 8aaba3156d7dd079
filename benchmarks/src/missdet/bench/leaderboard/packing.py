"""An entry's detections: made compact, and stored as Parquet."""

import io
from bisect import bisect_left
from pathlib import Path

import numpy as np
import polars as pl

from missdet.bench.leaderboard.entry import MOST_BYTES, read_limited
from missdet.evalkit.matching import SCHEMA, TRUE, Outcomes, Ranking, checked, match
from missdet.evalkit.overlaps import Floats
from missdet.evalkit.precision import average_precision, peaks
from missdet.evalkit.protocols import THRESHOLDS, Protocol, rules_of
from missdet.splits import Dataset, InputError
from missdet.splits.dataset import CORNERS
from missdet.splits.relabelling import box_counts

PER_BOX, AT_LEAST = 20, 500
"""A class keeps its detections down to its last hit. The misses after that add nothing to any AP,
and fill it up only to PER_BOX for each of its boxes, or to AT_LEAST."""

LOSS = 0.09
MOST_ROWS = 2_000_000


def pack_detections(detections: pl.DataFrame, truth: Dataset, protocol: str, where: str) -> bytes:
    """Every detection that stays keeps its rank, and its outcome at every IoU threshold.

    Only where that would pass MOST_BYTES, a class loses its last hits, worth up to LOSS of any AP.
    """
    table = checked(truth, detections, where).sort("score", descending=True, maintain_order=True)
    rules, counts = rules_of(protocol), box_counts(truth)
    rankings = match(truth, table, rules)
    for loss in 0, LOSS:
        kept = np.zeros(len(table), bool)
        for name, ranking in rankings.items():
            least = 0 if loss else max(PER_BOX * counts[name], AT_LEAST)
            kept[ranking.rows[: max(least, _needed(ranking, rules, loss))]] = True
        if len(content := _parquet(table.filter(kept), truth, protocol)) <= MOST_BYTES:
            break
    return content


def _needed(ranking: Ranking, rules: Protocol, loss: float) -> int:
    """How many of a class's best detections give its AP at each threshold, less `loss` at most."""
    last_hit = int(np.flatnonzero((ranking.outcomes == TRUE).any(0)).max(initial=-1)) + 1
    if not loss:
        return last_hit

    def ap(count: int) -> Floats:
        boxes = len(ranking.positives)
        rows = ranking.outcomes[:, :count]
        return np.array([average_precision(*peaks(row), boxes, rules) for row in rows])

    least = ap(last_hit) - loss
    return bisect_left(range(last_hit), True, key=lambda count: bool((ap(count) >= least).all()))


def _parquet(table: pl.DataFrame, truth: Dataset, protocol: str) -> bytes:
    outcomes = _outcomes(table, truth, protocol)
    table = _with_rounded_corners(table, outcomes, truth, protocol)
    scores = table["score"].cast(pl.Float32)
    if scores.n_unique() == table["score"].n_unique() and scores.is_finite().all():
        table = table.with_columns(scores)
    table.write_parquet(content := io.BytesIO(), compression_level=15, statistics=False)
    return content.getvalue()


def _outcomes(table: pl.DataFrame, truth: Dataset, protocol: str) -> Outcomes:
    """[thresholds, rows]."""
    outcomes = np.empty((len(THRESHOLDS), len(table)), np.int8)
    for ranking in match(truth, table, rules_of(protocol)).values():
        outcomes[:, ranking.rows] = ranking.outcomes
    return outcomes


def _with_rounded_corners(
    exact: pl.DataFrame, outcomes: Outcomes, truth: Dataset, protocol: str
) -> pl.DataFrame:
    """To a power of two within 1/64 of the box's shorter side, unless that changes an outcome."""
    side = pl.min_horizontal(pl.col("x2") - pl.col("x1"), pl.col("y2") - pl.col("y1"))
    grid = 2 ** (side.clip(1) / 64).log(2).floor()
    rounded = [((pl.col(name) / grid).round() * grid).alias(name) for name in CORNERS]
    keep = pl.Series("keep", np.zeros(len(exact), bool))
    # The detections that changed go back first, and then their rivals for the same boxes.
    rivals = pl.col("keep").any().over("image", "label")
    for widened in pl.col("keep"), rivals, rivals:
        table = exact.with_columns(
            pl.when(keep).then(name).otherwise(value).alias(name)
            for name, value in zip(CORNERS, rounded, strict=True)
        )
        changed = (_outcomes(table, truth, protocol) != outcomes).any(0)
        if not changed.any():
            return table
        keep |= exact.with_columns(keep=changed).with_columns(keep=widened)["keep"]
    return exact


def unpack_detections(content: bytes, truth: Dataset, where: str) -> pl.DataFrame:
    try:
        # A small file can hold very many rows, so count them before they are loaded.
        stored = pl.scan_parquet(io.BytesIO(content))
        if (rows := stored.select(pl.len()).collect().item()) > MOST_ROWS:
            raise InputError(f"{where} has {rows:,} detections, past the limit of {MOST_ROWS:,}.")
        return checked(truth, stored.select(SCHEMA.names()).collect(), where)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{where} is damaged ({reason}). Submit the entry again.") from None


def read_packed(file: Path, truth: Dataset) -> pl.DataFrame:
    return unpack_detections(read_limited(file), truth, str(file))
