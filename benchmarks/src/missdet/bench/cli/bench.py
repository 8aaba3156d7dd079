"""`missdet bench`."""

import sys
import traceback
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from missdet.bench import cli
from missdet.splits.errors import InputError

if TYPE_CHECKING:
    from missdet.bench.plan import Request

app = Typer()


@app.command()
def bench(
    matrix: Annotated[
        str | None,
        Option(
            help="Shares of missing classes: miss20, miss0,miss30 or a range. Or their names: "
            "cat,dog. By default miss10..50, unless the track says otherwise."
        ),
    ] = None,
    rule: cli.RuleName = None,
    rule_seed: cli.RuleSeed = None,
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
    dev_every: Annotated[
        int | None,
        Option(metavar="UPDATES", help="Also score dev this often in training, for TensorBoard."),
    ] = None,
    data: cli.DataFolder = None,
    out: Annotated[Path, Option(help="The folder for stages and results.")] = Path("runs"),
    devices: cli.Devices = None,
    workers: Annotated[
        int | None, Option(help="Stages at a time on each device. By default 1; on the demo, 2.")
    ] = None,
    save_seconds: cli.SaveSeconds = 120,
    engine: cli.Engine = "local",
    slurm: cli.SlurmFile = None,
    partition: cli.ForSlurm = None,
    account: cli.ForSlurm = None,
    time: cli.JobTime = None,
    gpus: cli.JobGpus = None,
    wait: cli.Wait = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List the stages; train nothing.")] = False,
    estimate: Annotated[
        bool, Option("--estimate", help="A dry run that also times the detector.")
    ] = False,
    debug: Annotated[
        bool,
        Option("--debug", help="Train in this process: breakpoints work, errors show in full."),
    ] = False,
) -> None:
    """Train and score methods at each share of missing classes."""
    from rich.console import Console

    from missdet.bench.data.missing_sets import MissingChoice
    from missdet.bench.engines.local import workers_that_fit
    from missdet.bench.matrix import run_matrix
    from missdet.bench.plan import Request
    from missdet.bench.report.terminal import print_results
    from missdet.bench.tracks.track import load_track

    loaded = load_track(track)
    if workers is None:
        workers = 1 if debug or engine != "local" else workers_that_fit(loaded.workers)
    job = {"partition": partition, "account": account, "time": time, "gpus": gpus}
    request = Request(
        track=track,
        matrix=matrix,
        rule=rule,
        rule_seed=rule_seed,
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
        cluster=cli.chosen_cluster(engine, slurm, devices, workers, **job),
        wait=wait,
        dev_every=dev_every,
        debug=debug,
    )
    if dry_run or estimate:
        # Only torch can tell whether a device, or a changed detector, will work.
        doubtful = devices or any(
            change.strip().startswith("detector.") for change in changes or ()
        )
        _dry_run(request, build=estimate or bool(doubtful))
        return

    with cli.resumable(), _debugging() if debug else nullcontext():
        results = run_matrix(request)
    width = None if sys.stdout.isatty() else 1000
    console = Console(width=width, highlight=False, markup=False, emoji=False)
    choice = MissingChoice.read(loaded, matrix, rule, rule_seed)
    print_results(results, console, show_classes=choice.rule != "paper", out=out, data=data)
    print(f"\nEvery result is in {out / 'results.csv'}.")
    if "pending" in results["status"]:
        print("Some cells are pending. Run this command again to see how far they are.")
    if note := loaded.note.strip():
        print(note)
    if causes := results["cause"].drop_nulls().unique(maintain_order=True).to_list():
        if "failed" in results["status"]:
            causes.append("To stop at the error, with its traceback, add --debug.")
        sys.exit("\n".join(causes))


@contextmanager
def _debugging() -> Iterator[None]:
    """Other errors pass, so that Python prints them, or a debugger stops at them."""
    try:
        yield
    except BdbQuit:
        raise KeyboardInterrupt from None
    except InputError as error:
        if error.__cause__:  # a user's file failed as it was loaded or tried
            traceback.print_exception(error.__cause__)
        raise


def _dry_run(request: "Request", build: bool) -> None:
    from rich.filesize import decimal

    from missdet.bench.matrix import estimate_matrix, plan_matrix

    plan = plan_matrix(request)
    estimates = estimate_matrix(request, plan, build)
    for (label, folder, cached), each in zip(plan.stages.iter_rows(), estimates, strict=True):
        words = [
            "cached" if cached else "train ",
            label,
            folder,
            each and cli.duration(each.seconds),
        ]
        print("  ".join(filter(None, words)))
    left = list(filter(None, estimates))
    print(f"{len(plan.cells)} cells need {len(plan.stages)} stages, {len(left)} still to train.")
    if left and all(each.bytes for each in left):
        print(f"Disk: roughly {decimal(sum(each.bytes or 0 for each in left))}.")
    if any(each.bytes is None for each in left):
        print("Time and disk: add --estimate, which takes some seconds to time the detector.")
    elif any(each.seconds is None for each in left):
        print(
            "Time: not known until this folder has a stage with this detector, "
            "as from a short run with --set schedule.steps=200."
        )
    elif left:
        total = cli.duration(sum(each.seconds or 0 for each in left))
        print(f"Time: roughly {total} for one worker.")
    for path in plan.absent:
        print(f"Absent: {path}")
