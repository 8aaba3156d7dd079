"""`missdet clean`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer, confirm

app = Typer()


@app.command()
def clean(
    out: Annotated[Path, Argument(help="An output folder of `missdet bench`.")] = Path("runs"),
    unfinished: Annotated[
        bool, Option("--unfinished", help="Also give up cells whose command was stopped.")
    ] = False,
    outdated: Annotated[
        bool, Option("--outdated", help="Also give up results that are out of date.")
    ] = False,
    experiment: Annotated[
        list[str] | None, Option(help="Also give up this experiment of results.csv.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Delete without asking.")] = False,
) -> None:
    """Delete the stages that no result uses, after listing them."""
    from rich.filesize import decimal

    from missdet.bench.runs.cleaning import GiveUp, remove, size, unused
    from missdet.bench.runs.output import Output

    give_up = GiveUp(unfinished, outdated, tuple(experiment or ()))
    sizes = {path: size(path) for path in unused(Output(out), give_up)}
    for path, count in sizes.items():
        print(f"{decimal(count):>10}  {path}")
    total = decimal(sum(sizes.values()))
    if not sizes:
        print("Nothing is unused.")
    elif yes or (sys.stdin.isatty() and confirm(f"Delete these {total}?", err=True)):
        remove(Output(out), sizes, give_up)
        print(f"Deleted {total}.")
    else:
        print(f"Nothing was deleted. --yes deletes these {total}.")
