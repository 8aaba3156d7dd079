"""An entry's detections: cut, rounded and stored as Parquet. Only what is stored gets scored."""

import io
import math
from pathlib import Path

import polars as pl

from missdet.bench.leaderboard.entry import read_limited
from missdet.evalkit.matching import SCHEMA, checked
from missdet.splits import Dataset, InputError
from missdet.splits.dataset import CORNERS
from missdet.splits.relabelling import box_counts

PER_BOX, AT_LEAST = 20, 500
"""A class keeps its best PER_BOX detections for each of its boxes, past which precision is
under 5%, and never fewer than AT_LEAST."""


def _quotas(truth: Dataset) -> dict[str, int]:
    return {name: max(PER_BOX * boxes, AT_LEAST) for name, boxes in box_counts(truth).items()}


def _grid(truth: Dataset) -> float:
    """In pixels: the largest power of two within 1/64 of the median box's shorter side."""
    sides = pl.min_horizontal(pl.col("x2") - pl.col("x1"), pl.col("y2") - pl.col("y1"))
    return 2.0 ** math.floor(math.log2(max(truth.boxes.select(sides.median()).item() or 1, 1) / 64))


def pack_detections(detections: pl.DataFrame, truth: Dataset, where: str) -> bytes:
    detections = checked(truth, detections, where)
    score, grid = pl.col("score"), _grid(truth)
    quota = pl.col("label").replace_strict(_quotas(truth), return_dtype=pl.Int64)
    table = (
        # Under the VOC rules equal scores keep their order, so rounding them changes no rank.
        detections.sort(score, descending=True, maintain_order=True)
        .filter(pl.int_range(pl.len()).over("label") < quota)
        .with_columns((pl.col(CORNERS) / grid).round() * grid, score.round_sig_figs(3))
        .cast({pl.Float64: pl.Float32})
    )
    table.write_parquet(content := io.BytesIO(), compression_level=15, statistics=False)
    return content.getvalue()


def unpack_detections(content: bytes, truth: Dataset, where: str) -> pl.DataFrame:
    most = sum(_quotas(truth).values())
    try:
        # A small file can hold very many rows, so count them before they are loaded.
        stored = pl.scan_parquet(io.BytesIO(content))
        if (rows := stored.select(pl.len()).collect().item()) > most:
            raise InputError(f"{where} has {rows:,} detections, past the limit of {most:,}.")
        return checked(truth, stored.select(SCHEMA.names()).collect(), where)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{where} is damaged ({reason}). Submit the entry again.") from None


def read_packed(file: Path, truth: Dataset) -> pl.DataFrame:
    return unpack_detections(read_limited(file), truth, str(file))
