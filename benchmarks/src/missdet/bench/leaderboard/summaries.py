"""What a method does, in one sentence from its own docstrings."""

import ast
import re
from functools import cache

from missdet.bench.methods.discovery import declared_in
from missdet.bench.methods.method import Method


@cache
def summary(method: Method) -> str:
    """The first sentence of its file's docstring, or else of its function's.

    A file's several methods are told apart by their functions' docstrings, if each has one.
    """
    module = ast.parse(method.file.read_bytes())
    functions = {each.function for each in declared_in(method.file)}
    own = {
        node.name: ast.get_docstring(node) or ""
        for node in module.body
        if isinstance(node, ast.FunctionDef) and node.name in functions
    }
    apart = len(own) > 1 and all(own.values())
    text = own[method.function] if apart else ast.get_docstring(module) or own[method.function]
    paragraph = " ".join(text.partition("\n\n")[0].split())
    return re.split(r"(?<=\w\w\.) (?=[A-Z])", paragraph)[0]
