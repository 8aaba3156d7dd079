"""The folder that `missdet adapt` leaves. It is a stage's folder, with a card and its record."""

import shutil
from pathlib import Path
from typing import NamedTuple

import polars as pl

from missdet.bench.adapt.model_card import EXAMPLE_SCORE, model_card
from missdet.bench.adapt.outcome import Outcome
from missdet.bench.files.own_files import LEDGER, OwnFiles
from missdet.bench.prediction_files import draw
from missdet.bench.runs.output import Output
from missdet.bench.work import require_writable
from missdet.splits import InputError
from missdet.splits.images import load_image

RECORD = "adapt.json"
_FILES = ("weights.safetensors", "stage.json", "classes.txt", "README.md", RECORD)


class Example(NamedTuple):
    path: str
    frame: tuple[float, float]  # the width and height that its boxes are in
    boxes: pl.DataFrame


def claim_model_folder(folder: Path, create: bool = False) -> OwnFiles:
    """Refuse now, and not after the training, a folder where a file of the user's would go."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out: {folder} is a file. Name a folder.")
    if any(folder.glob("[!.]*")) and not (folder / LEDGER).exists():
        raise InputError(f"--out: {folder} holds other files. Name a new or an empty folder.")
    own = OwnFiles(folder)
    own.require([*_FILES, *_pictures(own)])
    if create:
        require_writable(folder)
        own.save()
    return own


def _pictures(own: OwnFiles) -> list[str]:
    return [name for name in own.digests if name.startswith("examples/")]


def write_model(
    folder: Path, out: Output, stage: str, outcome: Outcome, examples: list[Example]
) -> None:
    with claim_model_folder(folder) as own:
        own.remove([RECORD, *_pictures(own)])  # the record comes last, to show that all is there
        for source in out.checked_weights(stage), out.record_file(stage):
            with own.writing(source.name) as file:
                shutil.copyfile(source, file)
        pictures = [f"examples/{number}.jpg" for number in range(1, len(examples) + 1)]
        for name, (path, frame, boxes) in zip(pictures, examples, strict=True):
            sure = boxes.filter(pl.col("score") >= EXAMPLE_SCORE)
            with own.writing(name) as file:
                draw(load_image(path), sure, outcome.classes, frame).save(file, "JPEG", quality=90)
        own.write_text("classes.txt", "".join(f"{name}\n" for name in outcome.classes))
        own.write_text("README.md", model_card(outcome, pictures))
        own.write_text(RECORD, outcome.to_json())
