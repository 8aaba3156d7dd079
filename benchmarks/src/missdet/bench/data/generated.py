"""Sets whose images are made here. They have annotations at once, and files on demand."""

import json
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace
from pathlib import Path

import polars as pl
from filelock import FileLock

from missdet.adapters.atomic_files import replacing
from missdet.bench.code_hash import code_digest
from missdet.bench.config import Table
from missdet.bench.data.annotations import Stored
from missdet.bench.files.checks import read_json, stamps
from missdet.bench.hashing import digest, file_digest
from missdet.bench.synthetic import cartoon, glyphs, shrinking
from missdet.splits import Dataset

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Generated:
    """How to make a set's images."""

    folder: Path
    recipe: str  # a hash of the settings and the code
    look: str  # a hash of the settings alone, which every version of missdet gives
    write: Callable[[int, str], None]  # from a row of the `images` table, to its path
    originals: Dataset | None = None  # the photos that they are made from, row for row
    series: str = ""  # rendered sets with the same one begin with the same images


@dataclass(frozen=True)
class Loaded:
    dataset: Dataset
    generated: Generated | None = None
    reduced: bool = False  # whether a file may be a smaller copy of the annotated image
    stored: tuple[Stored, ...] = ()  # its lists that were slow to read

    @property
    def files(self) -> Dataset:
        """The set with the user's own files, which a generated set's images are made from."""
        return (self.generated and self.generated.originals) or self.dataset

    @property
    def rendered(self) -> bool:
        return self.generated is not None and self.generated.originals is None

    def make_files(self) -> None:
        """Write the slow lists, and each generated image that is absent or no longer as made."""
        for stored in self.stored:
            stored.save()
        if self.generated is None:
            return
        folder, paths = self.generated.folder, self.dataset.images["path"].to_list()
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            made = read_json(folder / "digests.json")
            if rows := [row for row, path in enumerate(paths) if not _is_as_made(Path(path), made)]:
                _write_all(self.generated, {row: paths[row] for row in rows})
                made |= {Path(paths[row]).name: file_digest(paths[row]) for row in rows}
                with replacing(folder / "digests.json") as partial:
                    partial.write_text(json.dumps(made))


def _is_as_made(file: Path, digests: Table) -> bool:
    return file.name in digests and file.is_file() and file_digest(file) == digests[file.name]


def _write_all(made: Generated, paths: dict[int, str]) -> None:
    if made.originals is None:  # one thread, since the renderer shares its fonts
        for row, path in paths.items():
            made.write(row, path)
        return
    log.warning("Preparing %d images.", len(paths))
    with ThreadPoolExecutor() as pool:
        list(pool.map(made.write, paths, paths.values()))


def rendered(recipe: glyphs.Glyphs, classes: tuple[str, ...], root: Path) -> Loaded:
    folder = root.absolute() / digest(recipe, classes, code_digest(glyphs.__name__))
    ids = [f"{recipe.seed}-{image:07}" for image in range(recipe.images)]
    images = pl.DataFrame({"id": ids, "path": [f"{folder}/{name}.png" for name in ids]})
    rows = [
        (name, *glyph)
        for image, name in enumerate(ids)
        for glyph in glyphs.layout(recipe, classes, image)
    ]
    dataset = Dataset.build(
        images.with_columns(width=recipe.size[0], height=recipe.size[1]),
        pl.DataFrame(rows, ["image", "label", "x1", "y1", "x2", "y2"], orient="row"),
        classes,
    )

    given = {f.name: v for f in fields(recipe) if (v := getattr(recipe, f.name)) != f.default}
    look, series = digest(given, classes), digest(given | {"images": 0})

    def write(row: int, path: str) -> None:
        glyphs.paint(recipe, classes, row).save(path, compress_level=1)

    return Loaded(dataset, Generated(folder, folder.name, look, write, series=series))


def copied(photos: Loaded, longer_side: int | None, as_cartoon: bool, root: Path) -> Loaded:
    """The same annotations, on smaller or redrawn copies of the photos."""
    modules = [shrinking.__name__, cartoon.__name__] if as_cartoon else [shrinking.__name__]
    recipe = digest(longer_side, code_digest(*modules))
    originals = photos.dataset.images["path"].to_list()
    # Stages are named by the photos' content. For the folder, their sizes and times are enough.
    folder = root.absolute() / digest(recipe, stamps(filter(None, originals)))
    paths = pl.Series([f"{folder}/{row:07}.jpg" for row in range(len(originals))], dtype=pl.String)

    def write(row: int, path: str) -> None:
        redraw = cartoon.redraw if as_cartoon else None
        shrinking.write_copy(originals[row], path, longer_side, redraw)

    look = digest(longer_side, as_cartoon)
    dataset = replace(photos.dataset, images=photos.dataset.images.with_columns(path=paths))
    return replace(
        photos, dataset=dataset, generated=Generated(folder, recipe, look, write, photos.dataset)
    )
