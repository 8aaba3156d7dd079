"""Boxes of a whole image set, as columns of tensors: the form in which a step stores them."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from missdet.adapters.imagesets import ImageSet, Objects
from missdet.adapters.inference import Visit

BoxTable = dict[str, Tensor]
"""A row for each box, on the CPU. `image` indexes the set, and `xyxy` is in the picture's frame."""


def tabulate(visit: Visit, filled: Tensor, xyxy: Tensor, **columns: Tensor) -> BoxTable:
    """The filled [B, M] slots of a batch's boxes and of other [B, M, ...] columns."""
    row, slot = filled.nonzero().T
    padded = {"xyxy": xyxy * visit.scale, **columns}
    return {"image": visit.places[row].cpu()} | {k: x[row, slot].cpu() for k, x in padded.items()}


def joined(tables: Iterable[BoxTable]) -> BoxTable:
    parts = list(tables)
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def rows(table: BoxTable, chosen: Tensor) -> BoxTable:
    return {name: column[chosen] for name, column in table.items()}


def labelled_by(table: BoxTable, images: ImageSet, keep_empty: bool = False) -> ImageSet:
    """The images that have a box in the table, or all, with its `label` and any `weight`."""
    table = rows(table, table["image"].argsort(stable=True))
    owners = table["image"].numpy()
    places = np.arange(len(images)) if keep_empty else np.unique(owners)
    starts = owners.searchsorted(places)
    columns = table["xyxy"], table["label"], table.get("weight", torch.ones(len(table["label"])))
    objects = zip(*(np.split(column.numpy(), starts)[1:] for column in columns), strict=True)
    return ImageSet(
        [images.pictures[at] for at in places.tolist()], [Objects(*each) for each in objects]
    )
