"""Which methods exist and how they chain, read from their source without importing torch."""

import logging
import os
import pkgutil
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import missdet.adapters.methods
from missdet.adapters.declaration import ACCESS, Access
from missdet.bench.code_hash import module_file
from missdet.bench.config import Table
from missdet.bench.methods.discovery import chosen_in, declared_in, installed
from missdet.bench.methods.method import Method
from missdet.bench.tracks.track import YIELDING
from missdet.splits.errors import InputError

log = logging.getLogger(__name__)

SHARED = ("detector", "augment", "schedule")
"""What `--set` can change besides a method's settings."""

_FILE = re.compile(r"\s*(?P<path>.+\.py)(?::(?P<name>[\w-]+))?\s*")


@dataclass(frozen=True)
class Chain:
    """A row of the table: a base and its plug-ins."""

    name: str
    methods: tuple[Method, ...]  # in the order of training, from the base's own bases on
    argument: str  # the item of --methods that gives it

    @property
    def access(self) -> Access:
        return max((method.declared.access for method in self.methods), key=ACCESS.index)


class _Link(NamedTuple):
    method: Method
    word: str  # what names it in --methods


@cache
def built_in() -> Mapping[str, Method]:
    package, found = missdet.adapters.methods, []
    for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if file := module_file(module.name):
            found += declared_in(file, module.name)
    found.sort(key=lambda m: (m.declared.after is not None, ACCESS.index(m.declared.access)))
    return {method.name: method for method in found}


def is_built_in(method: Method) -> bool:
    return method.name in built_in() and built_in()[method.name].file == method.file


@cache
def named_methods() -> Mapping[str, Method]:
    """Those that need no path: the built-in ones, then the installed ones."""
    known = dict(built_in())
    for method in installed():
        try:
            _claim(method, known)
        except InputError as error:
            log.warning("Left out an installed method. %s", error)
    return known


def _claim(method: Method, names: dict[str, Method]) -> Method:
    """Rows and settings go by name, so a name stands for one function only."""
    if method.name.lower() in ("all", *SHARED):
        owner = "a word of the command line"
    elif (holder := names.setdefault(method.name, method)).file.samefile(method.file):
        return holder
    elif method.name in YIELDING and built_in()[method.name].file in (holder.file, method.file):
        names[method.name] = holder if method.file == built_in()[method.name].file else method
        return names[method.name]
    else:
        owner = (
            "a built-in method" if holder in built_in().values() else f"a method in {holder.file}"
        )
    raise InputError(f"{method.file}: '{method.name}' is already {owner}. Rename the function.")


def parse_chains(text: str, default_base: str, tables: Mapping[str, Table] = {}) -> list[Chain]:
    """Chains from `a,b+c`. A leading `+` stands for the track's base; `all` is every method.

    `FILE.py` stands for each of its methods that fits the place, and `FILE.py:NAME` for one.
    `after` in a method's table, among the track's `tables`, replaces the base that it declares.
    """
    claimed, rows = dict(named_methods()), list[tuple[_Link, ...]]()
    for words in _items(text):
        if len(words) > 1:
            places = enumerate([words[0] or default_base, *words[1:]])
            rows += product(*(_fitting(word, at > 0, default_base, claimed) for at, word in places))
            continue
        for link in _links(words[0], claimed):
            if not link.method.declared.plugin:
                rows.append((link,))
            elif words[0] in claimed:
                raise _misplaced(link, default_base)
            else:
                rows += product(_fitting(default_base, False, default_base, claimed), [link])
    if not rows:
        raise InputError("--methods is empty. Name some, as in source-only,unbiased-teacher+dcip.")
    rows = [row for row in rows if all(claimed[m.name].file == m.file for m, _ in row)]
    chains = [_chain(row, tables, claimed) for row in rows]
    return list({chain.name: chain for chain in chains}.values())


def with_base(text: str) -> str:
    """`dcip` as `+dcip`, for commands that are about a method rather than a row."""
    plugins = {name for name, method in named_methods().items() if method.declared.plugin}
    return ",".join(
        "+".join(["", *words] if words[0] in plugins else words) for words in _items(text)
    )


def _items(text: str) -> Iterator[list[str]]:
    """Each item's words. A `+` or a `,` in the path of a file that exists separates nothing."""
    words: list[str] = []
    while text or words:
        ends = [found.start() for found in re.finditer(r"[,+]|$", text)]
        whole = (end for end in ends if (m := _FILE.fullmatch(text[:end])) and _file(m["path"]))
        end = next(whole, ends[0])
        words.append(text[:end].strip())
        separator, text = text[end : end + 1], text[end + 1 :]
        if separator != "+":
            if words != [""]:
                yield words
            words = []


def _file(path: str) -> Path | None:
    # os.path answers False for a name that is too long or out of reach, where pathlib raises.
    path = os.path.expanduser(path)  # noqa: PTH111
    return Path(path).resolve() if os.path.isfile(path) else None  # noqa: PTH113


def _links(word: str, claimed: dict[str, Method]) -> list[_Link]:
    """The methods that a word stands for."""
    if word.lower() == "all":
        return [_Link(method, name) for name, method in named_methods().items()]
    if not (match := _FILE.fullmatch(word)):
        return [_Link(_find(word, named_methods()), word)]
    path = match["path"]
    if not (file := _file(path)):
        raise InputError(f"--methods: there is no file '{path}'. Check the path.")
    several = len(declared_in(file)) > 1
    return [
        _Link(_claim(method, claimed), f"{path}:{method.name}" if several else path)
        for method in chosen_in(file, match["name"])
    ]


def _fitting(word: str, plugin: bool, default_base: str, claimed: dict[str, Method]) -> list[_Link]:
    links = _links(word, claimed)
    if fitting := [link for link in links if link.method.declared.plugin == plugin]:
        return fitting
    raise _misplaced(links[0], default_base)


def _misplaced(link: _Link, default_base: str) -> InputError:
    name, example = link.method.name, f"{default_base}+{link.word}"
    if link.method.declared.plugin:
        return InputError(f"--methods: {name} is a plug-in. Give it a base, as in {example}.")
    return InputError(f"--methods: {name} is a base, so it cannot follow a '+'.")


def _chain(
    row: tuple[_Link, ...], tables: Mapping[str, Table], claimed: dict[str, Method]
) -> Chain:
    methods = [link.method for link in row]
    name = "+".join(method.name for method in methods)
    known = {each.name: each for each in declared_in(methods[0].file)} | dict(named_methods())
    while after := tables.get(methods[0].name, {}).get("after") or methods[0].declared.after:
        methods[0] = replace(methods[0], declared=replace(methods[0].declared, after=str(after)))
        earlier = _claim(_find(str(after), known, f"{methods[0].name}: `after`"), claimed)
        if earlier.declared.plugin or any(earlier.name == each.name for each in methods):
            raise InputError(f"{methods[0].name} cannot start from {after}. Name another base.")
        methods.insert(0, earlier)
    for method in methods[:-1]:
        if method.declared.access == "oracle":
            raise InputError(f"--methods: {method.name} has seen T2, so nothing chains onto it.")
    return Chain(name, tuple(methods), "+".join(link.word for link in row))


def _find(name: str, known: Mapping[str, Method], where: str = "--methods") -> Method:
    if name not in known:
        names = ", ".join(f"+{n}" if method.declared.plugin else n for n, method in known.items())
        raise InputError(
            f"{where}: there is no method '{name}'. There are: {names}. "
            "Or give the path of a .py file that exists."
        )
    return known[name]
