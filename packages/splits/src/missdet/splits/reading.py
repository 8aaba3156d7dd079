"""From a path such as `VOCdevkit/VOC2007@trainval` to a Dataset, whatever its format."""

import logging
import os
from pathlib import Path

from missdet.splits.audit import case_renames
from missdet.splits.cityscapes import cityscapes_layout
from missdet.splits.coco import coco_layout
from missdet.splits.cvat import cvat_layout
from missdet.splits.dataset import Dataset
from missdet.splits.errors import InputError, some
from missdet.splits.labelme import labelme_layout
from missdet.splits.layout import Layout, Parsed, Place
from missdet.splits.photo_art import photo_art_layout
from missdet.splits.voc import voc_layout
from missdet.splits.yolo import yolo_layout

log = logging.getLogger(__name__)

_BY_FOLDER = (cityscapes_layout, photo_art_layout)  # no stray file looks like these
_BY_FILES = {
    voc_layout: {".xml"},
    yolo_layout: {".yaml", ".yml", ".txt", ".names", ".labels"},
    coco_layout: {".json"},
    cvat_layout: {".xml"},
    labelme_layout: {".json"},
}


def read(spec: str | Path, *, parsed: Parsed | None = None) -> Dataset:
    """Read a dataset in any of the formats.

    `PATH@split` reads one split of it, and `PATH::FOLDER` says where its images are. Calls that
    share a dict as `parsed` do not parse a VOC or labelme file again for another split.
    """
    path, split = locate(spec)
    layout = find_layout(spec, parsed)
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


def find_layout(spec: str | Path, parsed: Parsed | None = None) -> Layout:
    """The dataset, in whichever format it is.

    Where files of several formats lie together, it is the first in `_BY_FILES` that labels at least
    half as many images as any other. So a stray file decides nothing.
    """
    path, split = locate(spec)
    place = Place(path, image_folder(spec), {} if parsed is None else parsed)
    layouts, faults = list[Layout](), []
    for recognise in _BY_FOLDER:
        if layout := recognise(place):
            return layout
    for recognise, suffixes in _BY_FILES.items():
        try:
            if suffixes & place.suffixes and (layout := recognise(place)):
                layouts.append(layout)
        except InputError as fault:
            faults.append(fault)
    layouts.sort(key=lambda layout: (split not in (None, *layout.splits), layout.nested))
    later = [_labelled_images(layout) for layout in layouts[1:]]
    if layouts and not faults and not any(later):
        return layouts[0]
    counts = [*map(_labelled_images, layouts[:1]), *later]
    if any(counts):
        pairs = list(zip(layouts, counts, strict=True))
        chosen = next(layout for layout, count in pairs if 2 * count >= max(counts))
        if others := [layout.format for layout, count in pairs if count and layout is not chosen]:
            log.warning(
                "%s: reading it as %s, and not its %s files.", path, chosen.format, others[0]
            )
        return chosen
    if faults:
        raise faults[0]
    raise NotADatasetError(
        f"{path} is not a dataset. Give a folder of VOC's XML or labelme's JSON files, a COCO or "
        "CVAT file, a YOLO YAML, a YOLO folder with a YAML or classes.txt, or a Cityscapes folder "
        "(with gtFine/)."
    )


def _labelled_images(layout: Layout) -> int:
    try:
        return layout.read(None, lambda kind, line: None).boxes["image"].n_unique()
    except InputError:
        return 0


def _parts(spec: str | Path) -> tuple[str, str]:
    """The dataset with its split, and the folder of its images or nothing."""
    # Not pathlib, which raises on an unknown user, a long name or a closed folder.
    whole = os.path.expanduser(spec)  # noqa: PTH111
    head, _, tail = whole.rpartition("::")
    named = head and not any(
        os.access(each, os.F_OK) for each in (whole, whole.rpartition("@")[0]) if "::" in each
    )
    return (head, os.path.expanduser(tail)) if named else (whole, "")  # noqa: PTH111


def image_folder(spec: str | Path) -> Path | None:
    """The folder after `::`, if there is one."""
    if not (folder := _parts(spec)[1]):
        return None
    if not os.path.isdir(folder):  # noqa: PTH112
        raise InputError(f"There is no folder of images {folder}. Write DATASET@SPLIT::FOLDER.")
    return Path(folder).absolute()


def within(root: Path, spec: str | Path) -> str:
    """The same dataset, with its relative paths taken to start from `root`."""
    return "::".join(str(root / part) for part in _parts(spec) if part) or str(root)


def locate(spec: str | Path) -> tuple[Path, str | None]:
    """The absolute path and the split. A path that exists may itself hold an @."""
    whole = _parts(spec)[0]
    head, _, tail = whole.rpartition("@")
    has_split = head and "/" not in tail and not os.access(whole, os.F_OK)
    path, split = (head, tail) if has_split else (whole, None)
    if not os.access(path, os.F_OK):
        raise InputError(f"{path} does not exist. Check the path, or put the dataset there.")
    if not os.access(path, os.R_OK):
        raise InputError(f"{path} cannot be opened. Check its permissions.")
    return Path(path).absolute(), split
