"""The `missdet` command. Each module here parses and prints for one command, in a Typer named
`app`, and imports heavy modules only when that command runs."""

import logging
import pkgutil
import sys
from importlib import import_module

from typer import Typer

from missdet.splits.errors import InputError


def main() -> None:
    logging.basicConfig(format="%(message)s")
    app = Typer(
        help="Cross-domain object detection with classes missing in the target domain.",
        callback=lambda: None,  # keeps the commands' names even while there is only one
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for module in pkgutil.iter_modules(__path__):
        app.add_typer(import_module(f"{__name__}.{module.name}").app)
    try:
        app()
    except InputError as error:
        sys.exit(f"Error: {error}")
