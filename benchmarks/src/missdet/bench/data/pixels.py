"""What a set's images are, in few enough bytes for an entry to state."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from missdet.bench.data.file_index import FileIndex
from missdet.bench.data.generated import Loaded
from missdet.bench.hashing import digest
from missdet.splits import InputError
from missdet.splits.near_copies import MOST_BITS, differing_bits
from missdet.splits.thumbnails import thumbnails

_SAMPLED = 64


@dataclass(frozen=True, kw_only=True)
class PixelFacts:
    recipe: str  # a digest of how they are rendered or redrawn, if they are
    files: str  # of the files' bytes, if there are files
    # Where a track allows reduced copies, the bytes may differ. These are perceptual hashes.
    sample: Annotated[str, Field(pattern=r"^([0-9a-f]{16})*$")] = ""

    def agrees_with(self, other: "PixelFacts") -> bool:
        if self.recipe != other.recipe or self.files == other.files:
            return self.recipe == other.recipe
        if not self.sample or len(self.sample) != len(other.sample):
            return False
        hashes = (np.frombuffer(bytes.fromhex(each.sample), np.uint64) for each in (self, other))
        bits = differing_bits(*hashes)
        return bool(bits.mean() <= 2 and bits.max() <= MOST_BITS)


def differing_sets[Name](
    own: Mapping[Name, PixelFacts], other: Mapping[Name, PixelFacts]
) -> list[Name]:
    """The sets of `own` that `other` lacks, or has other images for."""
    return [name for name in own if name not in other or not own[name].agrees_with(other[name])]


def exact_pixels(part: Loaded, index: FileIndex) -> tuple[str, str]:
    """The `recipe` and the `files` of PixelFacts."""
    recipe = part.generated.look if part.generated else ""
    if part.rendered:
        return recipe, ""
    images = part.files.images
    if images["path"].has_nulls():
        raise InputError("Some of the track's image files are absent. Run: missdet data check")
    found = images.join(index.facts(images["path"]), on="path", maintain_order="left")
    return recipe, digest(found["digest"].to_list())


def pixel_facts(part: Loaded, index: FileIndex) -> PixelFacts:
    recipe, files = exact_pixels(part, index)
    paths = spread_over(part.files.images["path"].to_list()) if part.reduced else []
    sample = thumbnails(paths, save=False)["hash"].astype("<u8").tobytes().hex()
    return PixelFacts(recipe=recipe, files=files, sample=sample)


def spread_over(items: list[str], count: int = _SAMPLED) -> list[str]:
    """At most `count`, evenly spaced."""
    return items[:: -(-len(items) // count)] if items else []
