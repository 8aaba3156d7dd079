"""Images of more than 8 bits a sample, brought to 8. Their files seldom say what is white."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.TiffImagePlugin import BITSPERSAMPLE, PLANAR_CONFIGURATION

_DEPTHS = (8, 10, 12, 14, 16)  # of the sensors whose data is stored in 16 bits or as floats
_STUCK = 1e-3  # the largest share of an image that may be stuck at the top of 16 bits
_OVERSHOOT = 0.25  # how far resampling may carry floats past black or white, as a share of white
_LEAST_BRIGHTEST = 16  # below this, floats past 1 are as likely radiance or depth as grey levels


def is_deep(image: Image.Image) -> bool:
    """For an image that is open, and not yet loaded."""
    colour = ";16" in _raw_mode(image) and image.format in ("PNG", "TIFF")
    return image.mode[0] in "IF" or colour or _in_planes(image)


def to_8_bits(image: Image.Image, path: str | Path) -> Image.Image:
    """Raises ValueError where the values fit no usual range."""
    if image.mode[0] in "IF":
        grey = np.asarray(image)
        return Image.fromarray(_scaled(grey))
    if _in_planes(image):  # Pillow decodes only the high bytes of these, and only if compressed
        if image.info.get("compression") == "raw" or np.asarray(image)[..., :3].max() < 64:
            raise ValueError("its 16-bit colours are in separate planes; save it interleaved")
        return image
    # Of 16-bit colour Pillow keeps each sample's high byte. Told the other order, it keeps the low.
    raw = _raw_mode(image)
    with Image.open(path) as again:
        if raw.startswith("LA"):  # it has no other order for these, so take the four bytes apart
            _set_raw_mode(again, "RGBA")
            low = np.asarray(again)[..., [1, 1, 1, 3]]
        else:
            _set_raw_mode(again, raw[:-1] + ("L" if raw.endswith("B") else "B"))
            low = np.asarray(again)
    pixels = np.array(image)
    pixels[..., :3] = _scaled((pixels.astype(np.uint16) << 8 | low)[..., :3])
    return Image.frombytes(image.mode, image.size, pixels.tobytes())


def _scaled(values: NDArray[Any]) -> NDArray[np.uint8]:
    return (values * (255 / _white(values))).round().clip(0, 255).astype(np.uint8)


def _white(values: NDArray[Any]) -> int:
    stuck = values == 2**16 - 1
    if 0 < stuck.mean() < _STUCK:  # a sensor's dead pixels say nothing of its range
        values = values[~stuck]
    least, most = float(values.min()), float(values.max())
    if not np.isfinite([least, most]).all():
        raise ValueError("some of its values are not numbers")
    fractions = values.dtype.kind == "f" and (most <= 1 or bool((values % 1).any()))
    slack = _OVERSHOOT if fractions else 0
    if fractions and least >= -slack and most <= 1 + slack:
        return 1
    if fractions and most < _LEAST_BRIGHTEST:
        raise _no_range(least, most)
    if not fractions and _is_widened(values, least, most):
        return 2**16 - 1
    for white in (2**bits - 1 for bits in _DEPTHS):
        if least >= -slack * white and most <= (1 + slack) * white:
            return white
    raise _no_range(least, most)


def _is_widened(values: NDArray[Any], least: float, most: float) -> bool:
    """Whether 8 bits were stretched or shifted to fill 16, so that dark is truly dark."""
    if least < 0 or not 255 < most < 2**16:
        return False
    whole = values.astype(np.uint16)
    return not (whole % 257).any() or not (whole % 256).any()


def _no_range(least: float, most: float) -> ValueError:
    return ValueError(
        f"its values go from {least:g} to {most:g}, which is neither 0 to 1 nor a range of 8 to "
        "16 bits; save it with 8"
    )


def _in_planes(image: Image.Image) -> bool:
    tags = getattr(image, "tag_v2", {})
    return tags.get(PLANAR_CONFIGURATION) == 2 and 16 in tags.get(BITSPERSAMPLE, ())


def _raw_mode(image: Any) -> str:
    arguments = image.tile[0][3] if getattr(image, "tile", None) else ""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _set_raw_mode(image: Any, mode: str) -> None:
    image.tile = [
        tile._replace(args=(mode, *tile.args[1:]) if isinstance(tile.args, tuple) else mode)
        for tile in image.tile
    ]
