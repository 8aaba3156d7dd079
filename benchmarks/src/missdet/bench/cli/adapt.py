"""`missdet adapt`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Option, Typer

from missdet.bench import cli
from missdet.splits.ratios import parse_names, parse_renames

app = Typer()


@app.command()
def adapt(
    source: Annotated[
        list[str],
        Option(metavar="DATA...", help="Labelled images of every class: VOC, COCO or YOLO."),
    ],
    target: Annotated[
        list[str], Option(metavar="DATA...", help="Where it must work: a dataset, or bare images.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the detector.")],
    test: Annotated[
        list[str] | None, Option(metavar="DATA...", help="Labelled target images to score on.")
    ] = None,
    missing: Annotated[
        str | None, Option(metavar="A,B", help="By default, the classes with no box in the target.")
    ] = None,
    rename: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Rename a class. Can be repeated.")
    ] = None,
    empty_images: Annotated[
        Literal["background", "drop"] | None,
        Option(help="Whether target images with no box show nothing, or are not labelled."),
    ] = None,
    detector: Annotated[
        str | None, Option(help="A name or a .py file. By default by object size and hardware.")
    ] = None,
    method: Annotated[
        str | None, Option(help="A chain such as +joint; of several, the rehearsal chooses.")
    ] = None,
    changes: Annotated[
        list[str] | None, Option("--set", help="Change a setting: schedule.steps=1000.")
    ] = None,
    flip: Annotated[
        bool | None, Option(help="Train on mirrored images too. By default, the objects decide.")
    ] = None,
    rehearsal: Annotated[bool, Option(help="Estimate the gain on the missing classes.")] = True,
    seed: Annotated[int, Option(min=0, max=10**9 - 1, help="For training and rehearsing.")] = 0,
    devices: cli.Devices = None,
    workers: cli.Workers = 1,
    save_seconds: cli.SaveSeconds = 120,
    engine: cli.Engine = "local",
    slurm: cli.SlurmFile = None,
    partition: cli.ForSlurm = None,
    account: cli.ForSlurm = None,
    time: cli.JobTime = None,
    gpus: cli.JobGpus = None,
    wait: cli.Wait = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan; train nothing.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Train a detector for a target domain that lacks some of the source's classes."""
    from missdet.bench.adapt import model_card, running
    from missdet.bench.adapt.model_folder import claim_model_folder
    from missdet.bench.adapt.planning import plan_adaptation
    from missdet.bench.adapt.request import AdaptRequest

    job = {"partition": partition, "account": account, "time": time, "gpus": gpus}
    request = AdaptRequest(
        source=source,
        target=target,
        out=out.expanduser(),
        test=test or (),
        missing=None if missing is None else parse_names(missing, "--missing"),
        rename=parse_renames(rename or ()),
        empty_images=empty_images,
        detector=detector,
        method=method,
        changes=changes or (),
        flip=flip,
        rehearse=rehearsal,
        seed=seed,
        devices=devices,
        workers=workers,
        isolate=True,
        save_seconds=save_seconds,
        cluster=cli.chosen_cluster(engine, slurm, devices, workers, **job),
        wait=wait,
    )
    claim_model_folder(request.out)
    plan = plan_adaptation(request, save=not dry_run)
    outcome, seconds = running.outline(plan), running.expected_seconds(plan)
    lines = model_card.plan_lines(outcome)
    otherwise = "not known" if seconds is None else "nothing is left to train"
    lines["Expected time"] = f"roughly {cli.duration(seconds)}" if seconds else otherwise
    stream = sys.stdout if dry_run and not as_json else sys.stderr
    for subject, text in lines.items():
        print(f"{subject + ':':17}{text}", file=stream)
    if not dry_run:
        with cli.resumable():
            outcome = running.run_plan(plan)

    if as_json:
        print(outcome.to_json(), end="")
    elif outcome.status == "pending":
        print(f"Run this command again once the jobs have ended, to go on with {out}.")
    elif outcome.status == "ok":
        trained = f"{outcome.detector}, trained by {outcome.method}, is in {out}."
        missing_line = f"Missing classes: {lines['Missing classes']}."
        print(missing_line, *model_card.findings(outcome, "text"), trained, sep="\n\n")
