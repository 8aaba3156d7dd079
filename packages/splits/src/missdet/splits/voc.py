"""Read Pascal VOC: the devkit's layout, or a flat folder of images and XML."""

from functools import partial
from pathlib import Path, PureWindowsPath

import polars as pl
from lxml import etree

from missdet.splits.dataset import BOX_SCHEMA, IMAGE_SCHEMA, Dataset
from missdet.splits.errors import InputError, some
from missdet.splits.images import list_files
from missdet.splits.layout import Layout, Note
from missdet.splits.text import FLAGS, class_name, parse_numbers, read_bytes, read_lines

Children = dict[object, etree._Element]

CLASS_LIST = "missdet-classes.txt"  # ours: VOC cannot name a class that has no box
_LARGEST_XML = 256 << 20
_EDGES = ("xmin", "ymin", "xmax", "ymax")


def voc_layout(root: Path) -> Layout | None:
    """None if `root` has no XML files, in `Annotations` or in itself."""
    for folder in (root / "Annotations", root / "annotations", root):
        if files := list_files(folder, (".xml",)):
            lists = list_files(root / "ImageSets" / "Main", (".txt",))
            # Lists such as cat_train are views of a split, and no splits themselves.
            splits = [name for name in lists if name.partition("_")[2] not in lists]
            return Layout(sorted(splits), partial(_read, root, files, lists))
    return None


def _read(
    root: Path, files: dict[str, str], lists: dict[str, str], split: str | None, note: Note | None
) -> Dataset:
    """Those of `files` that the list `ImageSets/Main/<split>.txt` names, or all of them."""
    if split is not None and split not in lists:
        names = sorted(lists, key=lambda name: ("_" in name, name))  # class lists last
        raise InputError(
            f"{root} has no list ImageSets/Main/{split}.txt. Its lists: {some(names)}."
        )
    chosen = files if split is None else _listed(lists[split], files)

    pictures: dict[str, str] = {}
    for folder in (root, root / "images", root / "JPEGImages"):
        pictures |= list_files(folder)
    parser = etree.XMLParser(
        resolve_entities=False, remove_blank_text=True, remove_comments=True, collect_ids=False
    )
    images, boxes = [], []
    for stem, file in chosen.items():
        try:
            annotation = _parse(file, parser)
            fields = _children(annotation)
            size = _size(fields, file)
            boxes += [(stem, *_box(node, file)) for node in annotation.iterchildren("object")]
        except InputError as error:
            if not note:
                raise
            note("unreadable annotation", str(error))
            continue
        picture = pictures.get(stem) or _named_picture(_text(fields, "filename"), pictures, files)
        images.append((stem, picture, *size))
    if note and split is None:
        paired = {image[1] for image in images}
        for stem, picture in pictures.items():
            if stem not in files and picture not in paired:
                note("image without annotation", picture)
    table = pl.DataFrame(boxes, BOX_SCHEMA, orient="row")
    listed = read_lines(root / CLASS_LIST) if (root / CLASS_LIST).is_file() else []
    classes = [*(class_name(name) for _, name in listed), *table["label"].unique().sort()]
    return Dataset.build(pl.DataFrame(images, IMAGE_SCHEMA, orient="row"), table, classes)


def _listed(path: str, files: dict[str, str]) -> dict[str, str]:
    listed = {}
    for number, line in read_lines(path):
        stem, *mark = line.rsplit(maxsplit=1)
        if line in files or mark not in (["1"], ["+1"], ["0"], ["-1"]):
            stem = line  # an id may hold spaces, and may even end in " 1"
        elif mark == ["-1"]:  # in a class's own list: not of that class
            continue
        if stem not in files:
            raise InputError(
                f"{path}, line {number}: there is no annotation {stem}.xml. "
                "Add the file or remove the line."
            )
        listed[stem] = files[stem]
    if not listed:
        raise InputError(f"{path} selects no image. List one image id on each line.")
    return listed


def _parse(file: str, parser: etree.XMLParser) -> etree._Element:
    try:
        annotation = etree.fromstring(read_bytes(file, _LARGEST_XML), parser)
    except etree.XMLSyntaxError as error:
        raise InputError(f"{file} is not valid XML: {error.msg}. Repair or remove it.") from None
    if annotation.tag != "annotation":
        raise InputError(
            f"{file} starts with <{annotation.tag}>, not VOC's <annotation>. "
            "Export it as Pascal VOC, or move it out of the folder."
        )
    return annotation


def _children(node: etree._Element) -> Children:
    """Direct children only: a person's <part> has a name and a box of its own."""
    return {child.tag: child for child in node}


def _text(fields: Children, tag: str) -> str:
    return (fields[tag].text or "").strip() if tag in fields else ""


def _named_picture(filename: str, pictures: dict[str, str], files: dict[str, str]) -> str | None:
    """The image that <filename> names, unless it belongs to another annotation."""
    if filename and pictures:
        name = PureWindowsPath(filename)
        for stem in (name.name, name.stem):
            if stem in pictures and stem not in files:
                return pictures[stem]
    return None


def _size(fields: Children, file: str) -> tuple[float, float] | tuple[None, None]:
    if "size" in fields:
        sides = _children(fields["size"])
        words = (_text(sides, "width") or "0", _text(sides, "height") or "0")
        width, height = parse_numbers(words, file, fields["size"].sourceline)
        if width > 0 and height > 0:
            return width, height
    return None, None


def _box(node: etree._Element, file: str) -> tuple[str, float, float, float, float, bool, bool]:
    fields = _children(node)
    label = class_name(_text(fields, "name"))
    edges = {edge.tag: edge.text or "" for edge in fields.get("bndbox", ())}
    if not label or len(fields["name"]):
        raise InputError(
            f"{file}, line {node.sourceline}: give this object a <name> in plain text."
        )
    try:
        words = [edges[edge] for edge in _EDGES]
    except KeyError as error:
        raise InputError(
            f"{file}, line {node.sourceline}: this {label} has no <{error.args[0]}> in a <bndbox>. "
            "Complete or remove the object."
        ) from None
    xmin, ymin, xmax, ymax = parse_numbers(words, file, fields["bndbox"].sourceline)
    difficult = _text(fields, "difficult").lower()
    if difficult not in FLAGS:
        raise InputError(
            f"{file}, line {node.sourceline}: <difficult> is {difficult!r}. Write 0 or 1."
        )
    return label, xmin - 1, ymin - 1, xmax, ymax, FLAGS[difficult], False
