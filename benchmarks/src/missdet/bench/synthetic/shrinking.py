"""Smaller copies of photos. This module's code is part of their digest."""

import shutil
from collections.abc import Callable

from PIL import Image

from missdet.splits.images import image_size, load_image

Filter = Callable[[Image.Image], Image.Image]


def write_copy(original: str, path: str, longer_side: int | None, redraw: Filter | None) -> None:
    """Write the photo with no side above `longer_side`, and redrawn if a filter is given."""
    longest = max(image_size(original))
    side = min(longest, longer_side or longest)
    if side == longest and not redraw:
        shutil.copyfile(original, path)
        return
    photo = load_image(original)
    photo.thumbnail((side, side), Image.Resampling.LANCZOS, reducing_gap=None)
    (redraw(photo) if redraw else photo).save(path, "JPEG", quality=95, subsampling=0)
