"""From a path such as `VOCdevkit/VOC2007@trainval` to a Dataset, whatever its format."""

import logging
import os
from pathlib import Path

from missdet.splits.audit import case_renames
from missdet.splits.cityscapes import cityscapes_layout
from missdet.splits.coco import coco_layout
from missdet.splits.dataset import Dataset
from missdet.splits.errors import InputError, some
from missdet.splits.layout import Layout
from missdet.splits.photo_art import photo_art_layout
from missdet.splits.voc import voc_layout
from missdet.splits.yolo import yolo_layout

log = logging.getLogger(__name__)


def read(spec: str | Path) -> Dataset:
    """Read a dataset in any of the formats. `PATH@split` reads one split of it."""
    path, split = locate(spec)
    layout = find_layout(path)
    if split is None and len(layout.splits) > 1:
        log.warning(
            "%s: reading every split. Add @SPLIT to the path to read one of %s.",
            path,
            some(layout.splits),
        )
    dataset = layout.read(split, None)
    if renames := case_renames(dataset):
        log.warning(
            "%s: some class names differ only in case, and are kept apart. "
            "The rename %s would merge them.",
            spec,
            renames,
        )
    return dataset


class NotADatasetError(InputError):
    """No format fits a path."""


def find_layout(path: Path) -> Layout:
    """The dataset at `path`, in whichever format it is."""
    for recognise in (cityscapes_layout, photo_art_layout, voc_layout, yolo_layout, coco_layout):
        if layout := recognise(path):
            return layout
    raise NotADatasetError(
        f"{path} is not a dataset. Give a VOC folder (with Annotations/ or XML files in it), "
        "a COCO JSON file, a YOLO YAML, a YOLO folder with a YAML or classes.txt, "
        "or a Cityscapes folder (with gtFine/)."
    )


def locate(spec: str | Path) -> tuple[Path, str | None]:
    """The absolute path and the split. A path that exists may itself hold an @."""
    # Not pathlib, which raises on an unknown user, a long name or a closed folder.
    whole = os.path.expanduser(spec)  # noqa: PTH111
    head, _, tail = whole.rpartition("@")
    has_split = head and "/" not in tail and not os.access(whole, os.F_OK)
    path, split = (head, tail) if has_split else (whole, None)
    if not os.access(path, os.F_OK):
        raise InputError(f"{path} does not exist. Check the path, or put the dataset there.")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} cannot be opened. Check its permissions.")
    return Path(path).absolute(), split
