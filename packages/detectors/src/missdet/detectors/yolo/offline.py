"""ultralytics, imported so that it neither reaches the network nor changes this process."""

import os
import tempfile

import torch
from PIL import Image

_config = tempfile.TemporaryDirectory(prefix="missdet-yolo-")  # not the user's own settings
os.environ.update(
    YOLO_OFFLINE="true", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="0", YOLO_CONFIG_DIR=_config.name
)
os.environ.setdefault("OMP_NUM_THREADS", str(torch.get_num_threads()))

_patched = Image.open, torch.save
try:
    from ultralytics.nn.tasks import DetectionModel
    from ultralytics.utils import SETTINGS
    from ultralytics.utils.loss import DFLoss
    from ultralytics.utils.metrics import bbox_iou
    from ultralytics.utils.tal import TaskAlignedAssigner, bbox2dist, dist2bbox, make_anchors
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"YOLO needs {error.name}, which is not installed. Run: pip install '.[yolo]'"
    ) from None
finally:
    Image.open, torch.save = _patched
SETTINGS.update(sync=False)

__all__ = [
    "DFLoss",
    "DetectionModel",
    "TaskAlignedAssigner",
    "bbox2dist",
    "bbox_iou",
    "dist2bbox",
    "make_anchors",
]
