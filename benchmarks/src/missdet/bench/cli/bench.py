"""`missdet bench`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from missdet.bench.cli import DataFolder
from missdet.splits.errors import InputError

if TYPE_CHECKING:
    from missdet.bench.plan import Request

app = Typer()


@app.command()
def bench(
    matrix: Annotated[
        str | None,
        Option(
            help="Shares of missing classes: miss20, miss0,miss30 or a range. "
            "By default miss10..50, unless the track names others."
        ),
    ] = None,
    track: Annotated[str, Option(help="A track's name, or a TOML file.")] = "demo",
    methods: Annotated[
        str | None, Option(help="Such as a,b+c or all. By default, the track's rows.")
    ] = None,
    detector: Annotated[
        str | None, Option(help="A name or a .py file. By default, the track's.")
    ] = None,
    seeds: Annotated[str, Option(help="Such as 0, 0,3 or 0..2.")] = "0",
    changes: Annotated[
        list[str] | None, Option("--set", help="Change or sweep a setting: dcip.lambda=0.1,1.")
    ] = None,
    on: Annotated[str, Option(help="Score on test, or on dev while tuning.")] = "test",
    data: DataFolder = None,
    out: Annotated[Path, Option(help="The folder for stages and results.")] = Path("runs"),
    devices: Annotated[
        str | None, Option(help="Such as cpu or 0,2. By default every visible GPU, else the CPU.")
    ] = None,
    workers: Annotated[int, Option(help="Stages at a time on each device.")] = 1,
    save_seconds: Annotated[float, Option(min=0, help="Between saves within a stage.")] = 120,
    engine: Annotated[str, Option(help="local, or slurm for a job for each stage.")] = "local",
    slurm: Annotated[Path | None, Option(help="A TOML file of SLURM settings.")] = None,
    partition: Annotated[str | None, Option(help="For SLURM.")] = None,
    account: Annotated[str | None, Option(help="For SLURM.")] = None,
    time: Annotated[str | None, Option(help="Of a SLURM job; 4:00:00 by default.")] = None,
    gpus: Annotated[str | None, Option(help="Of a SLURM job: 0, 1 or TYPE:1.")] = None,
    wait: Annotated[bool, Option("--wait", help="Stay until SLURM's jobs have ended.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List and estimate; train nothing.")] = False,
) -> None:
    """Train and score methods at each share of missing classes."""
    from rich.console import Console

    from missdet.bench.engines.cluster import load_cluster
    from missdet.bench.matrix import run_matrix
    from missdet.bench.plan import Request
    from missdet.bench.report.terminal import print_results
    from missdet.bench.tracks.track import load_track

    job = {"partition": partition, "account": account, "time": time, "gpus": gpus}
    if engine not in ("local", "slurm"):
        raise InputError(f"--engine: there is no engine '{engine}'. Use local or slurm.")
    if engine == "local" and any([slurm, *job.values()]):
        raise InputError("--slurm, --partition, --account, --time and --gpus need --engine slurm.")
    if engine == "slurm" and (devices or workers != 1):
        raise InputError("--devices and --workers are for --engine local. For SLURM, use --gpus.")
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
        cluster=load_cluster(slurm, **job) if engine == "slurm" else None,
        wait=wait,
    )
    if dry_run:
        _dry_run(request)
        return

    try:
        results = run_matrix(request)
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise
    width = None if sys.stdout.isatty() else 1000
    print_results(results, Console(width=width, highlight=False, markup=False, emoji=False))
    print(f"\nEvery result is in {out / 'results.csv'}.")
    if "pending" in results["status"]:
        print("Some cells are pending. Run this command again to see how far they are.")
    if note := load_track(track).note.strip():
        print(note)
    if causes := results["cause"].drop_nulls().unique(maintain_order=True).to_list():
        sys.exit("\n".join(causes))


def _dry_run(request: "Request") -> None:
    from rich.filesize import decimal

    from missdet.bench.matrix import estimate_matrix, plan_matrix

    plan = plan_matrix(request)
    estimates = estimate_matrix(request, plan)
    for (label, folder, cached), each in zip(plan.stages.iter_rows(), estimates, strict=True):
        words = ["cached" if cached else "train ", label, folder, each and _duration(each.seconds)]
        print("  ".join(filter(None, words)))
    left = list(filter(None, estimates))
    print(f"{len(plan.cells)} cells need {len(plan.stages)} stages, {len(left)} still to train.")
    if left:
        print(f"Disk: roughly {decimal(sum(each.bytes for each in left))}.")
    if any(each.seconds is None for each in left):
        print(
            "Time: not known until this folder has a stage with this detector, "
            "as from a short run with --set schedule.steps=200."
        )
    elif left:
        total = _duration(sum(each.seconds or 0 for each in left))
        print(f"Time: roughly {total} for one worker.")
    for path in plan.absent:
        print(f"Absent: {path}")


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
