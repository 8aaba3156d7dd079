"""Read Pascal VOC: the devkit's layout, or any folder of XML files."""

import math
from operator import itemgetter
from typing import Any

from lxml import etree

from missdet.splits.errors import InputError
from missdet.splits.images import list_files
from missdet.splits.layout import SPLIT_NAMES, Layout, Place
from missdet.splits.per_image import Annotation, PerImage
from missdet.splits.shapes import Corners, extent, turned
from missdet.splits.text import FLAGS, class_name, parse_numbers, read_lines
from missdet.splits.xml_files import read_xml, root_tag

Children = dict[object, etree._Element]

CLASS_LIST = "missdet-classes.txt"  # ours: VOC cannot name a class that has no box
_EDGES = itemgetter("xmin", "ymin", "xmax", "ymax")
_BOX_TAGS = ("bndbox", "robndbox", "polygon", "xmin")


def voc_layout(place: Place) -> Layout | None:
    """None if there is no XML file, in `Annotations` or anywhere else in the folder."""
    root = place.path
    for inner in "Annotations", "annotations", "":
        if (files := place.files(".xml", inner)) and not (inner == "" and _is_cvats(files)):
            beside = list_files(root / inner, (".txt",)) if inner else {}
            lists = {n: file for n, file in beside.items() if n.endswith(SPLIT_NAMES)}
            for folder in "ImageSets", "ImageSets/Main":
                lists = list_files(root / folder, (".txt",)) or lists
            listed = read_lines(root / CLASS_LIST) if (root / CLASS_LIST).is_file() else []
            classes = [class_name(name) for _, name in listed]
            elsewhere = sorted({*place.files(".xml").values()} - {*files.values()}) if inner else []
            parse = place.once(_annotation)
            dataset = PerImage(
                "VOC", root / inner, place.images, files, parse, lists, classes, elsewhere
            )
            return dataset.layout()
    return None


def _is_cvats(files: dict[str, str]) -> bool:
    return [*files] == ["annotations"] and root_tag(files["annotations"]) == "annotations"


def _annotation(file: str) -> Annotation | None:
    root = read_xml(file)
    if root.tag == "annotations":
        raise InputError(
            f"{file} starts with <annotations>, not VOC's <annotation>. If it is CVAT's, give "
            "the file itself; else move it out of the folder."
        )
    ours = root.tag == "annotation"
    boxes, fields = [], Children()
    for node in root.iter("object", "filename", "size") if ours else ():
        if (tag := node.tag) == "object":
            boxes += _boxes(node, file)
        elif node.getparent() is root:
            fields[tag] = node
    if not boxes and (box := next(root.iter(*_BOX_TAGS), None)) is not None:
        raise InputError(
            f"{file}, line {box.sourceline}: this <{box.tag}> is not in an <object> of an "
            "<annotation>. Export the file as Pascal VOC."
        )
    return Annotation(_text(fields, "filename"), _size(fields, file), boxes) if ours else None


def _children(node: etree._Element) -> Children:
    """Direct children only: a person's <part> has a name and a box of its own."""
    return {child.tag: child for child in node}


def _text(fields: Children, tag: str) -> str:
    return (fields[tag].text or "").strip() if tag in fields else ""


def _size(fields: Children, file: str) -> tuple[float, float] | tuple[None, None]:
    if "size" in fields:
        sides = {side.tag: (side.text or "").strip() for side in fields["size"]}
        words = (sides.get("width") or "0", sides.get("height") or "0")
        width, height = parse_numbers(words, file, fields["size"].sourceline)
        if width > 0 and height > 0:
            return width, height
    return None, None


def _boxes(node: etree._Element, file: str) -> list[tuple[Any, ...]]:
    """An object's rows of `boxes`: one for each <bndbox>, or else for each other shape."""
    fields = _children(node)
    name, flag, repeats = fields.get("name"), fields.get("difficult"), len(fields) < len(node)
    label = "" if name is None or len(name) else class_name(name.text or "")
    if not label or (repeats and len(node.findall("name")) > 1):
        raise InputError(
            f"{file}, line {node.sourceline}: give this object one <name> in plain text."
        )
    difficult = "" if flag is None else (flag.text or "").strip().lower()
    if difficult not in FLAGS:
        raise InputError(
            f"{file}, line {node.sourceline}: <difficult> is {difficult!r}. Write 0 or 1."
        )
    try:
        if "bndbox" in fields and not repeats and "attributes" not in fields:  # nearly every one
            return [(label, *_upright(fields["bndbox"], file), FLAGS[difficult], False)]
        tag = next(tag for tag in _SHAPES if tag in fields)
        found = [_SHAPES[tag](shape, file) for shape in node.findall(tag)]
    except (KeyError, StopIteration) as error:
        raise InputError(
            f"{file}, line {node.sourceline}: this {label} has no <{(*error.args, 'bndbox')[0]}>. "
            "Complete or remove the object."
        ) from None
    if "attributes" in fields:  # CVAT's
        angle = fields["attributes"].findtext("attribute[name='rotation']/value") or "0"
        found = [turned(box, parse_numbers([angle], file, node.sourceline)[0]) for box in found]
    return [(label, *corners, FLAGS[difficult], False) for corners in found]


def _upright(shape: etree._Element, file: str) -> Corners:
    edges = {edge.tag: edge.text or "" for edge in shape}
    numbers = parse_numbers(_EDGES(edges), file, shape.sourceline)
    if len(edges) > len(numbers):
        angles = [edges[tag] for tag in ("angle", "rotation") if edges.get(tag)]
        if any(parse_numbers(angles, file, shape.sourceline)):
            raise InputError(
                f"{file}, line {shape.sourceline}: this <bndbox> is turned, in degrees or in "
                "radians. Export it as an upright box or a <robndbox>."
            )
    if stated := shape.get("exact"):  # ours. It counts unless the box has been moved since
        exact = parse_numbers(stated.split(), file, shape.sourceline)
        if len(exact) == len(numbers) and whole_pixels(*exact) == tuple(numbers):
            numbers = exact
    xmin, ymin, xmax, ymax = numbers
    return xmin - 1, ymin - 1, xmax, ymax


def whole_pixels(xmin: float, ymin: float, xmax: float, ymax: float) -> tuple[int, ...]:
    """VOC's four numbers, rounded. A box that has an area keeps at least one pixel."""
    left, top = round(xmin), round(ymin)
    right = max(round(xmax), left) if xmax > xmin - 1 else round(xmax)
    bottom = max(round(ymax), top) if ymax > ymin - 1 else round(ymax)
    return left, top, right, bottom


def _rotated(shape: etree._Element, file: str) -> Corners:
    """roLabelImg's centre, size and angle in radians."""
    fields = {field.tag: field.text or "" for field in shape}
    words = [fields[tag] for tag in ("cx", "cy", "w", "h", "angle")]
    x, y, width, height, angle = parse_numbers(words, file, shape.sourceline)
    return turned(
        (x - width / 2, y - height / 2, x + width / 2, y + height / 2), math.degrees(angle)
    )


def _polygon(shape: etree._Element, file: str) -> Corners:
    """Its points are <x1>, <y1> and so on, or an <x> and a <y> in an element each."""
    words = [[n.text or "" for n in shape.iter("*") if n.tag.startswith(axis)] for axis in "xy"]
    if not all(words):
        raise KeyError("x1")
    return extent(*(parse_numbers(each, file, shape.sourceline) for each in words))


_SHAPES = {"bndbox": _upright, "robndbox": _rotated, "polygon": _polygon}
