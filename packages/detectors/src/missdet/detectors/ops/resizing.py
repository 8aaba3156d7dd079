"""The size at which a detector sees an image. It is in whole numbers, which an export can trace."""

from typing import Any

from torch import sym_max, sym_min


def scaled_size(width: float, height: float, short: int, long: int) -> tuple[int, int]:
    """The width and height with a short side of `short`, unless the long one would pass `long`."""
    least, most = sym_min(width, height), sym_max(width, height)

    def scaled(side: float) -> int:
        by_short = (2 * side * short + least) // (2 * least)  # rounded half up
        by_long = (2 * side * long + most) // (2 * most)
        size: Any = sym_max(1, sym_min(by_short, by_long))
        return int(size) if isinstance(size, float) else size

    return scaled(width), scaled(height)


def padded(side: int, multiple: int) -> int:
    return (side + multiple - 1) // multiple * multiple
