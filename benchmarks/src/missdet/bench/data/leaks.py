"""Keeping scored images out of training, and test images out of dev."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

from missdet.splits import Dataset, InputError
from missdet.splits.errors import some
from missdet.splits.near_copies import near_copies

log = logging.getLogger(__name__)


class Origin(NamedTuple):
    """What an image shows."""

    content: str  # a digest of its file, of the photo that it is made from, or of its recipe
    file: str | None  # the user's own, which a rendered image lacks


def without_leaks(
    sets: Mapping[str, Dataset],
    origins: Mapping[str, Origin],
    keep_near: bool,
    save: bool,
    for_training: bool,
) -> dict[str, Dataset]:
    """`origins` are by each image's path. `save` updates the cache of thumbnails."""
    shown = {name: [origins[path] for path in each.images["path"]] for name, each in sets.items()}
    cleaned = dict(sets)
    for name in [name for name in ("dev", "source", "target") if name in sets]:
        if not (scored := [other for other in ("test", "dev") if other in sets and other != name]):
            continue
        held_out = [origin for other in scored for origin in shown[other]]
        contents = {origin.content for origin in held_out}
        own = dict(zip(sets[name].images["id"], shown[name], strict=True))
        leaked = {stem for stem, origin in own.items() if origin.content in contents}

        files = {origin.file: stem for stem, origin in own.items() if origin.file}
        unseen = [file for file, stem in files.items() if stem not in leaked]
        pairs = near_copies(unseen, [origin.file for origin in held_out if origin.file], save)
        near, where = sorted({files[copy] for copy, _ in pairs}), " or ".join(scored)
        if near and keep_near:
            log.warning("[%s]: kept %s, though near copies are in %s.", name, some(near), where)
        else:
            leaked.update(near)

        if len(leaked) == len(own):
            if name == "dev" and not for_training:
                continue
            raise InputError(f"Every image of [{name}] is also in {where}. Keep the sets apart.")
        if leaked:
            log.warning("[%s]: left out %s, also in %s.", name, some(sorted(leaked)), where)
            cleaned[name] = sets[name].subset(own.keys() - leaked)
    return cleaned
