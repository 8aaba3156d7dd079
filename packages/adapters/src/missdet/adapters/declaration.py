"""How a method states what it is. This module does not import torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args

from missdet.detectors.families import Interface

Access = Literal["source", "unlabelled", "labelled", "oracle"]
ACCESS: tuple[Access, ...] = get_args(Access)
"""From the least that a method can see to the most."""

LOCAL_DIR = "local-dir:"
"""Before a folder's path, it names the timm model that is saved there, as it does in timm."""


@dataclass(frozen=True, kw_only=True)
class Declaration:
    access: Access
    plugin: bool = False  # follows any base, as in `base+plugin`
    after: str | None = "source-only"  # the base that a base starts from
    two_stage: bool = False  # needs proposals and the features of any boxes
    predictor: bool = False  # needs a predictor that can be trained alone
    models: tuple[str, ...] = ()  # pretrained ones that it uses: hub names, files or {settings}
    steps_of: str | None = None  # a method in the same file, whose stored steps it shares
    batches: float | None = None  # a step's cost in plain batches, for estimates of time
    paper: str = ""

    @property
    def step_cost(self) -> float:
        """`batches`, or else one for each domain that it sees."""
        return self.batches or (1 if self.access == "source" else 2)

    @property
    def needs(self) -> list[Interface]:
        """What it asks of the detector."""
        return [name for name in get_args(Interface) if getattr(self, name)]


def method[Function: Callable[..., None]](**declaration: Any) -> Callable[[Function], Function]:
    """Mark `function(run, settings)` as a method, named like it with dashes for underscores.

    The arguments are Declaration's fields. The harness reads them from the source file without
    running it, so they must be literals.
    """
    Declaration(**declaration)
    return lambda function: function
