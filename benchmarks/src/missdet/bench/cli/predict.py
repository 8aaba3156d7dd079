"""`missdet predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from missdet.bench.cli import parse_ratio

app = Typer()


@app.command()
def predict(
    run: Annotated[Path, Argument(help="A stage's folder, or the --out of missdet bench.")],
    images: Annotated[list[Path], Argument(help="Image files, or folders of them.")],
    method: Annotated[str | None, Option(help="Which row of the run: cdg+dcip.")] = None,
    missing: Annotated[str | None, Option(help="Which ratio: miss20.")] = None,
    seed: Annotated[int | None, Option(help="Which seed.")] = None,
    min_score: Annotated[float, Option(help="The least score of a box, from 0.05.")] = 0.5,
    pictures: Annotated[bool, Option(help="Draw each image with its boxes.")] = True,
    device: Annotated[str | None, Option(help="By default a GPU, else the CPU.")] = None,
    detector_file: Annotated[
        str | None, Option(help="Your own detector's file, if it has moved or changed.")
    ] = None,
    out: Annotated[Path, Option(help="The folder for boxes and pictures.")] = Path("predictions"),
) -> None:
    """Run a trained detector on images, and write their boxes and pictures."""
    from missdet.bench import predicting
    from missdet.bench.finished import find_stage

    stage = find_stage(run, method, parse_ratio(missing), seed, detector_file)
    files = predicting.image_files(images)
    drawn = files if pictures else {}
    folder = predicting.claim_folder(out, drawn)
    table = predicting.predict(stage, files, min_score, device)
    predicting.write_predictions(table, drawn, stage.classes, folder)
    print(f"{len(table):,} boxes in {len(files):,} images, by {stage.name}, are in {out}.")
