"""The words that options take. Free of heavy imports, so that `--help` can list them."""

from typing import Literal, get_args

from missdet.splits.errors import InputError, some

Format = Literal["voc", "coco", "yolo"]
ImageMode = Literal["link", "copy", "none"]
Rule = Literal["paper", "random", "rarest"]


def require_choice(value: object, choices: object, name: str) -> None:
    """Refuse a value that is not one of the `Literal`'s."""
    if value not in get_args(choices):
        raise InputError(f"{name} is {value!r}. Choose from {some(get_args(choices))}.")
