"""Detection annotations in, missing-class splits out."""

from typing import TYPE_CHECKING

from missdet.splits.errors import InputError
from missdet.splits.lazy import lazy_exports
from missdet.splits.ratios import missing_classes, parse_matrix

if TYPE_CHECKING:
    from missdet.splits.audit import bad_boxes, wrong_sizes
    from missdet.splits.dataset import Dataset, join
    from missdet.splits.partition import Split, split
    from missdet.splits.reading import read
else:
    __getattr__ = lazy_exports(
        __name__,
        audit=["bad_boxes", "wrong_sizes"],
        dataset=["Dataset", "join"],
        partition=["Split", "split"],
        reading=["read"],
    )

__all__ = [
    "Dataset",
    "InputError",
    "Split",
    "bad_boxes",
    "join",
    "missing_classes",
    "parse_matrix",
    "read",
    "split",
    "wrong_sizes",
]
