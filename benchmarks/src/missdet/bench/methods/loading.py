"""Importing a method, and filling in its settings."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import cache
from typing import Any

from missdet.adapters.run import Run
from missdet.adapters.settings import Settings
from missdet.bench.config import Table
from missdet.bench.methods.method import Method
from missdet.bench.user_modules import filled_settings, imported, scope
from missdet.splits.errors import InputError


@cache
def load_method(method: Method) -> tuple[Callable[[Run, Any], None], type[Settings]]:
    """A method's function, and the class of its settings."""
    with imported(method.file, method.module, method.name) as module:
        function = getattr(module, method.function)
        parameters = inspect.signature(function, eval_str=True).parameters.values()
    kinds = [parameter.annotation for parameter in parameters]
    kind = kinds[1] if len(kinds) == 2 else None
    if not (isinstance(kind, type) and issubclass(kind, Settings) and is_dataclass(kind)):
        raise InputError(
            f"{method.file}: {method.function} must take (run, settings), with `settings` "
            "annotated as Settings or a dataclass that extends it."
        )

    def call(run: Run, settings: Any) -> None:
        with scope(method.file, method.module):
            function(run, settings)

    return call, kind


def method_settings(method: Method, table: Table) -> Settings:
    kind = load_method(method)[1]
    with scope(method.file, method.module):  # annotations are looked up in their modules
        return filled_settings(kind, table, method.file, f"The method {method.name}")
