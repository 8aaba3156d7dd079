"""What the three command lines share."""

import gc
import io
import logging
import sys

from typer import Typer

from missdet.splits.errors import InputError

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def new_app(help: str) -> Typer:
    """With plain help, which is quick to print."""
    return Typer(
        help=help,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def run_app(app: Typer, words: list[str]) -> None:
    """Warnings go to standard error, and a user's mistake is one message."""
    # Imports and readers make millions of lasting objects, which Python would search for cycles.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name or a λ may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(words)
    except InputError as error:
        sys.exit(f"Error: {error}")


def spread(words: list[str]) -> list[str]:
    """`--source A B` as `--source A --source B`, which is what a shell's `VOC*` needs."""
    spelt: list[str] = []
    for word in words:
        if spelt[-2:-1] in (["--source"], ["--target"], ["--test"]) and not word.startswith("-"):
            spelt.append(spelt[-2])
        spelt.append(word)
    return spelt
