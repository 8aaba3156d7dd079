"""The `missdet` command. Each module here parses and prints for one command, in a Typer named
`app`, and imports heavy modules only when that command runs."""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

from typer import Option

from missdet.splits.command import new_app, run_app

DATA = Option(envvar="MISSDET_DATA", help="The folder of data sets.")
DataFolder = Annotated[Path | None, DATA]


def main() -> None:
    app = new_app("Cross-domain object detection with classes missing in the target domain.")
    for module in pkgutil.iter_modules(__path__):
        app.add_typer(import_module(f"{__name__}.{module.name}").app)
    run_app(app, sys.argv[1:])
