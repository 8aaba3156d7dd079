"""A built-in method's settings class, without importing the method and torch with it.

A method keeps its settings in its own file. So only the statements that the class depends on are
run, here and in the modules of ours from which they import.
"""

import ast
from functools import cache
from pathlib import Path
from typing import Any

from missdet.bench.code_hash import module_file, syntax
from missdet.bench.methods.method import Method


class _Module:
    """Stands for one of our modules, whose names are looked up as they are used."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return _defined(self._file, name)


def settings_class(method: Method) -> Any:
    function = _statements(method.file)[method.function]
    assert isinstance(function, ast.FunctionDef)
    annotation = function.args.args[1].annotation
    assert isinstance(annotation, ast.Name), "a built-in method names its settings class directly"
    return _defined(method.file, annotation.id)


@cache
def _statements(file: Path) -> dict[str, ast.stmt]:
    """The top-level statement that binds each name. An import is cut down to that name."""
    found: dict[str, ast.stmt] = {}
    for node in syntax(file).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            found[node.name] = node
        elif isinstance(node, ast.Assign):
            found |= dict.fromkeys(_names(node.targets[0], ast.Store), node)
        elif isinstance(node, ast.Import):
            found |= {each.asname or each.name: ast.Import([each]) for each in node.names}
        elif isinstance(node, ast.ImportFrom):
            for each in node.names:
                found[each.asname or each.name] = ast.ImportFrom(node.module, [each], 0)
    return found


def _names(node: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {
        each.id
        for each in ast.walk(node)
        if isinstance(each, ast.Name) and isinstance(each.ctx, use)
    }


@cache
def _defined(file: Path, name: str) -> Any:
    statements = _statements(file)
    statement = statements[name]
    if isinstance(statement, ast.ImportFrom) and (source := module_file(statement.module or "")):
        imported = statement.names[0].name
        inner = module_file(f"{statement.module}.{imported}")
        return _Module(inner) if inner else _defined(source, imported)
    used = _names(statement, ast.Load) & statements.keys() - {name}
    scope = {"__name__": __name__} | {each: _defined(file, each) for each in used}
    exec(compile(ast.fix_missing_locations(ast.Module([statement], [])), file, "exec"), scope)
    return scope[name]
