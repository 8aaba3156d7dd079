"""From a built-in family's settings to a detector."""

from importlib import import_module

from missdet.detectors.families import FAMILIES, family_name
from missdet.detectors.interface import Detector
from missdet.detectors.settings import DetectorSettings


def build(settings: DetectorSettings, classes: int, load: bool = True) -> Detector:
    """With `load` false no pretrained weights are read, as before loading a stored state."""
    family = FAMILIES[family_name(settings)]
    return getattr(import_module(family.module), family.class_name)(settings, classes, load)
