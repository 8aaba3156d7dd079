"""How many boxes and images each class has in each of several sets."""

from collections.abc import Mapping

import polars as pl

from missdet.evalkit.matching import needless
from missdet.evalkit.protocols import rules_of
from missdet.splits.dataset import Dataset
from missdet.splits.partition import Split
from missdet.splits.ratios import alphabetical


def named_sets(parts: Split, test: Dataset | None = None) -> dict[str, Dataset]:
    """S1, S2, T1, T2 and, if given, test: what `class_counts` and `plot_counts` take."""
    sets = {"S1": parts.s1, "S2": parts.s2, "T1": parts.t1, "T2": parts.t2}
    return sets if test is None else sets | {"test": test}


def boxes_to_find(truth: Dataset, protocol: str) -> dict[str, int]:
    """The number of boxes behind each class's AP, for the classes that have any."""
    wanted = truth.boxes.filter(~needless(rules_of(protocol)))
    counts = dict(wanted["label"].value_counts().iter_rows())
    return {name: counts[name] for name in truth.classes if name in counts}


def class_counts(sets: Mapping[str, Dataset]) -> pl.DataFrame:
    """A row for each `class` in alphabetical order, with `SET boxes` and `SET images` columns.

    Difficult and crowd boxes count, as they do when the sets are split.
    """
    classes = alphabetical(name for dataset in sets.values() for name in dataset.classes)
    table = pl.DataFrame({"class": classes}, {"class": pl.String})
    for name, dataset in sets.items():
        counts = dataset.boxes.group_by(pl.col("label").alias("class")).agg(
            pl.len().cast(pl.Int64).alias(f"{name} boxes"),
            pl.col("image").n_unique().cast(pl.Int64).alias(f"{name} images"),
        )
        table = table.join(counts, on="class", how="left", maintain_order="left")
    return table.fill_null(0)
