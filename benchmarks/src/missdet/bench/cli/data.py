"""`missdet data fetch|check|export`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from missdet.bench.cli import DATA, RuleName, RuleSeed
from missdet.splits.choices import Format, ImageMode

if TYPE_CHECKING:
    from missdet.bench.data.survey import ListStatus

app = Typer(name="data", help="Get, check and export a track's data.", no_args_is_help=True)

TrackName = Annotated[str, Argument(help="A track's name, or a TOML file.")]
Root = Annotated[Path, DATA]


@app.command()
def fetch(
    track: TrackName,
    data: Root = Path(),
    archive: Annotated[
        list[Path] | None, Option(help="An archive that you have. Can be repeated.")
    ] = None,
    mirror: Annotated[
        str | None, Option(help="Download only from this web folder of the official archives.")
    ] = None,
) -> None:
    """Download and unpack what is public, and say how to get the rest."""
    from missdet.bench.data.fetch import fetch
    from missdet.bench.tracks.track import load_track

    findings, left = fetch(load_track(track), data.expanduser(), archive or (), mirror)
    _print_findings(findings)
    if left:
        where = f"Put archives in {data.absolute()} or name them with --archive, then fetch again."
        sys.exit("\n".join(["Still to get:", *(f"  {text}" for text in left), where]))
    if any(finding.problem for finding in findings):
        sys.exit("Fetch replaces no file. Correct these, or move them away and fetch again.")


@app.command()
def check(
    track: TrackName,
    data: Root = Path(),
    matrix: Annotated[str | None, Option(help="As for bench. By default, the track's.")] = None,
    rule: RuleName = None,
    rule_seed: RuleSeed = None,
) -> None:
    """Compare the files with the official counts, and make the checks that bench makes."""
    from missdet.bench.data.missing_sets import MissingChoice
    from missdet.bench.data.survey import check
    from missdet.bench.tracks.track import load_track

    loaded = load_track(track)
    asked = any(option is not None for option in (matrix, rule, rule_seed))
    choice = MissingChoice.read(loaded, matrix, rule, rule_seed) if asked else None
    findings, sets = check(loaded, data.expanduser(), choice)
    _print_findings(findings)
    if not sets:
        sys.exit(f"Name the data folder with --data, or run: missdet data fetch {track}")
    for name, dataset in sets.items():
        counts = f"{len(dataset):,} images, {len(dataset.boxes):,} boxes"
        print(f"[{name}] {counts}, fingerprint {dataset.fingerprint()[:16]}")


@app.command()
def export(
    track: TrackName,
    out: Annotated[Path, Option(help="A new folder, or an earlier export to replace.")],
    data: Root = Path(),
    matrix: Annotated[
        str | None,
        Option(help="miss20, unless the track names its classes; miss10..50; or names: cat,dog."),
    ] = None,
    rule: RuleName = None,
    rule_seed: RuleSeed = None,
    format: Annotated[Format, Option(help="The annotations' format.")] = "coco",
    images: Annotated[ImageMode, Option(help="Generated images are never linked.")] = "link",
) -> None:
    """Write S1, S2, T1, dev and test for another framework."""
    from missdet.bench.data.export import export
    from missdet.bench.tracks.track import load_track

    counts = export(
        load_track(track), data.expanduser(), out, matrix, format, images, rule, rule_seed
    )
    for name, count in counts.items():
        print(f"{out / name}: {count:,} images" if count else f"{name} is empty")


def _print_findings(findings: list["ListStatus"]) -> None:
    for finding in findings:
        counts = f"{finding.images:,} images, {finding.boxes:,} boxes"
        print(
            f"{'FAIL' if finding.problem else 'ok':4}  {finding.file}: {finding.problem or counts}"
        )
