"""Finding methods in files and installed packages, without running either or importing torch."""

import ast
import importlib.util
import logging
from collections.abc import Iterator
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from missdet.adapters.declaration import Declaration
from missdet.bench.code_hash import syntax
from missdet.bench.config import fill
from missdet.bench.methods.method import Method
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
            yield from chosen_in(_source(entry), entry.attr, entry.module)
        except InputError as error:
            log.warning("Left out the entry point %s = %s: %s", entry.name, entry.value, error)


def _source(entry: EntryPoint) -> Path:
    """Asking for a dotted name would run its packages, so only the top one is asked for."""
    top, *parts = entry.module.split(".")
    files = []
    if spec := importlib.util.find_spec(top):
        places = [Path(root, *parts) for root in spec.submodule_search_locations or ()]
        files += [file for at in places for file in (at / "__init__.py", Path(f"{at}.py"))]
        files += [Path(spec.origin)] if spec.origin and not parts else []
    for file in files:
        if file.suffix == ".py" and file.is_file():
            return file.resolve()
    raise InputError(f"there is no source file for {entry.module}. Reinstall its package.")
