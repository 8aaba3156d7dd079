"""Importing a method, and filling in its settings."""

import importlib
import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

from missdet.adapters.run import Run
from missdet.adapters.settings import Settings
from missdet.bench.config import fill
from missdet.bench.stage import Method, Stage
from missdet.splits.errors import InputError


def load_method(method: Method) -> tuple[Callable[[Run, Any], None], type[Settings]]:
    """A method's function, and the class of its settings."""
    function = getattr(importlib.import_module(method.module), method.function)
    kinds = [p.annotation for p in inspect.signature(function, eval_str=True).parameters.values()]
    kind = kinds[1] if len(kinds) == 2 else None
    if not (isinstance(kind, type) and issubclass(kind, Settings) and is_dataclass(kind)):
        raise InputError(
            f"{method.file}: {method.function} must take (run, settings), with `settings` "
            "annotated as Settings or a dataclass that extends it."
        )
    return function, kind


def stage_settings(stage: Stage) -> Settings:
    return fill(load_method(stage.method)[1], stage.settings, f"The method {stage.method.name}")
