"""From a path such as `VOCdevkit/VOC2007@trainval` to a Dataset, whatever its format."""

import logging
from pathlib import Path

from missdet.splits.audit import case_renames
from missdet.splits.cityscapes import is_cityscapes, read_cityscapes
from missdet.splits.coco import choose_file, coco_files, read_coco
from missdet.splits.dataset import Dataset
from missdet.splits.errors import InputError
from missdet.splits.voc import annotation_files, read_voc
from missdet.splits.yolo import YAML_SUFFIXES, find_description, read_yolo

log = logging.getLogger(__name__)


def read(spec: str | Path) -> Dataset:
    """Read a VOC, COCO, YOLO or Cityscapes dataset. `PATH@split` reads one split of it."""
    path, split = locate(str(spec))
    if path.is_file() and path.suffix.lower() in YAML_SUFFIXES:
        dataset = read_yolo(path, path.parent, split)
    elif is_cityscapes(path):
        dataset = read_cityscapes(path, split)
    elif files := annotation_files(path):
        dataset = read_voc(path, files, split)
    elif description := find_description(path):
        dataset = read_yolo(description, path, split)
    elif candidates := coco_files(path):
        dataset = read_coco(choose_file(path, candidates, split))
    else:
        raise InputError(
            f"{path} is not a dataset. Give a VOC folder (with Annotations/ or XML files in it), "
            "a COCO JSON file, a YOLO YAML, a YOLO folder with a YAML or classes.txt, "
            "or a Cityscapes folder (with gtFine/)."
        )
    if renames := case_renames(dataset):
        log.warning(
            "%s: some class names differ only in case, and are kept apart. "
            "The rename %s would merge them.",
            spec,
            renames,
        )
    return dataset


def locate(spec: str) -> tuple[Path, str | None]:
    """The absolute path and the split. A path that exists may itself hold an @."""
    head, _, tail = spec.rpartition("@")
    whole = Path(spec).expanduser()
    if head and not whole.exists() and "/" not in tail:
        path, split = Path(head).expanduser(), tail
    else:
        path, split = whole, None
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path, or put the dataset there.")
    return path.absolute(), split
