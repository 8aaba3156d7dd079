"""Which methods exist and how they chain, read from their source without importing torch."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import missdet.adapters.methods
from missdet.adapters.declaration import ACCESS, Access, Declaration
from missdet.bench.codehash import syntax
from missdet.bench.config import Table, fill
from missdet.bench.stage import Method
from missdet.splits.errors import InputError


@dataclass(frozen=True)
class Chain:
    """A row of the table: a base and its plug-ins."""

    name: str
    methods: tuple[Method, ...]  # in the order of training, from the base's own bases on
    argument: str  # the item of --methods that gives it

    @property
    def access(self) -> Access:
        return max((method.declared.access for method in self.methods), key=ACCESS.index)


def declared_in(file: Path, module: str) -> Iterator[Method]:
    """The functions that a file marks with `@method(...)`."""
    for node in syntax(file).body:
        for call in node.decorator_list if isinstance(node, ast.FunctionDef) else ():
            if isinstance(call, ast.Call) and ast.unparse(call.func).split(".")[-1] == "method":
                assert isinstance(node, ast.FunctionDef)
                where = f"{file}: @method of {node.name}"
                try:
                    table = {str(item.arg): ast.literal_eval(item.value) for item in call.keywords}
                except ValueError:
                    raise InputError(f"{where} takes only literal values.") from None
                declared = fill(Declaration, table, where)
                yield Method(node.name.replace("_", "-"), module, node.name, file, declared)


@cache
def built_in() -> Mapping[str, Method]:
    package = missdet.adapters.methods
    files = sorted(Path(package.__path__[0]).glob("[!._]*.py"))
    found = [m for file in files for m in declared_in(file, f"{package.__name__}.{file.stem}")]
    found.sort(key=lambda m: (m.declared.after is not None, ACCESS.index(m.declared.access)))
    return {method.name: method for method in found}


def parse_chains(text: str, default_base: str, tables: Mapping[str, Table] = {}) -> list[Chain]:
    """Chains from `a,b+c`. A leading `+` stands for the track's base; `all` is every method.

    `after` in a method's table, among the track's `tables`, replaces the base that it declares.
    """
    known, names = dict(built_in()), []
    for name, method in known.items():
        if after := tables.get(name, {}).get("after"):
            known[name] = replace(method, declared=replace(method.declared, after=str(after)))
    for item in text.split(","):
        if item.strip().lower() == "all":
            names += ["+" * method.declared.plugin + name for name, method in known.items()]
        elif item.strip():
            names.append(item)
    if not names:
        raise InputError("--methods is empty. Name some, as in source-only,unbiased-teacher+dcip.")
    chains = [_chain(name, default_base, known) for name in names]
    return list({chain.name: chain for chain in chains}.values())


def _chain(text: str, default_base: str, known: Mapping[str, Method]) -> Chain:
    first, *rest = (part.strip() for part in text.split("+"))
    base, *plugins = (_find(name, known) for name in (first or default_base, *rest))
    if base.declared.plugin:
        example = f"{default_base}+{base.name}"
        raise InputError(f"--methods: {base.name} is a plug-in. Give it a base, as in {example}.")
    for plugin in plugins:
        if not plugin.declared.plugin:
            raise InputError(f"--methods: {plugin.name} is a base, so it cannot follow a '+'.")
    methods = [base, *plugins]
    while after := methods[0].declared.after:
        if (earlier := _find(after, known)) in methods or earlier.declared.plugin:
            raise InputError(f"{methods[0].name} cannot start from {after}. Name another base.")
        methods.insert(0, earlier)
    for method in methods[:-1]:
        if method.declared.access == "oracle":
            raise InputError(f"--methods: {method.name} has seen T2, so nothing chains onto it.")
    name = "+".join(method.name for method in (base, *plugins))
    return Chain(name, tuple(methods), name)


def _find(name: str, known: Mapping[str, Method]) -> Method:
    if name not in known:
        names = ", ".join("+" * method.declared.plugin + method.name for method in known.values())
        raise InputError(f"--methods: there is no method '{name}'. There are: {names}.")
    return known[name]
