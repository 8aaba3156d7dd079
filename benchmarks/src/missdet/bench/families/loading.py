"""Importing a family, filling in its settings, and building its detector."""

import inspect
from functools import cache
from types import ModuleType
from typing import Any

from missdet.bench.families.family import DetectorSpec, Family
from missdet.bench.user_modules import filled_settings, imported, scope
from missdet.detectors.families import Interface
from missdet.detectors.interface import Detector, PredictorDetector, TwoStageDetector
from missdet.detectors.settings import DetectorSettings
from missdet.splits.errors import InputError

_INTERFACES: dict[Interface, type] = {"two_stage": TwoStageDetector, "predictor": PredictorDetector}


@cache
def load_family(family: Family) -> tuple[Any, type[DetectorSettings]]:
    """A family's detector class, and the class of its settings."""
    with imported(family.file, family.module, family.name) as module:
        detector = _detector_class(module, family)
        parameters = inspect.signature(detector.__init__, eval_str=True).parameters.values()
    kinds = [parameter.annotation for parameter in parameters]
    kind = kinds[1] if len(kinds) >= 4 else None
    if not (isinstance(kind, type) and issubclass(kind, DetectorSettings)):
        raise InputError(
            f"{family.file}: {detector.__name__} must take (settings, classes, load), with "
            "`settings` annotated as DetectorSettings or a dataclass that extends it."
        )
    if inspect.isabstract(detector):
        absent = ", ".join(sorted(detector.__abstractmethods__))
        raise InputError(f"{family.file}: {detector.__name__} must also define {absent}.")
    return detector, kind


def _detector_class(module: ModuleType, family: Family) -> Any:
    """The one that is named, or else the module's own from which no other derives."""
    classes = {
        name: kind
        for name, kind in vars(module).items()
        if isinstance(kind, type) and issubclass(kind, Detector)
    }
    if family.class_name in classes:
        return classes[family.class_name]
    own = {kind for kind in classes.values() if kind.__module__ == module.__name__}
    last = own - {base for kind in own for base in kind.__mro__[1:]}
    if len(last) == 1 and not family.class_name:
        return last.pop()
    if not own:
        raise InputError(f"{family.file} has no detector. Define a class that extends Detector.")
    names = sorted(kind.__name__ for kind in own)
    raise InputError(
        f"{family.file} has the detectors {', '.join(names)}. "
        f"Name one, as in {family.file.name}:{names[0]}."
    )


def interfaces(family: Family) -> list[Interface]:
    return [name for name, kind in _INTERFACES.items() if issubclass(load_family(family)[0], kind)]


def filled(spec: DetectorSpec) -> DetectorSettings:
    """The settings as the family's own class."""
    family, kind = spec.family, load_family(spec.family)[1]
    with scope(family.file, family.module):  # annotations are looked up in their modules
        return filled_settings(kind, spec.settings, family.file, "The detector")


def build_detector(spec: DetectorSpec, classes: int, load: bool = True) -> Detector:
    """With `load` false no pretrained weights are read, as before loading a stored state."""
    detector, settings = load_family(spec.family)[0], filled(spec)
    with scope(spec.family.file, spec.family.module):
        return detector(settings, classes, load)
