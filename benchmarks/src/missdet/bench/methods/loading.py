"""Importing a method, and filling in its settings."""

import importlib
import inspect
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import is_dataclass
from typing import Any

from missdet.adapters.run import Run
from missdet.adapters.settings import Settings
from missdet.bench.config import Table, fill
from missdet.bench.hashing import digest
from missdet.bench.methods.method import Method
from missdet.bench.user_modules import beside, import_file
from missdet.splits.errors import InputError


def _scope(method: Method) -> AbstractContextManager[None]:
    return nullcontext() if method.module else beside(method.file)


def load_method(method: Method) -> tuple[Callable[[Run, Any], None], type[Settings]]:
    """A method's function, and the class of its settings."""
    try:
        with _scope(method):
            name = method.module
            module = importlib.import_module(name) if name else import_file(method.file)
            function = getattr(module, method.function)
            parameters = inspect.signature(function, eval_str=True).parameters.values()
    except InputError:
        raise
    except (Exception, SystemExit) as error:  # whatever its author's code raises
        raise InputError(f"{method.name} cannot be loaded. {blame(error, method)}") from error
    kinds = [parameter.annotation for parameter in parameters]
    kind = kinds[1] if len(kinds) == 2 else None
    if not (isinstance(kind, type) and issubclass(kind, Settings) and is_dataclass(kind)):
        raise InputError(
            f"{method.file}: {method.function} must take (run, settings), with `settings` "
            "annotated as Settings or a dataclass that extends it."
        )
    if inspect.get_annotations(kind) and "__dataclass_fields__" not in vars(kind):
        raise InputError(
            f"{method.file}: mark {kind.__name__} with @dataclass(frozen=True, kw_only=True), "
            "or its fields are no settings."
        )

    def call(run: Run, settings: Any) -> None:
        with _scope(method):
            function(run, settings)

    return call, kind


def blame(error: BaseException, method: Method) -> str:
    """An error in one line, with the last place in the method's file that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f", line {f.lineno}" for f in frames if f.filename == str(method.file)]
    return f"{method.file}{''.join(lines[-1:])}: {type(error).__name__}: {error}"


def method_settings(method: Method, table: Table) -> Settings:
    kind = load_method(method)[1]
    with _scope(method):  # annotations are looked up in their modules
        settings = fill(kind, table, f"The method {method.name}")
    for name, value in vars(settings).items():
        try:
            digest(value)
        except (TypeError, ValueError):  # or it would fail in stage.json, after all its training
            raise InputError(
                f"{method.file}: the setting {name} cannot be stored. Use numbers, text, "
                "tuples, dicts and dataclasses."
            ) from None
    return settings
