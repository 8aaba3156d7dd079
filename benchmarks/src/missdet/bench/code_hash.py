"""Hashes of code that change with what it does, and not with comments, layout or docstrings."""

import ast
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

import missdet
from missdet.bench.hashing import digest
from missdet.bench.user_modules import import_root
from missdet.splits.errors import InputError

_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


@cache
def module_file(name: str) -> Path | None:
    """The source of one of our modules, found without importing it."""
    top, *parts = name.split(".")
    return _find([Path(root) for root in missdet.__path__], parts) if top == "missdet" else None


def _find(roots: list[Path], parts: list[str]) -> Path | None:
    places = [root.joinpath(*parts) for root in roots]
    files = [file for at in places for file in (at / "__init__.py", at.parent / f"{at.name}.py")]
    return next((file for file in files if file.is_file()), None)


_first_read = cache(Path.read_bytes)


@cache
def syntax(file: Path) -> ast.Module:
    """A file's syntax tree without docstrings, as it was when this process first read it."""
    return _parse(_first_read(file), file)


def _parse(source: bytes, file: Path) -> ast.Module:
    try:
        tree = ast.parse(source, file.name)
    except SyntaxError as error:
        line = f", line {error.lineno}" if error.lineno else ""
        raise InputError(f"{file}{line}: {error.msg}. Correct the file.") from None
    for node in _statements(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return tree


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """As `ast.walk`, but without the expressions, which are most nodes and hold no statement."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _statements(child)


@cache
def _imports(file: Path, home: Path | None) -> set[Path]:
    """Our modules, and those of its author, that a file imports anywhere.

    `home` is the user's file that led to it, and None for a module of ours.
    """
    found: set[Path | None] = set()
    for node in _statements(syntax(file)):
        if isinstance(node, ast.Import):
            names, level = [alias.name for alias in node.names], 0
        elif isinstance(node, ast.ImportFrom):
            prefix = [node.module] if node.module else []
            names = prefix + [".".join([*prefix, alias.name]) for alias in node.names]
            level = node.level
        else:
            continue
        for name in names:
            parts = name.split(".")
            roots = [file.parents[level - 1]] if level else _roots(home, parts[0])
            found.add(module_file(name))
            found |= {_find(roots, parts[: end + 1]) for end in range(len(parts))}
    return {module for module in found if module}


def _roots(home: Path | None, top: str) -> list[Path]:
    """Where an absolute import finds the author's code. Other installed libraries do not count."""
    if home is None or top == "missdet":
        return []
    root = import_root(home)
    own = top == home.relative_to(root).parts[0]
    return [root] if own or root.name not in ("site-packages", "dist-packages") else []


@cache
def _own_digest(file: Path) -> str:
    return digest(ast.unparse(syntax(file)))


@cache
def code_digest(*sources: str | Path) -> str:
    """A hash of these files or modules of ours, and of all that they import in turn."""
    return digest(sorted(map(_own_digest, _reached(sources))))


def require_unedited(*sources: str | Path) -> None:
    """A notebook would go on with the modules that it has, and with their old stages."""
    for file in _reached(sources):
        now = file.read_bytes()
        if now != _first_read(file) and ast.dump(_parse(now, file)) != ast.dump(syntax(file)):
            raise InputError(f"{file} has changed since this process read it. Restart Python.")


def _reached(sources: Iterable[str | Path]) -> set[Path]:
    reached: set[Path] = set()
    for source in sources:
        start = module_file(source) if isinstance(source, str) else source
        if start is None:  # passing over it would keep stages whose code has since changed
            raise ModuleNotFoundError(f"There is no module {source} to hash.", name=str(source))
        waiting = [start]
        while waiting:
            if (file := waiting.pop()) not in reached:
                reached.add(file)
                waiting += _imports(file, None if _is_ours(file) else start)
    return reached


@cache
def authors_files(file: Path) -> list[Path]:
    """A user's file and those of theirs that it imports. None for a file of ours."""
    return sorted(each for each in _reached([file]) if not _is_ours(each))


@cache
def authors_digest(file: Path) -> str:
    """Like `code_digest`, but the same under every version of missdet."""
    return digest(sorted(map(_own_digest, authors_files(file))))


@cache
def _is_ours(file: Path) -> bool:
    return any(Path(root) in file.parents for root in missdet.__path__)
