"""A stage: one method on one split with one seed, in a folder named by a hash of its inputs."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from missdet.adapters.settings import Augment
from missdet.bench.code_hash import code_digest
from missdet.bench.config import Table
from missdet.bench.data.samples import Grant
from missdet.bench.hashing import digest, file_digest
from missdet.bench.methods.method import Method
from missdet.detectors.settings import DetectorSettings

TRAINING = "missdet.bench.worker.training"
"""The module that runs a method."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage:
    method: Method
    settings: Table
    detector: DetectorSettings
    pretrained: str  # a digest of the detector's weights file, where it names one
    augment: Augment
    classes: tuple[str, ...]
    seed: int
    grant: Grant
    code: str  # a digest of the method's code and of the code that runs it
    parent: str | None  # the name of the stage that it starts from

    @cached_property
    def inputs(self) -> Table:
        """All that the stage depends on besides the method's name and settings."""
        weights = {"weights": self.pretrained} if self.pretrained else {}
        return {
            "detector": vars(self.detector) | weights,
            "augment": self.augment,
            "classes": self.classes,
            "seed": self.seed,
            "data": self.grant.digests,
            "code": self.code,
            "parent": self.parent,
        }

    @cached_property
    def name(self) -> str:
        return f"{self.method.name}-{digest(self.method.name, self.settings, self.inputs)}"


def stage_code(method: Method) -> str:
    return code_digest(method.file, TRAINING)


def weights_digest(weights: str) -> str:
    return file_digest(weights) if Path(weights).is_file() else ""
