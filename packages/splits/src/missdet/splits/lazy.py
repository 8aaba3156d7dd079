"""Package exports that load on first use, so that `--help` does not wait for polars."""

from collections.abc import Callable
from importlib import import_module


def lazy_exports(package: str, **modules: list[str]) -> Callable[[str], object]:
    """A module `__getattr__` for `package`, given the names that each submodule defines."""
    homes = {name: module for module, names in modules.items() for name in names}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return load
