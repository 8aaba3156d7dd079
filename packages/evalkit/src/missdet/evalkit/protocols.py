"""The rules by which AP is computed. On the same detections they differ by several points."""

from dataclasses import dataclass

from missdet.splits.errors import InputError

THRESHOLDS = tuple(percent / 100 for percent in range(50, 100, 5))
METRICS = {"AP50": (0.5,), "AP75": (0.75,), "AP": THRESHOLDS}  # the IoUs that each averages over


@dataclass(frozen=True)
class Protocol:
    """`recalls`: where precision is sampled, or None for the area under its envelope.

    `strict`: whether a hit needs an IoU above the threshold, not merely equal to it.
    `coco`: whether detections are matched as pycocotools matches them, not as the VOC devkit does.
    """

    recalls: tuple[float, ...] | None
    strict: bool = False
    coco: bool = False


PROTOCOLS = {
    # Division rounds correctly, so a recall of exactly 3/10 equals this 0.3.
    "voc07": Protocol(tuple(step / 10 for step in range(11))),
    "voc10": Protocol(None),
    # The points of numpy.arange(0, 1.1, 0.1), whose 0.3, 0.6 and 0.7 are a little too large.
    "py-faster-rcnn": Protocol(tuple(step * 0.1 for step in range(11)), strict=True),
    "coco": Protocol(tuple(step * 0.01 for step in range(101)), coco=True),
}


def rules_of(protocol: str) -> Protocol:
    if protocol not in PROTOCOLS:
        raise InputError(f"Unknown AP protocol {protocol!r}. Choose from {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[protocol]


def levels_of(metric: str) -> list[int]:
    """The places in THRESHOLDS of the IoUs that a metric averages over."""
    if metric not in METRICS:
        raise InputError(f"Unknown metric {metric!r}. Choose from {', '.join(METRICS)}.")
    return [THRESHOLDS.index(threshold) for threshold in METRICS[metric]]
