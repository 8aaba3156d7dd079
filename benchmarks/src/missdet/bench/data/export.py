"""A track's sets as folders that another framework can train on."""

import tempfile
from dataclasses import replace
from pathlib import Path

import polars as pl

from missdet.bench.data.file_index import FileIndex
from missdet.bench.data.missing_sets import MissingChoice
from missdet.bench.data.sets import load_parts
from missdet.bench.data.track_data import TrackData
from missdet.bench.tracks.track import Track
from missdet.splits import Dataset, split, writing, wrong_sizes
from missdet.splits.choices import Format, ImageMode
from missdet.splits.output import output_folder


def export(
    track: Track,
    root: Path,
    out: Path,
    matrix: str | None = None,
    format: Format = "coco",
    images: ImageMode = "link",
    rule: str | None = None,
    rule_seed: int | None = None,
) -> dict[str, int]:
    """Write `missN/S1`, `S2` and `T1`, `dev` and `test`, and give the images in each.

    `matrix` is by default the track's named classes, whose folder is `named`, or else miss20.
    An empty set gets no folder. Generated images have no lasting place to link to, so are copied.
    """
    matrix = "miss20" if matrix is None and not track.missing else matrix
    choice = MissingChoice.read(track, matrix, rule, rule_seed)
    with tempfile.TemporaryDirectory() as scratch:
        parts = load_parts(track, root, Path(scratch))
        data = TrackData(track, parts, FileIndex())
        folders = _folders(data, choice)
        with output_folder(out, data.digests) as staging:
            for name, part in parts.items():
                part.make_files()
                mode = "copy" if part.generated and images == "link" else images
                # Without a COCO file's own numbers, a class has the same one in every folder.
                dataset = replace(_as_files(data.sets[name]), category_ids={})
                whole = writing.prepared(dataset, format, mode, name)
                for folder, (origin, ids) in folders.items():
                    if origin == name and len(ids):
                        writing.export(whole.subset(ids), staging / folder, format, mode)
    return {folder: len(ids) for folder, (_, ids) in folders.items()}


def _folders(data: TrackData, choice: MissingChoice) -> dict[str, tuple[str, pl.Series]]:
    """Each folder's set and images. The split comes first, since YOLO drops crowd boxes."""
    folders = {}
    for missing in choice.sets(data.sets["target"]):
        cut = split(data.sets["source"], data.sets["target"], missing.classes)
        name = "named" if choice.names else missing.name
        folders[f"{name}/S1"] = "source", cut.s1.images["id"]
        folders[f"{name}/S2"] = "source", cut.s2.images["id"]
        folders[f"{name}/T1"] = "target", cut.t1.images["id"]
    scored = [name for name in ("dev", "test") if name in data.sets]
    return folders | {name: (name, data.sets[name].images["id"]) for name in scored}


def _as_files(dataset: Dataset) -> Dataset:
    """Sizes and boxes in the pixels of the files, where those are reduced copies."""
    reduced = wrong_sizes(dataset)
    scales = reduced.select(
        image="id",
        x=pl.col("file_width") / pl.col("width"),
        y=pl.col("file_height") / pl.col("height"),
    )
    boxes = dataset.boxes.join(scales, on="image", how="left", maintain_order="left").with_columns(
        pl.col(f"{axis}1", f"{axis}2") * pl.col(axis).fill_null(1) for axis in "xy"
    )
    sizes = reduced.select("id", width="file_width", height="file_height")
    images = dataset.images.update(sizes.cast({pl.Int64: pl.Float64}), on="id")
    return replace(dataset, images=images, boxes=boxes.drop("x", "y"))
