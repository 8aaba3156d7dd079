"""The work that is left: stages to train, and detections to make with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from missdet.bench.codehash import code_digest
from missdet.bench.config import digest
from missdet.bench.plan import Cell, stages_of
from missdet.bench.samples import Samples
from missdet.bench.stage import Output, Stage


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The images to detect on, without their labels."""

    images: Samples
    ids: list[str]

    @cached_property
    def name(self) -> str:
        return digest(self.images.digest, self.ids, code_digest("missdet.bench.detecting"))


@dataclass(frozen=True, eq=False)
class Job:
    stage: Stage
    out: Output
    evaluation: Evaluation | None  # None where the stage only leads to others
    label: str  # for people


def label(stage: Stage, cells: Sequence[Cell]) -> str:
    """Names a stage by its chain so far, and the ratios that share it."""
    cell = cells[0]
    through = cell.stages[: cell.stages.index(stage) + 1]
    base = max(at for at, each in enumerate(through) if not each.method.declared.plugin)
    ratios = dict.fromkeys(f"miss{each.key.missing}" for each in cells)
    words = ["+".join(each.method.name for each in through[base:])]
    words += (
        [",".join(ratios)] if stage.method.declared.access in ("unlabelled", "labelled") else []
    )
    words += [cell.key.settings] if len({each.key.settings for each in cells}) == 1 else []
    return " ".join(filter(None, [*words, f"seed {stage.seed}"]))


def labels(cells: Sequence[Cell]) -> dict[Stage, str]:
    users: dict[Stage, list[Cell]] = {stage: [] for stage in stages_of(cells)}
    for cell in cells:
        for stage in cell.stages:
            users[stage].append(cell)
    return {stage: label(stage, using) for stage, using in users.items()}


def pending_jobs(cells: Sequence[Cell], out: Output, evaluation: Evaluation) -> list[Job]:
    """In an order in which each stage follows the one that it starts from."""
    scored = {cell.stages[-1] for cell in cells}
    jobs = []
    for stage, text in labels(cells).items():
        detect = stage in scored and not out.detections(stage.name, evaluation.name).exists()
        if detect or not out.trained(stage.name):
            jobs.append(Job(stage, out, evaluation if detect else None, text))
    return jobs
