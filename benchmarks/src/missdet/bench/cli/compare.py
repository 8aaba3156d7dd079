"""`missdet compare`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from missdet.bench.cli import DataFolder

app = Typer()


@app.command()
def compare(
    out: Annotated[Path, Argument(help="The --out of missdet bench.")],
    baseline: Annotated[str, Argument(help="A row, such as cdg, +dcip or mine.py.")],
    candidate: Annotated[
        str, Argument(help="Another. Settings choose among a sweep's: '+dcip dcip.lambda=0.1'.")
    ],
    matrix: Annotated[
        str | None, Option(help="Such as miss20 or miss10..50. By default all that both have.")
    ] = None,
    on: Annotated[str | None, Option(help="test or dev. By default test, if both have it.")] = None,
    track: Annotated[str | None, Option(help="By name, if the folder has several.")] = None,
    detector: Annotated[str | None, Option(help="By name, if the folder has several.")] = None,
    experiment: Annotated[str | None, Option(help="As in results.csv, if several fit.")] = None,
    data: DataFolder = None,
    as_json: Annotated[bool, Option("--json", help="Print every figure as JSON.")] = False,
) -> None:
    """Candidate minus baseline, paired by seed, with 95% intervals."""
    from missdet.bench.report import comparison
    from missdet.bench.report.summary import comparison_text

    found = comparison.compare(
        out,
        baseline,
        candidate,
        data=data,
        matrix=matrix,
        track=track,
        detector=detector,
        on=on,
        experiment=experiment,
    )
    print(json.dumps(found.record(), indent=1) if as_json else comparison_text(found))
