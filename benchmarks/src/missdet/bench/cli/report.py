"""`missdet report`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from missdet.bench.cli import DataFolder, parse_ratio

app = Typer()


class Vector(StrEnum):
    pdf = "pdf"
    svg = "svg"


@app.command()
def report(
    out: Annotated[Path, Argument(help="The --out of missdet bench.")] = Path("runs"),
    to: Annotated[Path | None, Option(help="The report's folder. By default OUT/report.")] = None,
    data: DataFolder = None,
    track: Annotated[str | None, Option(help="The track to draw, by name.")] = None,
    on: Annotated[str | None, Option(help="The set to draw: test or dev.")] = None,
    methods: Annotated[str, Option(help="The rows to draw, in order. By default all.")] = "",
    missing: Annotated[
        str | None, Option(help="The ratio to draw. By default the nearest to miss20.")
    ] = None,
    seed: Annotated[int | None, Option(help="The seed to draw. By default the lowest.")] = None,
    images: Annotated[int, Option(min=1, max=50, help="How many images to draw.")] = 4,
    image: Annotated[
        list[str] | None, Option(help="An image to draw instead, by id. Can be repeated.")
    ] = None,
    min_score: Annotated[float, Option(min=0, max=1, help="The least score of a box.")] = 0.5,
    also: Annotated[Vector | None, Option(help="Save each figure in this format too.")] = None,
) -> None:
    """Make a page of a finished run, with its tables and the papers' figures."""
    from missdet.bench.leaderboard.render.page import page_files
    from missdet.bench.report.figures import Choice, draw_figures
    from missdet.bench.report.page import runs_page

    choice = Choice(
        track=track,
        on=on,
        methods=methods.replace(",", " ").split(),
        missing=parse_ratio(missing),
        seed=seed,
        images=image or images,
        min_score=min_score,
    )
    folder = to or out / "report"
    page_files(folder, own=True)  # a refusal comes before the figures are drawn
    figures = draw_figures(out, folder / "figures", data, choice, f".{also or 'png'}")
    for caption, file in figures.items():
        print(f"{file}\n  {caption}")
    print(f"The page is {runs_page(out, folder, data, figures)}.")
