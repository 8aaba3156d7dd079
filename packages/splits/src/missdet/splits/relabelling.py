"""Renaming and filtering classes, with counts of what that removed."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from missdet.splits.dataset import Dataset
from missdet.splits.errors import InputError, some


@dataclass(frozen=True)
class Changes:
    """Boxes renamed and boxes removed, by class, and the images that lost their last box."""

    renamed: dict[str, int]
    removed: dict[str, int]
    emptied: int

    def __str__(self) -> str:
        renamed, removed = (
            f"{sum(boxes.values()):,} boxes"
            + (f" ({', '.join(f'{name} {n:,}' for name, n in boxes.items())})" if boxes else "")
            for boxes in (self.renamed, self.removed)
        )
        return f"renamed {renamed}; removed {removed}, which emptied {self.emptied:,} images"


@dataclass(frozen=True)
class Relabelling:
    """First `rename`, then keep only `classes`; `drop_empty` drops the images that this empties."""

    rename: Mapping[str, str] = field(default_factory=dict)
    classes: tuple[str, ...] | None = None
    drop_empty: bool = False

    def require_known(self, datasets: Iterable[Dataset]) -> None:
        """Refuse a name that none of the datasets has: most likely a slip of the pen."""
        before = sorted({name for dataset in datasets for name in dataset.classes})
        after = sorted({self.rename.get(name, name) for name in before})
        for option, names, known in (
            ("--rename", self.rename, before),
            ("--classes", self.classes or (), after),
        ):
            if unknown := [name for name in names if name not in known]:
                raise InputError(
                    f"{option}: there is no class {some(unknown)}. Choose from {some(known, 30)}."
                )

    def apply(self, dataset: Dataset) -> tuple[Dataset, Changes]:
        """The relabelled dataset, and what changed."""
        renamed = dataset.rename(self.rename)
        kept = renamed if self.classes is None else renamed.keep_classes(self.classes)
        emptied = set(renamed.boxes["image"].unique()) - set(kept.boxes["image"].unique())
        changes = Changes(
            {old: n for old, n in box_counts(dataset).items() if old in self.rename},
            dict(Counter(box_counts(renamed)) - Counter(box_counts(kept))),
            len(emptied),
        )
        if self.drop_empty:
            kept = kept.subset(set(kept.images["id"]) - emptied)
        return kept, changes


def box_counts(dataset: Dataset) -> dict[str, int]:
    """The number of boxes of each class, in the dataset's order."""
    counted = dict(dataset.boxes["label"].value_counts().iter_rows())
    return {name: counted.get(name, 0) for name in dataset.classes}
