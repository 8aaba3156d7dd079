"""Read labelme: a JSON file of shapes for each image."""

import math
from collections import defaultdict
from itertools import islice
from typing import Any

from missdet.splits.errors import InputError
from missdet.splits.layout import Layout, Place
from missdet.splits.per_image import Annotation, PerImage
from missdet.splits.shapes import Corners, extent
from missdet.splits.text import class_name, mentions, read_json

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_SNIFFED = 10  # files, of which one must be labelme's


def labelme_layout(place: Place) -> Layout | None:
    """None unless the folder has JSON files with `shapes`."""
    files = place.files(".json")
    spread = islice(sorted(files.values()), 0, None, max(1, len(files) // _SNIFFED))
    if not any(mentions(file, "shapes") for file in spread):
        return None
    return PerImage("labelme", place.path, place.images, files, place.once(_annotation)).layout()


def _annotation(file: str) -> Annotation | None:
    content = read_json(file)
    if not isinstance(content, dict) or "shapes" not in content:
        return None
    parts, unboxed = defaultdict(list), []
    try:
        for place, shape in enumerate(content["shapes"]):
            label, kind = class_name(shape["label"]), shape.get("shape_type") or "polygon"
            if not label.encode():
                raise ValueError
            if kind in _WITHOUT_AREA:
                unboxed.append(f"the {kind} {label!r}")
                continue
            # Polygons of one label and group are the visible parts of one object.
            group = shape.get("group_id") if kind == "polygon" else None
            parts[label, f"shape {place}" if group is None else group].append(_corners(shape, kind))
        width, height = (float(content.get(side) or 0) for side in ("imageWidth", "imageHeight"))
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise InputError(
            f"{file}: give each of its `shapes` a `label`, and `points` as pairs of finite "
            "numbers. Saving it again in labelme does that."
        ) from None
    boxes = [
        (label, *extent(sum(found, ())[::2], sum(found, ())[1::2]), False, False)
        for (label, _), found in parts.items()
    ]
    known = width > 0 and height > 0 and math.isfinite(width + height)
    size = (width, height) if known else (None, None)
    return Annotation(str(content.get("imagePath") or ""), size, boxes, unboxed)


def _corners(shape: dict[str, Any], kind: str) -> Corners:
    xs, ys = zip(*((float(x), float(y)) for x, y in shape["points"]), strict=True)
    if len(xs) < 2 or not math.isfinite(sum(xs) + sum(ys)):
        raise ValueError
    if kind == "circle":  # its centre, and a point on its rim
        radius = math.hypot(xs[1] - xs[0], ys[1] - ys[0])
        return xs[0] - radius, ys[0] - radius, xs[0] + radius, ys[0] + radius
    x1, y1, x2, y2 = extent(xs, ys)
    return (x1, y1, x2 + 1, y2 + 1) if kind == "mask" else (x1, y1, x2, y2)  # its last pixel counts
