"""UC3M-LP's licence plates as training, dev and test sets that share no plate."""

from typing import Literal

import polars as pl

from missdet.splits import Dataset, InputError

Role = Literal["train", "dev", "test"]


def select(train: Dataset, val: Dataset, role: Role) -> Dataset:
    """One of the three sets, from the data set's own two lists."""
    photos, held_out = _names(train), pl.col("photo") % 8 == 0
    if role == "train":
        return train.subset(photos.filter(~held_out)["id"])
    if role == "dev":
        unseen = photos.filter(held_out).join(photos.filter(~held_out), on="plate", how="anti")
        return train.subset(unseen["id"])
    return val.subset(_names(val).join(photos, on="plate", how="anti")["id"])


def _names(dataset: Dataset) -> pl.DataFrame:
    """A file is named `<photo>_<two letters><plate>`."""
    parts = pl.col("id").str.extract_groups(r"^(?<photo>\d+)_..(?<plate>.+)$")
    names = dataset.images.select("id", parts.struct.unnest())
    if odd := names.filter(pl.col("photo").is_null())["id"].to_list():
        raise InputError(f"'{odd[0]}' is not named like a UC3M-LP file. Keep the original names.")
    return names.cast({"photo": pl.Int64})
