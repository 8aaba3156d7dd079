"""A track's data under the digests that format 1 gave it.

That format knew generated images only by a hash of the code that made them, which has since
changed without changing a pixel.
"""

from dataclasses import replace

from missdet.bench.data.track_data import TrackData
from missdet.bench.hashing import digest

_GLYPHS, _SHRINKING, _CARTOON = "04f0522cbfd8d306", "95455ffe8c01c0d1", "ab15084630072f69"


def as_in_format_1(data: TrackData) -> TrackData:
    parts = dict(data.parts)
    for name, given in data.track.parts.items():
        if made := parts[name].generated:
            if given.render:
                recipe = digest(given.render, data.classes, _GLYPHS)
            else:
                recipe = digest(given.longer_side, _CARTOON if given.cartoon else _SHRINKING)
            parts[name] = replace(parts[name], generated=replace(made, recipe=recipe))
    return TrackData(data.track, parts, data.index, for_training=False)
