"""`missdet submit`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from missdet.adapters.declaration import ACCESS
from missdet.bench.cli import DataFolder
from missdet.splits.errors import InputError

app = Typer()


@app.command()
def submit(
    out: Annotated[
        Path, Argument(help="The --out folder of `bench`; with --elsewhere, one of detections.")
    ],
    authors: Annotated[str, Option(help="Who made these runs.")],
    paper: Annotated[str, Option(help="A citation or address. By default, the method's.")] = "",
    summary: Annotated[
        str, Option(help="What the method does, in a sentence. By default, its docstring's first.")
    ] = "",
    code: Annotated[str, Option(help="Where the method's code is.")] = "",
    tuning: Annotated[str, Option(help="How the settings were chosen.")] = "",
    commit: Annotated[str, Option(help="The code's commit, where the runs recorded none.")] = "",
    methods: Annotated[str, Option(help="Only these chains, such as a,b+c.")] = "",
    name: Annotated[str | None, Option(help="The row's name. By default, the chain.")] = None,
    track: Annotated[str | None, Option(help="Only this track: a name or a TOML file.")] = None,
    experiment: Annotated[str | None, Option(help="Only this one of results.csv.")] = None,
    data: DataFolder = None,
    leaderboard: Annotated[Path, Option(help="Its folder.")] = Path("leaderboard"),
    replace: Annotated[bool, Option("--replace", help="Replace entries that exist.")] = False,
    add: Annotated[
        bool, Option("--add", help="Add these seeds and ratios to entries that exist.")
    ] = False,
    elsewhere: Annotated[
        Path | None,
        Option(
            metavar="EXPORT",
            help="The folder of `data export` that another framework trained on. OUT then holds "
            "its detections, named like miss20-seed0.json. Needs --track, --name and the next "
            "three options.",
        ),
    ] = None,
    access: Annotated[str, Option(help=f"What it saw: {', '.join(ACCESS)}.")] = "",
    detector: Annotated[str, Option(help="Its detector.")] = "",
    pretraining: Annotated[str, Option(help="What its weights started from.")] = "",
    base: Annotated[str, Option(help="The entry's method to show its gain over.")] = "",
    columns: Annotated[str | None, Option(help="Its detections' own order and units.")] = None,
    hardware: Annotated[str, Option(help="What it trained on.")] = "",
    minutes: Annotated[float | None, Option(min=0, help="Its training time for one run.")] = None,
    command: Annotated[str, Option(help="The command that reproduces it.")] = "",
    setting: Annotated[list[str] | None, Option(help="One of its settings: NAME=VALUE.")] = None,
) -> None:
    """Turn finished runs into leaderboard entries."""
    from missdet.bench import leaderboard as board

    if add and replace:
        raise InputError("Give --add or --replace, not both.")
    credit = board.Credit(authors=authors, paper=paper, code=code, tuning=tuning, summary=summary)
    needed = {"access": access, "detector": detector, "pretraining": pretraining}
    if elsewhere:
        needed |= {"track": track or "", "name": name or ""}
        if absent := [f"--{option}" for option, value in needed.items() if not value]:
            raise InputError(f"--elsewhere needs {', '.join(absent)}.")
        if access not in ACCESS:
            raise InputError(f"--access: there is no '{access}'. Use {', '.join(ACCESS)}.")
        told = board.Elsewhere(
            track=needed["track"],
            export=elsewhere,
            name=needed["name"],
            access=access,
            detector=detector,
            pretraining=pretraining,
            base=base or None,
            columns=columns,
            hardware=hardware,
            minutes=minutes,
            command=command,
            commit=commit,
            settings=dict(text.partition("=")[::2] for text in setting or ()),
        )
        drafts = [board.draft_elsewhere(out, told, credit, data)]
    elif any((*needed.values(), base, columns, hardware, minutes, command, setting)):
        raise InputError(
            "Runs of `bench` record their own access, detector, base, hardware, time and settings. "
            "Leave those options out, or add --elsewhere."
        )
    else:
        chains = [chain.strip() for chain in methods.split(",") if chain.strip()]
        drafts = board.draft_runs(
            out,
            credit,
            data=data,
            track=track,
            methods=chains,
            name=name,
            commit=commit,
            experiment=experiment,
        )

    if add:
        drafts = [board.with_earlier_runs(draft, leaderboard) for draft in drafts]
    folders = board.write_drafts(drafts, leaderboard, replace or add)
    for draft, folder in zip(drafts, folders, strict=True):
        size = sum(map(len, draft.files.values()))
        print(f"Wrote {folder} (runs: {len(draft.entry.runs)}, {size / 1000:,.0f} kB)")
    here = shlex.quote(str(leaderboard))
    option = "" if leaderboard == Path("leaderboard") else f" --leaderboard {here}"
    # Only the new entries, since the others may be on tracks whose data is not here.
    verified = shlex.join([*map(str, folders), *(["--data", str(data)] if data else [])])
    print(
        "\nTo open a pull request, in your fork of the repository:\n"
        f"  missdet leaderboard verify {verified}\n"
        f"  missdet leaderboard build{option}\n"
        f"  git switch -c submit-{drafts[0].folder.name}\n"
        f"  git add {here}\n"
        "  git commit -m 'Add leaderboard entries'\n"
        "  git push -u origin HEAD\n"
        "  gh pr create --template submission.md"
    )
