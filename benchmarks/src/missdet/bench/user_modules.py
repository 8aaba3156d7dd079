"""Loading a user's method or detector: as Python would run a script, or from an entry point."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.metadata import EntryPoint
from pathlib import Path
from types import ModuleType

from missdet.bench.config import Table, fill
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
    name = f"_user_{digest(str(file))}"  # its own name may be a library's, or no identifier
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


def entry_point_file(entry: EntryPoint) -> Path:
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


def scope(file: Path, module: str) -> AbstractContextManager[None]:
    """Where a file's code runs. `module` is the name that imports it, if it has one."""
    return nullcontext() if module else beside(file)


@contextmanager
def imported(file: Path, module: str, name: str) -> Iterator[ModuleType]:
    """The module, for a block whose errors are blamed on its author. `name` is for them."""
    try:
        with scope(file, module):
            yield importlib.import_module(module) if module else import_file(file)
    except InputError:
        raise
    except (Exception, SystemExit) as error:  # whatever its author's code raises
        raise InputError(f"{name} cannot be loaded. {blame(error, file)}") from error


def blame(error: BaseException, *files: Path) -> str:
    """An error in one line, with the last place in these files that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [f"{f.filename}, line {f.lineno}" for f in frames if Path(f.filename) in files]
    return f"{places[-1] if places else files[0]}: {type(error).__name__}: {error}"


def filled_settings[Filled](kind: type[Filled], table: Table, file: Path, where: str) -> Filled:
    """`fill`, for a class from a user's file. Call it within `scope`."""
    if inspect.get_annotations(kind) and "__dataclass_fields__" not in vars(kind):
        raise InputError(
            f"{file}: mark {kind.__name__} with @dataclass(frozen=True, kw_only=True), "
            "or its fields are no settings."
        )
    settings = fill(kind, table, where)
    for name, value in vars(settings).items():
        try:
            digest(value)
        except (TypeError, ValueError):  # or it would fail in stage.json, after all its training
            raise InputError(
                f"{file}: the setting {name} cannot be stored. Use numbers, text, "
                "tuples, dicts and dataclasses."
            ) from None
    return settings
