"""`missdet export`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from missdet.bench import cli
from missdet.splits.errors import InputError

app = Typer()

_MOST_CHECKED = 20


class Format(StrEnum):
    onnx = "onnx"
    pt2 = "pt2"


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
    stage = find_stage(run, method, cli.parse_ratio_or_names(missing), seed, detector_file)
    images = list(image_files(check).values()) if check else sorted(run.glob("examples/*.jpg"))
    found = export_detector(stage, to.value, out.expanduser(), images[:_MOST_CHECKED], replace)
    if not found.detections:
        print(f"Wrote {out}. Like the model, it finds nothing in {found.images} images.")
        print("To compare their boxes, add --check with images that show objects.", file=sys.stderr)
        return
    print(
        f"Wrote {out}. On {found.images} images, {found.with_twin:,} of its and the model's "
        f"{found.detections:,} detections are in both."
    )
