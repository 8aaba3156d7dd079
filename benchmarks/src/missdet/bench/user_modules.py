"""Running a user's file as Python would run a script, with the files beside it importable."""

import importlib
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from missdet.bench.hashing import digest
from missdet.splits.errors import InputError

_neighbours: defaultdict[Path, dict[str, ModuleType]] = defaultdict(dict)  # by folder


def import_root(file: Path) -> Path:
    """The folder from which its imports start: its own, or the one that holds its package."""
    return next(folder for folder in file.parents if not (folder / "__init__.py").exists())


@contextmanager
def beside(file: Path) -> Iterator[None]:
    """Within this, a file's neighbours can be imported.

    They are put away afterwards, since another method's folder may have a `losses.py` too.
    """
    root, before, caching = import_root(file), set(sys.modules), sys.dont_write_bytecode
    sys.modules |= _neighbours[root]
    sys.path.insert(0, str(root))
    sys.dont_write_bytecode = True  # its stamp misses an edit within the same second
    try:
        yield
    finally:
        new = sys.modules.keys() - before
        tops = {name for name in new if "." not in name and _lies_in(root, sys.modules[name])}
        _neighbours[root] = {n: sys.modules.pop(n) for n in new if n.partition(".")[0] in tops}
        sys.path.remove(str(root))
        sys.dont_write_bytecode = caching


def _lies_in(root: Path, module: ModuleType) -> bool:
    spec = getattr(module, "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin]) if spec else []
    return any(place and Path(place).parent == root for place in places)


def import_file(file: Path) -> ModuleType:
    """The file as a module. Call it within `beside`."""
    root = import_root(file)
    if root != file.parent:
        name = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        top = name.partition(".")[0]
        if not _lies_in(root, importlib.import_module(top)):
            raise InputError(f"{root / top} has the name of a loaded library. Rename the folder.")
        return importlib.import_module(name)
    name = f"_method_{digest(str(file))}"  # its own name may be a library's, or no identifier
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec
        assert spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
