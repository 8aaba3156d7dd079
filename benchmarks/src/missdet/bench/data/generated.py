"""Sets whose images are made here. They have annotations at once, and files on demand."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
from filelock import FileLock

from missdet.bench.code_hash import code_digest
from missdet.bench.data.annotations import Stored
from missdet.bench.files import stamps
from missdet.bench.hashing import digest
from missdet.bench.synthetic import cartoon, glyphs, shrinking
from missdet.splits import Dataset

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Generated:
    """How to make a set's images."""

    folder: Path
    recipe: str  # a hash of the settings and the code
    write: Callable[[int, str], None]  # from a row of the `images` table, to its path
    originals: Dataset | None = None  # the photos that they are made from, row for row


@dataclass(frozen=True)
class Loaded:
    dataset: Dataset
    generated: Generated | None = None
    reduced: bool = False  # whether a file may be a smaller copy of the annotated image
    stored: tuple[Stored, ...] = ()  # its lists that were slow to read

    def make_files(self) -> None:
        """Write the generated images, unless that has been done to the end, and slow lists."""
        for stored in self.stored:
            stored.save()
        if self.generated is None or (done := self.generated.folder / "complete").exists():
            return
        self.generated.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.generated.folder / "lock"):
            if not done.exists():
                _write_all(self.generated, self.dataset.images["path"].to_list())
                done.touch()


def _write_all(made: Generated, paths: list[str]) -> None:
    if made.originals is None:  # one thread, since the renderer shares its fonts
        for row, path in enumerate(paths):
            made.write(row, path)
        return
    log.warning("Preparing %d images.", len(paths))
    with ThreadPoolExecutor() as pool:
        list(pool.map(made.write, range(len(paths)), paths))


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

    def write(row: int, path: str) -> None:
        glyphs.paint(recipe, classes, row).save(path, compress_level=1)

    return Loaded(dataset, Generated(folder, folder.name, write))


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

    dataset = replace(photos.dataset, images=photos.dataset.images.with_columns(path=paths))
    return replace(
        photos, dataset=dataset, generated=Generated(folder, recipe, write, photos.dataset)
    )
