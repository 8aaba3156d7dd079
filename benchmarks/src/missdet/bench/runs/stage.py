"""A stage: one method on one split with one seed, in a folder named by a hash of its inputs."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from missdet.adapters.settings import Augment
from missdet.bench.code_hash import authors_files, code_digest
from missdet.bench.config import Table
from missdet.bench.data.samples import Grant
from missdet.bench.families.family import DetectorSpec, Family
from missdet.bench.hashing import digest, file_digest
from missdet.bench.methods.method import Method, PretrainedModel

TRAINING = "missdet.bench.worker.training"
"""The module that runs a method."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage:
    method: Method
    settings: Table  # as the track and --set give them
    resolved: Table  # the same with every default, and without switches of execution
    detector: DetectorSpec
    pretrained: str  # a digest of the detector's weights file, where it names one
    models: tuple[PretrainedModel, ...]
    augment: Augment
    classes: tuple[str, ...]
    seed: int
    grant: Grant
    code: str  # a digest of the code of the method, of the family, and that runs them
    parent: str | None  # the name of the stage that it starts from

    @property
    def own_files(self) -> list[Path]:
        """Where to look for an error's cause: the method's file, and a user's detector's."""
        return [self.method.file, *authors_files(self.detector.family.file)]

    @property
    def detector_table(self) -> Table:
        """The detector's settings, with a weights file known by its content."""
        return self.detector.settings | {"weights": self.pretrained or self.detector.weights}

    @property
    def cost(self) -> float:
        """Roughly, in images of plain training."""
        return images_drawn(self.resolved["schedule"]) * self.method.declared.step_cost

    @cached_property
    def inputs(self) -> Table:
        """All that the stage depends on besides the method's name and settings."""
        return {
            "family": (self.detector.family.name, self.detector.family.class_name),
            "detector": self.detector_table,
            "models": {model.name: model.digest for model in self.models},
            "augment": self.augment,
            "classes": self.classes,
            "seed": self.seed,
            "data": self.grant.digests,
            "code": self.code,
            "parent": self.parent,
        }

    @cached_property
    def name(self) -> str:
        return f"{self.method.name}-{digest(self.method.name, self.resolved, self.inputs)}"

    @cached_property
    def version(self) -> str:
        """Of its code and settings. A mean over seeds joins only stages of one version."""
        inputs = {k: v for k, v in self.inputs.items() if k not in ("seed", "data", "parent")}
        return digest(self.resolved, inputs)


def images_drawn(schedule: Table) -> int:
    """From each stream."""
    return schedule["steps"] * schedule["batch"] * schedule["accumulate"]


def stage_code(method: Method, family: Family) -> str:
    return code_digest(method.file, family.file, TRAINING)


def weights_digest(weights: str) -> str:
    return file_digest(weights) if Path(weights).is_file() else ""
