"""An image set as plain arrays: what the planner hashes, and all that a worker is given."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from missdet.adapters.imagesets import ImageSet, Objects, Picture
from missdet.splits.images import load_image

# A file's name can give its labels away, as a plate's does. So nothing that a method is handed
# holds a path: a picture knows only its digest.
_paths: dict[str, str] = {}


@dataclass(frozen=True, eq=False)
class Samples:
    paths: list[str]
    digests: list[str]  # of each image's content
    sizes: NDArray[np.float64]  # [N, 2] the stated width and height
    boxes: NDArray[np.float32] | None  # [M, 6] image row, class index, corners; by image

    def __len__(self) -> int:
        return len(self.paths)

    @cached_property
    def unlabelled(self) -> "Samples":
        return replace(self, boxes=None)

    @cached_property
    def digest(self) -> str:
        """Covers pixels, order and labels, and neither names nor places of files."""
        labels = b"none" if self.boxes is None else self.boxes.tobytes()
        content = "".join(self.digests).encode() + self.sizes.tobytes() + labels
        return hashlib.sha256(content).hexdigest()[:16]

    def image_set(self) -> ImageSet:
        _paths.update(zip(self.digests, self.paths, strict=True))
        pictures = [
            Picture(digest, tuple(size), partial(_open, digest))
            for digest, size in zip(self.digests, self.sizes.tolist(), strict=True)
        ]
        if self.boxes is None:
            return ImageSet(pictures)
        self.boxes.flags.writeable = False  # other stages in this process use the same array
        edges = np.searchsorted(self.boxes[:, 0], np.arange(len(self) + 1))
        xyxy, labels = self.boxes[:, 2:], self.boxes[:, 1].astype(np.int64)
        weights = np.ones(len(labels), np.float32)
        spans = map(slice, edges[:-1], edges[1:])
        return ImageSet(pictures, [Objects(xyxy[at], labels[at], weights[at]) for at in spans])


@dataclass(frozen=True)
class Grant:
    """All the data that one stage may see."""

    sets: dict[str, Samples]
    missing: tuple[int, ...] | None = None

    @property
    def digests(self) -> dict[str, object]:
        return {"missing": self.missing} | {name: held.digest for name, held in self.sets.items()}


def _open(content: str) -> Image.Image:
    return load_image(_paths[content])
