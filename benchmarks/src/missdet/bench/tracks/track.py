"""A track: the data, classes, protocol, detector and settings of one comparison, from TOML."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from missdet.adapters.settings import Augment
from missdet.bench.config import Table, fill, merge, read_toml
from missdet.bench.synthetic.glyphs import Glyphs
from missdet.evalkit import PROTOCOLS
from missdet.splits import InputError
from missdet.splits.choices import Rule

FOLDER = Path(__file__).parent
PARTS = ("source", "target", "dev", "test")
_ABOUT_THE_DATA = (
    "classes",
    "matrix",
    "missing",
    "note",
    "obtain",
    "partial",
    "near_copies",
    "workers",
)
DETECTOR_FILE = re.compile(r"\s*(?P<path>.+\.py)(?::(?P<name>\w+))?\s*")

YIELDING = ("domain-transfer", "dino-teacher", "gpa", "htcn", "maf", "mtor")
"""Built-in names that users' methods may have had first. In their runs, theirs is meant, and the
built-in tracks' settings under that name do not reach it."""


@dataclass(frozen=True, kw_only=True)
class Part:
    """Where one of a track's sets comes from: files, or the renderer."""

    files: tuple[str, ...] = ()  # data sets to join, relative to the data folder
    render: Glyphs | None = None
    plates: Literal["train", "dev", "test"] | None = None  # UC3M-LP's rule on its two lists
    rename: dict[str, str] = field(default_factory=dict)
    other_classes: Literal["refuse", "background", "drop-image"] = "refuse"
    drop_empty: bool = False  # leave out images with no object of the track's classes
    leave_out: tuple[str, ...] = ()  # image ids
    span: tuple[int, int] | None = None  # each file's first and last image, from 1, in id order
    reduced: bool = False  # allow smaller copies of the images that keep the aspect ratio
    longer_side: int | None = None  # larger images are first reduced to this
    cartoon: bool = False

    def __post_init__(self) -> None:
        if bool(self.files) == bool(self.render):
            raise ValueError("give either `files` or `render`")
        if self.plates and len(self.files) != 2:
            raise ValueError("`plates` needs two files: the lists train and val")
        if self.render and (self.span or self.leave_out or self.longer_side or self.cartoon):
            raise ValueError("`span`, `leave_out`, `longer_side` and `cartoon` are for `files`")
        if self.span and not 1 <= self.span[0] <= self.span[1]:
            raise ValueError("`span` is the first and the last image, counted from 1")
        if self.longer_side is not None and self.longer_side < 1:
            raise ValueError("`longer_side` must be at least 1 pixel")


@dataclass(frozen=True, kw_only=True)
class Track:
    name: str
    note: str = ""  # printed under the table
    obtain: str = ""  # how to get the data
    partial: bool = False  # use the images that are there, whatever the official counts
    near_copies: Literal["drop", "keep"] = "drop"  # training images that are scored ones, resaved
    classes: tuple[str, ...] = ()  # by default, the source's
    protocol: str = "voc07"
    source: Part
    target: Part
    dev: Part | None = None
    test: Part | None = None  # a file must have one
    rows: tuple[str, ...] = ("source-only", "unbiased-teacher", "+dcip", "upper-bound")
    matrix: str = "miss10..50"  # unless --matrix is given
    missing: tuple[str, ...] = ()  # named classes, in place of `matrix`
    rule: Rule = "paper"  # which classes a ratio removes
    rule_seed: int = 0  # for the rule "random"
    base: str = "unbiased-teacher"  # what a plug-in follows unless another base is named
    workers: int = 1  # unless --workers is given: more suit stages too small for several threads
    detector: Table = field(default_factory=lambda: {"name": "resnet50-fpn"})
    sizing: Table = field(default_factory=dict)  # for every detector
    augment: Table = field(default_factory=dict)
    schedule: Table = field(default_factory=dict)  # for every method
    methods: dict[str, Table] = field(default_factory=dict)
    for_built_in: dict[str, Table] = field(default_factory=dict)  # see YIELDING; found, not given
    templates: tuple[str, ...] = ()  # the methods' tables that others are `like`; found, not given
    with_: dict[str, Table] = field(default_factory=dict)  # by detector; one is already laid over

    def __post_init__(self) -> None:
        if self.detector and "name" not in self.detector:
            raise ValueError("[detector] needs a `name`, or its settings would reach no detector")
        if self.workers < 1:
            raise ValueError("`workers` must be at least 1")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("`classes` names a class twice")
        if self.protocol not in PROTOCOLS:
            raise ValueError(f"the protocol must be one of {', '.join(PROTOCOLS)}")
        if not self.classes and any(part.render for part in self.parts.values()):
            raise ValueError("rendered sets need `classes`")

    @property
    def parts(self) -> dict[str, Part]:
        return {name: part for name in PARTS if (part := getattr(self, name))}

    @property
    def files(self) -> list[str]:
        """Every data set that the track reads, once."""
        return list(dict.fromkeys(file for part in self.parts.values() for file in part.files))

    def settings(self, method: str, changes: Table, built_in: bool = True) -> Table:
        """A method's table: the track's schedule, then its own table, then `--set`."""
        own = {k: v for k, v in self.methods.get(method, {}).items() if k != "after"}
        if built_in:
            own = merge(self.for_built_in.get(method, {}), own)
        shared = {"schedule": changes.get("schedule", {})}
        return merge({"schedule": self.schedule}, own, shared, changes.get(method, {}))

    @property
    def detector_name(self) -> str:
        """Of the track's own detector."""
        return detector_name(str(self.detector.get("name", "")))

    def detector_changes(self, name: str, changes: Table) -> Table:
        """To a named detector's settings. The track's own are for its own detector only."""
        if "name" in changes.get("detector", {}):
            raise InputError("--set cannot change detector.name. Use --detector.")
        own = self.detector if name == self.detector_name else {}
        overlay = self.with_.get(name, {}).get("detector", {})
        table = merge({"sizing": self.sizing}, own, overlay, changes.get("detector", {}))
        table.pop("name", None)
        return table

    def augment_settings(self, changes: Table) -> Augment:
        return fill(Augment, merge(self.augment, changes.get("augment", {})), "[augment]")


def detector_name(argument: str) -> str:
    """A detector in `my_net.py` is named `my-net`, and one in `my_net.py:Big`, `my-net-big`."""
    if not (match := DETECTOR_FILE.fullmatch(argument)):
        return argument
    words = filter(None, [Path(match["path"]).stem, match["name"]])
    return "-".join(words).strip("_").replace("_", "-").lower()


def built_in_tracks() -> list[str]:
    return sorted(file.stem for file in FOLDER.glob("*.toml"))


def track_file(name: str, beside: Path = Path()) -> Path:
    """The file of a built-in track, or of a user's own."""
    file = beside / name if name.lower().endswith(".toml") else FOLDER / f"{name}.toml"
    if not file.is_file():
        known = ", ".join(built_in_tracks())
        raise InputError(f"There is no track '{name}'. Give a TOML file or one of: {known}.")
    return file


def load_track(name: str, detector: str | None = None) -> Track:
    """A track, with its `[with.DETECTOR]` laid over it where it has one for that detector."""
    file = track_file(name)
    track = track_from({"name": file.stem, **read_track(file)}, file, detector)
    if track.test is None:
        raise InputError(f"{file} has no [test]. Add one; `missdet adapt` trains without any.")
    return track


def track_from(table: Table, file: Path, detector: str | None = None) -> Track:
    """`load_track` for a table from `read_track`. Messages name `file`."""
    table = dict(table)
    overlays = table.pop("with", {})
    if not isinstance(overlays, dict) or not all(isinstance(t, dict) for t in overlays.values()):
        raise InputError(f"{file}: write `with` as tables, such as [with.yolo11n.schedule].")

    def laid_over(overlay: Table, where: str) -> Track:
        if not isinstance(changes := overlay.get("detector", {}), dict) or "name" in changes:
            raise InputError(f"{where}: its `detector` is a table of settings, without `name`.")
        whole = _liken(merge(table, {k: v for k, v in overlay.items() if k != "detector"}), file)
        if isinstance(whole.get("methods"), dict):
            likes = [
                each.get("like") for each in whole["methods"].values() if isinstance(each, dict)
            ]
            whole["templates"] = [str(like) for like in likes if like]
            whole["methods"] = _liken(whole["methods"], file)
        return fill(Track, whole | {"with": overlays}, where)

    chosen = detector_name(detector or _detector_argument(table) or "resnet50-fpn")
    track = laid_over(overlays.get(chosen, {}), str(file))
    for other, overlay in overlays.items():  # a mistake is named now, and not on some later run
        laid_over(overlay, f"{file}: [with.{other}]")
    return track


def _detector_argument(table: Table) -> str | None:
    detector = table.get("detector")
    return str(detector["name"]) if isinstance(detector, dict) and "name" in detector else None


def _liken(tables: Table, file: Path) -> Table:
    """A table with `like = "other"` starts as a copy of that one beside it."""

    def whole(name: str, path: tuple[str, ...]) -> Any:
        if not isinstance(table := tables[name], dict) or "like" not in table:
            return table
        if (like := str(table["like"])) in path or not isinstance(tables.get(like), dict):
            raise InputError(f"{file}: [{name}] cannot be like '{like}'. Name a table beside it.")
        return merge(whole(like, (*path, like)), {k: v for k, v in table.items() if k != "like"})

    return {name: whole(name, (name,)) for name in tables}


def read_track(file: Path, path: tuple[Path, ...] = ()) -> Table:
    """A file's table, on top of the track that it `extends`."""
    if file.resolve() in path:
        raise InputError(f"{file} extends itself. Name another track.")
    table = read_toml(file)
    for key in table.keys() & {"rows", "base"}:
        table[key] = _anchored(table[key], file.parent)
    if DETECTOR_FILE.fullmatch(argument := _detector_argument(table) or ""):
        table["detector"]["name"] = str(file.parent / os.path.expanduser(argument))  # noqa: PTH111
    for part in map(table.get, PARTS):
        if isinstance(part, dict) and isinstance(part.get("files"), str):
            part["files"] = [part["files"]]
    if file.parent == FOLDER:
        tables = table.get("methods", {})
        table["for_built_in"] = {name: tables.pop(name) for name in YIELDING if name in tables}
    if "extends" not in table:
        return table
    parent = read_track(track_file(str(table.pop("extends")), file.parent), (*path, file.resolve()))
    parent.pop("name", None)
    if "matrix" in table:
        parent.pop("missing", None)
    if any(isinstance(table.get(part), dict) and "files" in table[part] for part in PARTS):
        # With data of its own, a track takes only the settings.
        for key in (*PARTS, *_ABOUT_THE_DATA):
            parent.pop(key, None)
    if _detector_argument(table) not in (None, _detector_argument(parent)):
        parent.pop("detector", None)  # its changes were for that detector
    return merge(parent, table)


def _anchored(chains: Any, folder: Path) -> Any:
    """With the paths of methods' files starting from `folder`, as that of `extends` does."""
    if isinstance(chains, list):
        return [_anchored(chain, folder) for chain in chains]
    if not isinstance(chains, str):
        return chains  # for `fill` to refuse
    path = r"[^\s,+][^,+]*\.py"
    return re.sub(path, lambda m: str(folder / os.path.expanduser(m[0])), chains)  # noqa: PTH111
