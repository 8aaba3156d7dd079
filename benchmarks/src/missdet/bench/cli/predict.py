"""`missdet predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from missdet.bench import cli

app = Typer()


@app.command()
def predict(
    run: cli.Trained,
    images: Annotated[list[Path], Argument(help="Image files, or folders with them at any depth.")],
    method: cli.Row = None,
    missing: cli.RowMissing = None,
    seed: cli.RowSeed = None,
    min_score: Annotated[float, Option(help="The least score of a box, from 0.05.")] = 0.5,
    pictures: Annotated[bool, Option(help="Draw each image with its boxes.")] = True,
    device: Annotated[str | None, Option(help="By default a GPU, else the CPU.")] = None,
    detector_file: cli.DetectorFile = None,
    ids: Annotated[
        str | None, Option(metavar="DATA", help="A dataset whose ids the COCO results take.")
    ] = None,
    out: Annotated[Path, Option(help="The folder for boxes and pictures.")] = Path("predictions"),
) -> None:
    """Run a trained detector on images, for pictures and boxes as CSV, COCO and YOLO."""
    from missdet.bench import predicting, prediction_files
    from missdet.bench.finished import find_stage

    stage = find_stage(run, method, cli.parse_ratio_or_names(missing), seed, detector_file)
    files = predicting.image_files(images)
    numbered = prediction_files.numbered(files, stage.classes, ids)
    folder = prediction_files.claim_folder(out, files, pictures)
    sizes = numbered.images["id", "width", "height"].rows_by_key("id", unique=True)
    table = predicting.predict(stage, files, min_score, device, sizes)
    prediction_files.write_predictions(table, numbered, folder, pictures)
    print(f"{len(table):,} boxes in {len(files):,} images, by {stage.name}, are in {out}.")
