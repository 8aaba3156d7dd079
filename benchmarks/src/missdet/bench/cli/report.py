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
    track: Annotated[str | None, Option(help="The track to show, by name.")] = None,
    on: Annotated[str | None, Option(help="The set to show: test or dev.")] = None,
    methods: Annotated[str, Option(help="The rows to show, in order. By default all.")] = "",
    baseline: Annotated[
        str | None, Option(help="A row to subtract from every other, seed by seed.")
    ] = None,
    matrix: Annotated[
        str | None, Option(help="The ratios of the paper's table and its mean. By default all.")
    ] = None,
    missing: Annotated[
        str | None, Option(help="The ratio of the pictures. By default the nearest to miss20.")
    ] = None,
    seed: Annotated[
        int | None, Option(help="The seed of the pictures. By default the lowest.")
    ] = None,
    images: Annotated[int, Option(min=1, max=50, help="How many images to draw.")] = 4,
    image: Annotated[
        list[str] | None, Option(help="An image to draw instead, by id. Can be repeated.")
    ] = None,
    min_score: Annotated[float, Option(min=0, max=1, help="The least score of a box.")] = 0.5,
    also: Annotated[Vector | None, Option(help="Save each figure in this format too.")] = None,
) -> None:
    """Make a page of a finished run, a table for a paper, and figures."""
    from missdet.bench.leaderboard.render.page import page_files
    from missdet.bench.report.figures import Choice, draw_figures, draw_ratios
    from missdet.bench.report.measuring import Measurer
    from missdet.bench.report.page import runs_page
    from missdet.bench.report.paper import paper_tables, write_paper_files
    from missdet.bench.report.summary import report_summary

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
    measurer, suffix = Measurer(out, data), f".{also or 'png'}"
    papers = paper_tables(measurer, choice.methods, baseline, matrix, track=track, on=on)
    pictures = draw_figures(out, folder / "figures", data, choice, suffix)
    figures = draw_ratios([each.results for each in papers], folder / "figures", suffix) | pictures
    files = write_paper_files(papers, folder / "paper")
    for paper in papers:
        print(*report_summary(paper.results, paper.baseline), sep="\n\n", end="\n\n")
    for caption, file in (files | figures).items():
        print(f"{file}\n  {caption}")
    print(f"The page is {runs_page(out, folder, data, figures, measurer)}.")
