"""Finding images that were saved again, recompressed or resized.

A perceptual hash proposes pairs, thumbnails narrow them, and the files' pixels decide. So two
plates that differ in one digit, whose hashes are alike, are not taken for copies.
"""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageFilter, ImageStat

from missdet.splits.errors import InputError
from missdet.splits.images import load_image
from missdet.splits.thumbnails import read_cache, thumbnails, write_cache

MOST_BITS = 14  # of 64, in which the hashes of two copies may differ
_BANDS = 4  # hashes within 7 bits share a band to within one bit, and most within 10 do
_THUMBNAIL_MEAN, _THUMBNAIL_MOST = 8, 45  # differences in grey levels
_TRIED = 3  # of an image's closest candidates
_LONGEST = 2048  # pixels at which files are compared
_MEAN, _LOCAL, _COLOUR = 3.0, 0.2, 12.0  # grey levels; a share of the contrast; levels
_ISOLATED = (8, 30)  # grey levels, and times the mean difference
_VERDICT = np.dtype([("first", "u8"), ("second", "u8"), ("same", "?")])

Indices = NDArray[np.intp]


def near_copies(
    paths: Sequence[str], among: Sequence[str], save: bool = True
) -> list[tuple[str, str]]:
    """Each of `paths` that shows the same picture as another file `among` these, with that file.

    An image with many copies is paired with the closest few. `save` updates the user's cache.
    """
    if not paths or not among:
        return []
    every = list(dict.fromkeys([*paths, *among]))
    known, place = thumbnails(every, save), {path: at for at, path in enumerate(every)}
    own, others = (np.unique([place[path] for path in group]) for group in (paths, among))
    pairs = list(_candidates(known, own[known["readable"][own]], others[known["readable"][others]]))
    keys = [tuple(sorted(known["stamp"][list(pair)].tolist())) for pair in pairs]

    cache = f"verdicts {os.path.dirname(among[0])}"  # noqa: PTH120
    verdicts = {(one, other): same for one, other, same in read_cache(cache, _VERDICT).tolist()}
    if new := {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in verdicts}:
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            found = pool.map(lambda pair: same_picture(*(every[at] for at in pair)), new.values())
            verdicts |= dict(zip(new, found, strict=True))
        if save:
            write_cache(cache, np.array([(*key, same) for key, same in verdicts.items()], _VERDICT))
    return [(every[a], every[b]) for (a, b), key in zip(pairs, keys, strict=True) if verdicts[key]]


def differing_bits(one: NDArray[np.uint64], other: NDArray[np.uint64]) -> NDArray[np.uint8]:
    return np.bitwise_count(one ^ other)


def _candidates(known: NDArray[Any], own: Indices, others: Indices) -> Iterator[tuple[int, int]]:
    """Pairs of rows whose hashes and thumbnails are close."""
    hashes, grey = known["hash"].copy(), known["grey"].reshape(len(known), -1).astype(np.int16)
    index = _BandIndex(hashes[others])
    for start in range(0, len(own), 256):
        block = own[start : start + 256]
        rows, columns = index.near(hashes[block])
        rows, columns = block[rows], others[columns]
        close = (differing_bits(hashes[rows], hashes[columns]) <= MOST_BITS) & (rows != columns)
        rows, columns = np.divmod(np.unique(rows[close] * len(known) + columns[close]), len(known))
        if not len(rows):
            continue
        means, mosts = np.empty((2, len(rows)))
        for at in (slice(first, first + 50_000) for first in range(0, len(rows), 50_000)):
            gaps = np.abs(grey[rows[at]] - grey[columns[at]])
            means[at], mosts[at] = gaps.mean(1), gaps.max(1)
        order = np.lexsort((means + mosts, rows))
        order = order[(means[order] <= _THUMBNAIL_MEAN) & (mosts[order] <= _THUMBNAIL_MOST)]
        rows, columns = rows[order], columns[order]
        best = np.arange(len(rows)) - np.searchsorted(rows, rows) < _TRIED
        yield from zip(rows[best].tolist(), columns[best].tolist(), strict=True)


class _BandIndex:
    """Hashes by each of their 16-bit bands, so that a search meets a thousandth of them."""

    def __init__(self, hashes: NDArray[np.uint64]) -> None:
        keys = self._keys(hashes).ravel()
        self.rows = np.argsort(keys, kind="stable") // _BANDS
        self.counts = np.bincount(keys, minlength=_BANDS << 16)
        self.starts = self.counts.cumsum() - self.counts

    @staticmethod
    def _keys(hashes: NDArray[np.uint64]) -> Indices:
        """[N, bands]. Like-looking images share low frequencies, so those are dealt out."""
        bits = np.unpackbits(hashes[:, None].view(np.uint8), axis=1).reshape(-1, 64)
        bands = [(at + at // 8) % _BANDS for at in range(64)]
        dealt = bits[:, np.argsort(bands, kind="stable")].reshape(-1, _BANDS, 16)
        return dealt @ (1 << np.arange(16)) + (np.arange(_BANDS) << 16)

    def near(self, hashes: NDArray[np.uint64]) -> tuple[Indices, Indices]:
        """Rows of these hashes and of the indexed ones, where some band is within one bit."""
        flips = np.array([0, *(1 << np.arange(16))])
        probes = (self._keys(hashes)[..., None] ^ flips).ravel()
        counts = self.counts[probes]
        within = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        owners = np.repeat(np.arange(len(probes)) // (_BANDS * len(flips)), counts)
        return owners, self.rows[np.repeat(self.starts[probes], counts) + within]


def same_picture(first: str, second: str) -> bool:
    """Whether two files differ nowhere by more than compression and resampling make them."""
    try:
        images = [load_image(path, least_side=_LONGEST) for path in (first, second)]
    except InputError:
        return False
    width, height = (min(sides) for sides in zip(*(image.size for image in images), strict=True))
    shrink = min(1, _LONGEST / max(width, height))
    size = max(1, round(width * shrink)), max(1, round(height * shrink))
    (one, *own_colours), (other, *other_colours) = (
        image.resize(size, Image.Resampling.BICUBIC)
        .filter(ImageFilter.GaussianBlur(1.5))
        .convert("YCbCr")
        .split()
        for image in images
    )
    gaps = ImageChops.difference(one, other)
    darkest, brightest = np.ravel(one.getextrema())
    mean, most = ImageStat.Stat(gaps).mean[0], np.ravel(gaps.getextrema())[1]
    if mean > _MEAN or most > max(6, _LOCAL * (brightest - darkest)):
        return False
    if most > _ISOLATED[0] + _ISOLATED[1] * mean:  # compression leaves its marks everywhere
        return False
    colours = [
        np.array([np.asarray(b) for b in bands], np.int16) - 128
        for bands in (own_colours, other_colours)
    ]
    if any(np.abs(each).max() <= 2 for each in colours):  # one was saved as grey
        return True
    changes = np.abs(colours[0] - colours[1])
    return bool(changes.mean() <= _COLOUR / 2 and changes.max() <= 5 * _COLOUR)
