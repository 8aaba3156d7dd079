"""The built-in families of detectors, known without importing them or torch."""

from dataclasses import dataclass
from typing import Literal

from missdet.detectors.settings import DetectorSettings, FasterRcnnSettings, YoloSettings

Interface = Literal["two_stage", "predictor"]
"""What a family may offer beyond `Detector`, under the names by which a method asks for it."""


@dataclass(frozen=True)
class BuiltInFamily:
    settings: type[DetectorSettings]
    module: str  # by name, so that using one family neither imports nor hashes another
    class_name: str
    interfaces: tuple[Interface, ...]


FAMILIES = {
    "faster-rcnn": BuiltInFamily(
        FasterRcnnSettings,
        "missdet.detectors.faster_rcnn.model",
        "FasterRcnn",
        ("two_stage", "predictor"),
    ),
    "yolo": BuiltInFamily(YoloSettings, "missdet.detectors.yolo.model", "Yolo", ("predictor",)),
}


def family_name(settings: DetectorSettings) -> str:
    for name, family in FAMILIES.items():
        if isinstance(settings, family.settings):
            return name
    raise TypeError(f"no built-in family takes {type(settings).__name__}; call its class yourself")
