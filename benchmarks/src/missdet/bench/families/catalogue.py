"""Which detectors exist: the built-in ones, the installed ones, and those in a user's file."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from missdet.bench.code_hash import code_digest, module_file, require_unedited
from missdet.bench.config import Table, as_table, fill, merge
from missdet.bench.families.family import DetectorSpec, Family
from missdet.bench.files.inspections import Inspections
from missdet.bench.tracks.track import DETECTOR_FILE, detector_name
from missdet.bench.user_modules import entry_point_file
from missdet.detectors.families import FAMILIES, Interface, family_name
from missdet.detectors.settings import DETECTORS, named
from missdet.splits.errors import InputError

log = logging.getLogger(__name__)

GROUP = "missdet.detectors"


@cache
def named_families() -> Mapping[str, Family]:
    """Those that need no path. A broken entry point must not stop runs that do without it."""
    known = {}
    for name, family in FAMILIES.items():
        file = module_file(family.module)
        assert file, family.module
        known[name] = Family(name, file, family.module, family.class_name)
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.value):
        try:
            if entry.name in known or named(entry.name):
                raise InputError("its name is taken.")
            file = entry_point_file(entry)
            known[entry.name] = Family(entry.name, file, entry.module, entry.attr or "")
        except InputError as error:
            log.warning("Left out the entry point %s = %s: %s", entry.name, entry.value, error)
    return known


def family_in_file(argument: str) -> Family:
    """From `FILE.py` or `FILE.py:Class`."""
    match = DETECTOR_FILE.fullmatch(argument)
    path = os.path.expanduser(match["path"]) if match else argument  # noqa: PTH111
    if not match or not os.path.isfile(path):  # noqa: PTH113
        raise InputError(f"There is no detector's file '{path}'. Check the path.")
    return Family(detector_name(argument), Path(path).resolve(), "", match["name"] or "")


@dataclass(frozen=True)
class NamedDetector:
    """What `--detector` stands for."""

    name: str  # in tables, and in a track's `[with.NAME]`
    family: Family
    preset: Table  # its changes to the family's defaults

    def specify(
        self, changes: Table, inspections: Inspections
    ) -> tuple[DetectorSpec, list[Interface]]:
        """The detector with these changes to its settings, and the interfaces that it has."""
        table = merge(self.preset, changes)
        if built_in := FAMILIES.get(self.family.name):
            settings = as_table(fill(built_in.settings, table, "The detector"))
            return DetectorSpec(self.family, settings), list(built_in.interfaces)

        def inspect() -> Table:
            from missdet.bench.families.loading import filled, interfaces

            settings = as_table(filled(DetectorSpec(self.family, table)))
            return {"settings": settings, "interfaces": interfaces(self.family)}

        require_unedited(self.family.file)
        inputs = code_digest(self.family.file), self.family.class_name, repr(table)
        found = inspections.get(inputs, inspect)
        return DetectorSpec(self.family, found["settings"]), found["interfaces"]


def detector_names() -> list[str]:
    """The built-in detectors, then the installed ones."""
    return [*DETECTORS, *(name for name in named_families() if name not in FAMILIES)]


def find_detector(argument: str) -> NamedDetector:
    families = named_families()
    if DETECTOR_FILE.fullmatch(argument):
        family = family_in_file(argument)
        holder = families.get(family.name)
        if named(family.name) or (holder and not holder.file.samefile(family.file)):
            raise InputError(f"--detector: '{family.name}' is already a detector. Rename the file.")
        return NamedDetector(family.name, holder or family, {})
    if preset := named(argument):
        return NamedDetector(argument, families[family_name(preset)], as_table(preset))
    if argument in detector_names():
        return NamedDetector(argument, families[argument], {})
    raise InputError(
        f"--detector: there is no detector '{argument}'. There are: "
        f"{', '.join(detector_names())}, and BACKBONE-fpn for any timm backbone. "
        "Or give the path of a .py file."
    )
