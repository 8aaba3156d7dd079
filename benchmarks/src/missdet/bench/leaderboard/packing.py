"""An entry's detections: made compact without changing any AP, and stored as Parquet."""

import io
from pathlib import Path

import numpy as np
import polars as pl

from missdet.bench.leaderboard.entry import read_limited
from missdet.evalkit.matching import SCHEMA, TRUE, Outcomes, checked, match
from missdet.evalkit.protocols import THRESHOLDS, rules_of
from missdet.splits import Dataset, InputError
from missdet.splits.dataset import CORNERS
from missdet.splits.relabelling import box_counts

PER_BOX, AT_LEAST = 20, 500
"""A class keeps its detections down to its last hit. The misses after that add nothing to any AP,
and fill it up only to PER_BOX for each of its boxes, or to AT_LEAST."""

MOST_ROWS = 2_000_000


def pack_detections(detections: pl.DataFrame, truth: Dataset, protocol: str, where: str) -> bytes:
    """Every detection that stays keeps its rank, and its outcome at every IoU threshold."""
    table = checked(truth, detections, where).sort("score", descending=True, maintain_order=True)
    quotas = {name: max(PER_BOX * boxes, AT_LEAST) for name, boxes in box_counts(truth).items()}
    outcomes = _outcomes(table, truth, protocol)
    rank, hit = pl.int_range(pl.len()), pl.lit(pl.Series((outcomes == TRUE).any(0)))
    marked = table.with_columns(rank=rank, hit=hit)
    last_hit = pl.col("rank").filter("hit").max().over("label").fill_null(-1)
    quota = pl.col("label").replace_strict(quotas, return_dtype=pl.Int64)
    kept = marked.select((pl.col("rank") <= last_hit) | (rank.over("label") < quota)).to_series()
    table, outcomes = table.filter(kept), outcomes[:, kept.to_numpy()]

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
