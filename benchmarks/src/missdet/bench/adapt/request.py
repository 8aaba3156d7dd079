"""What `missdet adapt` is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from missdet.bench.engines.cluster import Cluster


@dataclass(frozen=True, kw_only=True)
class AdaptRequest:
    """In the command line's words. What is None follows from the data and the hardware."""

    source: Sequence[str]
    target: Sequence[str]
    out: Path
    test: Sequence[str] = ()
    missing: Sequence[str] | None = None
    rename: dict[str, str] = field(default_factory=dict)
    empty_images: Literal["background", "drop"] | None = None  # the target's, with no box
    detector: str | None = None
    method: str | None = None  # of several chains, the rehearsal chooses one
    changes: Sequence[str] = ()  # as for --set
    flip: bool | None = None
    rehearse: bool = True
    seed: int = 0

    # As in `plan.Request`.
    devices: str | None = None
    workers: int = 1
    isolate: bool = False
    save_seconds: float = 120
    cluster: Cluster | None = None
    wait: bool = False
