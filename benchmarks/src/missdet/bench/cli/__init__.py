"""The `missdet` command. Each module here parses and prints for one command, in a Typer named
`app`, and imports heavy modules only when that command runs."""

import pkgutil
import re
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Option

from missdet.splits.command import new_app, run_app
from missdet.splits.errors import InputError

DATA = Option(envvar="MISSDET_DATA", help="The folder of data sets.")
DataFolder = Annotated[Path | None, DATA]


def main() -> None:
    app = new_app("Cross-domain object detection with classes missing in the target domain.")
    for module in pkgutil.iter_modules(__path__):
        app.add_typer(import_module(f"{__name__}.{module.name}").app)
    run_app(app, sys.argv[1:])


def parse_ratio(text: str | None) -> int | None:
    """From `miss20`, `20` or `20%`."""
    if text is None:
        return None
    if not (match := re.fullmatch(r"(?:miss)?(\d{1,3})%?", text.strip().lower())):
        raise InputError(f"--missing: '{text}' is not one ratio. Write it like miss20.")
    return int(match[1])
