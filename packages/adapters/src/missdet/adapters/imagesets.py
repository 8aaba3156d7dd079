"""The images and labels that a method is handed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from missdet.adapters.errors import AccessError

_DECODED_BYTES = 2**30


class _Decoded(dict[tuple[str, tuple[int, int]], NDArray[np.uint8]]):
    """Resized images, kept until the room is used up: epochs would flush a cache that evicts."""

    room = _DECODED_BYTES


_decoded = _Decoded()


def forget_decoded() -> None:
    _decoded.clear()
    _decoded.room = _DECODED_BYTES


@dataclass(frozen=True)
class Picture:
    """One image, known by its content rather than by its file's name."""

    digest: str
    size: tuple[float, float]  # width and height of the frame that its boxes are in
    open: Callable[[], Image.Image] = field(repr=False, compare=False)

    def pixels(self, size: tuple[int, int]) -> NDArray[np.uint8]:
        """Read-only [3, height, width] RGB, resized to a width and height."""
        pixels = _decoded.get((self.digest, size))
        if pixels is None:
            resized = self.open().resize(size, Image.Resampling.BILINEAR)
            pixels = np.stack([np.asarray(band) for band in resized.split()])
            pixels.flags.writeable = False
            if _decoded.room >= pixels.nbytes:
                _decoded.room -= pixels.nbytes
                _decoded[self.digest, size] = pixels
        return pixels


class Objects(NamedTuple):
    """One image's labels."""

    xyxy: NDArray[np.float32]  # [N, 4] in the picture's frame
    labels: NDArray[np.int64]  # [N] class indices
    weights: NDArray[np.float32]  # [N]


class ImageSet:
    """Pictures in a fixed order, with each one's objects unless the set is unlabelled."""

    def __init__(self, pictures: Sequence[Picture], objects: Sequence[Objects] | None = None):
        if objects is not None and len(objects) != len(pictures):
            raise ValueError(f"{len(pictures)} pictures came with labels for {len(objects)}")
        self.pictures, self._objects = pictures, objects

    def __len__(self) -> int:
        return len(self.pictures)

    @property
    def labelled(self) -> bool:
        return self._objects is not None

    @property
    def objects(self) -> Sequence[Objects]:
        if self._objects is None:
            raise AccessError("this set has no labels; a method needs access='labelled' for T1's")
        return self._objects

    def select(self, indices: Iterable[int]) -> "ImageSet":
        chosen = list(indices)
        objects = [self.objects[i] for i in chosen] if self.labelled else None
        return ImageSet([self.pictures[i] for i in chosen], objects)


class Data:
    """The sets that a method's access covers. It holds no others; asking for one is an error."""

    def __init__(self, sets: Mapping[str, ImageSet], missing: tuple[int, ...] | None = None):
        self._sets, self._missing = sets, missing

    def _granted(self, name: str, access: str) -> ImageSet:
        if name not in self._sets:
            raise AccessError(f"to see `{name}`, a method must declare access={access!r}")
        return self._sets[name]

    @property
    def source(self) -> ImageSet:
        """S1 and S2 together, labelled."""
        return self._granted("source", "source")

    @property
    def target(self) -> ImageSet:
        """T1, with labels from `labelled` access on. For the oracle, T1 and T2 together."""
        return self._granted("target", "unlabelled")

    @property
    def s1(self) -> ImageSet:
        return self._granted("s1", "labelled")

    @property
    def s2(self) -> ImageSet:
        return self._granted("s2", "labelled")

    @property
    def missing(self) -> tuple[int, ...]:
        """The indices of the classes that T1 lacks."""
        if self._missing is None:
            raise AccessError("to see `missing`, a method must declare access='labelled'")
        return self._missing
