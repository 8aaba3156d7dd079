"""The rules by which AP is computed. On the same detections they differ by several points."""

from dataclasses import dataclass

THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))


@dataclass(frozen=True)
class Protocol:
    """`recalls`: where precision is sampled, or None for the area under its envelope.

    `strict`: whether a hit needs an IoU above the threshold, not merely equal to it.
    """

    recalls: tuple[float, ...] | None
    strict: bool = False


PROTOCOLS = {
    # Division rounds correctly, so a recall of exactly 3/10 equals this 0.3.
    "voc07": Protocol(tuple(step / 10 for step in range(11))),
    "voc10": Protocol(None),
    # The points of numpy.arange(0, 1.1, 0.1), whose 0.3, 0.6 and 0.7 are a little too large.
    "py-faster-rcnn": Protocol(tuple(step * 0.1 for step in range(11)), strict=True),
}
