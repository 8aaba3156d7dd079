"""From settings to a detector."""

from missdet.detectors.faster_rcnn.model import FasterRcnn
from missdet.detectors.interface import Detector
from missdet.detectors.settings import DetectorSettings, YoloSettings


def build(settings: DetectorSettings, classes: int, load: bool = True) -> Detector:
    """With `load` false no pretrained weights are read, as before loading a stored state."""
    if isinstance(settings, YoloSettings):
        from missdet.detectors.yolo.model import Yolo

        return Yolo(settings, classes, load)
    return FasterRcnn(settings, classes, load)
