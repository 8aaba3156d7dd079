"""`missdet export`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from missdet.bench import cli
from missdet.splits.errors import InputError

app = Typer()

_MOST_CHECKED, _MOST_CALIBRATED = 20, 100


class Format(StrEnum):
    onnx = "onnx"
    pt2 = "pt2"


def _spread(files: list[Path], most: int) -> list[Path]:
    """From the whole list, since neighbours are often of one class or one scene."""
    count = min(most, len(files))
    return [files[n * len(files) // count] for n in range(count)]


@app.command()
def export(
    run: cli.Trained,
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.")],
    to: Annotated[
        Format | None, Option(case_sensitive=False, help="By default, as --out ends.")
    ] = None,
    check: Annotated[
        list[Path] | None, Option(help=f"Images to check the file on; up to {_MOST_CHECKED}.")
    ] = None,
    int8: Annotated[
        bool, Option("--int8", help="Quantise an ONNX file, for speed on a CPU.")
    ] = False,
    calibrate: Annotated[
        list[Path] | None,
        Option(help=f"For --int8: images like those it will see; up to {_MOST_CALIBRATED}."),
    ] = None,
    replace: Annotated[bool, Option("--replace", help="Even if the file exists.")] = False,
    method: cli.Row = None,
    missing: cli.RowMissing = None,
    seed: cli.RowSeed = None,
    detector_file: cli.DetectorFile = None,
) -> None:
    """Write a trained detector as one ONNX or torch.export file, with resizing and NMS inside."""
    from missdet.bench.exporting import export_detector
    from missdet.bench.finished import find_stage
    from missdet.bench.predicting import image_files

    ending = Format.__members__.get(out.suffix.lower().removeprefix("."))
    if not (to := to or ending) or ending not in (None, to):
        raise InputError("Give --to onnx or --to pt2, and an --out that does not end as the other.")
    if int8 != bool(calibrate):
        raise InputError(
            "Give --int8 together with --calibrate and a folder of images like those that the "
            "file will see. They need no labels."
        )
    stage = find_stage(run, method, cli.parse_ratio_or_names(missing), seed, detector_file)
    calibration = (
        _spread(list(image_files(calibrate).values()), _MOST_CALIBRATED) if calibrate else []
    )
    images = list(image_files(check).values()) if check else calibration
    images = _spread(images or sorted(run.glob("examples/*.jpg")), _MOST_CHECKED)
    found = export_detector(stage, to.value, out.expanduser(), images, replace, calibration)
    if not found.detections:
        print(f"Wrote {out}. Like the model, it finds nothing in {found.images} images.")
        print("To compare their boxes, add --check with images that show objects.", file=sys.stderr)
        return
    print(
        f"Wrote {out}. On {found.images} images, {found.with_twin:,} of its and the model's "
        f"{found.detections:,} detections are in both."
    )
