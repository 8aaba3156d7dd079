"""Detection annotations in, missing-class splits out."""

from typing import TYPE_CHECKING

from missdet.splits.errors import InputError
from missdet.splits.lazy import lazy_exports
from missdet.splits.ratios import missing_classes, parse_matrix

if TYPE_CHECKING:
    from missdet.splits.audit import bad_boxes, wrong_sizes
    from missdet.splits.building import build, convert
    from missdet.splits.checking import Report, check
    from missdet.splits.dataset import Dataset, join
    from missdet.splits.manifest import Manifest, read_manifest
    from missdet.splits.partition import Split, split
    from missdet.splits.reading import read
    from missdet.splits.relabelling import Relabelling
    from missdet.splits.rules import choose_missing, random_control
    from missdet.splits.writing import write
else:
    __getattr__ = lazy_exports(
        __name__,
        audit=["bad_boxes", "wrong_sizes"],
        building=["build", "convert"],
        checking=["Report", "check"],
        dataset=["Dataset", "join"],
        manifest=["Manifest", "read_manifest"],
        partition=["Split", "split"],
        reading=["read"],
        relabelling=["Relabelling"],
        rules=["choose_missing", "random_control"],
        writing=["write"],
    )

__all__ = [
    "Dataset",
    "InputError",
    "Manifest",
    "Relabelling",
    "Report",
    "Split",
    "bad_boxes",
    "build",
    "check",
    "choose_missing",
    "convert",
    "join",
    "missing_classes",
    "parse_matrix",
    "random_control",
    "read",
    "read_manifest",
    "split",
    "write",
    "wrong_sizes",
]
