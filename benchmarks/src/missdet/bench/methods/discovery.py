"""Finding methods in files and installed packages, without running either or importing torch."""

import ast
import logging
from collections.abc import Iterator
from importlib.metadata import entry_points
from pathlib import Path

from missdet.adapters.declaration import Declaration
from missdet.bench.code_hash import syntax
from missdet.bench.config import fill
from missdet.bench.methods.method import Method
from missdet.bench.user_modules import entry_point_file
from missdet.splits.errors import InputError

log = logging.getLogger(__name__)

GROUP = "missdet.methods"


def declared_in(file: Path, module: str = "") -> list[Method]:
    """The functions that a file marks with `@method(...)`.

    `module` is the name that imports it. Without one, the file is loaded from its path.
    """
    try:
        functions = [node for node in syntax(file).body if isinstance(node, ast.FunctionDef)]
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Check its permissions.") from None
    found = {}
    for node in functions:
        for call in node.decorator_list:
            if isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] == "method":
                declared = _declaration(call, f"{file}: @method of {node.name}")
                name = node.name.strip("_").replace("_", "-")
                found[name] = Method(name, module, node.name, file, declared)
    return list(found.values())


def _declaration(call: ast.Call, where: str) -> Declaration:
    try:
        table = {str(item.arg): ast.literal_eval(item.value) for item in call.keywords}
    except ValueError:
        raise InputError(f"{where} takes only literal values.") from None
    return fill(Declaration, table, where)


def chosen_in(file: Path, name: str | None, module: str = "") -> list[Method]:
    """The file's method of that name, or all of its methods."""
    if not (found := declared_in(file, module)):
        raise InputError(
            f'{file} has no method. Mark a top-level function with @method(access="unlabelled").'
        )
    if chosen := [each for each in found if name in (None, each.name, each.function)]:
        return chosen
    names = ", ".join(each.name for each in found)
    raise InputError(f"{file} has no method '{name}'. There are: {names}.")


def installed() -> Iterator[Method]:
    """The methods behind the entry points. A broken one must not stop runs that do without it."""
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.value):
        try:
            yield from chosen_in(entry_point_file(entry), entry.attr, entry.module)
        except InputError as error:
            log.warning("Left out the entry point %s = %s: %s", entry.name, entry.value, error)
