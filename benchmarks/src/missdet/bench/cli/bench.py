"""`missdet bench`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

app = Typer()


@app.command()
def bench(
    matrix: Annotated[
        str, Option(help="Shares of missing classes: miss20, miss0,miss30 or a range.")
    ] = "miss10..50",
    track: Annotated[str, Option(help="A track's name, or a TOML file.")] = "demo",
    methods: Annotated[
        str | None, Option(help="Such as a,b+c or all. By default, the track's rows.")
    ] = None,
    detector: Annotated[str | None, Option(help="By default, the track's.")] = None,
    seeds: Annotated[str, Option(help="Such as 0, 0,3 or 0..2.")] = "0",
    changes: Annotated[
        list[str] | None, Option("--set", help="Change or sweep a setting: dcip.lambda=0.1,1.")
    ] = None,
    on: Annotated[str, Option(help="Score on test, or on dev while tuning.")] = "test",
    data: Annotated[
        Path | None, Option(envvar="MISSDET_DATA", help="The folder of data sets.")
    ] = None,
    out: Annotated[Path, Option(help="The folder for stages and results.")] = Path("runs"),
    devices: Annotated[
        str | None, Option(help="Such as cpu or 0,2. By default every visible GPU, else the CPU.")
    ] = None,
    workers: Annotated[int, Option(help="Stages at a time on each device.")] = 1,
    save_seconds: Annotated[float, Option(min=0, help="Between saves within a stage.")] = 120,
    dry_run: Annotated[bool, Option("--dry-run", help="List the stages; train nothing.")] = False,
) -> None:
    """Train and score methods at each share of missing classes."""
    from rich.console import Console

    from missdet.bench.matrix import plan_matrix, run_matrix
    from missdet.bench.plan import Request
    from missdet.bench.table import print_results
    from missdet.bench.track import load_track

    request = Request(
        track=track,
        matrix=matrix,
        methods=methods,
        detector=detector,
        seeds=seeds,
        changes=changes or (),
        on=on,
        data=data,
        out=out,
        devices=devices,
        workers=workers,
        isolate=True,
        save_seconds=save_seconds,
    )
    if dry_run:
        plan = plan_matrix(request)
        for label, folder, cached in plan.stages.iter_rows():
            print(f"{'cached' if cached else 'train':6}  {label}  {folder or ''}".rstrip())
        left = (~plan.stages["cached"]).sum()
        print(f"{len(plan.cells)} cells need {len(plan.stages)} stages, {left} still to train.")
        for path in plan.absent:
            print(f"Absent: {path}")
        return

    results = run_matrix(request)
    width = None if sys.stdout.isatty() else 1000
    print_results(results, Console(width=width, highlight=False, markup=False, emoji=False))
    print(f"\nEvery result is in {out / 'results.csv'}.")
    if note := load_track(track).note.strip():
        print(note)
    if causes := results["cause"].drop_nulls().unique(maintain_order=True).to_list():
        sys.exit("\n".join(causes))
