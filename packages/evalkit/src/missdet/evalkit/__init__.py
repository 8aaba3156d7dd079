"""Average precision for detections, over all, kept and missing classes."""

from typing import TYPE_CHECKING

from missdet.evalkit.protocols import PROTOCOLS
from missdet.evalkit.scores import Scores
from missdet.splits.lazy import lazy_exports

if TYPE_CHECKING:
    from missdet.evalkit.detections import read_detections
    from missdet.evalkit.precision import score
else:
    __getattr__ = lazy_exports(__name__, detections=["read_detections"], precision=["score"])

__all__ = ["PROTOCOLS", "Scores", "read_detections", "score"]
