"""The work that is left: stages to train, and detections to make with them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from missdet.bench.code_hash import code_digest
from missdet.bench.data.file_index import FileIndex
from missdet.bench.data.missing_sets import MissingSet
from missdet.bench.data.samples import Samples
from missdet.bench.hashing import digest
from missdet.bench.methods.pretrained_models import model_digest
from missdet.bench.runs.cell import Cell, stages_of
from missdet.bench.runs.output import Output
from missdet.bench.runs.provenance import commit
from missdet.bench.runs.stage import Stage, stage_code, weights_digest
from missdet.splits import Dataset, InputError

_DETECTING = "missdet.bench.worker.detection"


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The images to detect on, without their labels."""

    images: Samples
    ids: list[str]
    code: str = field(default_factory=lambda: code_digest(_DETECTING))

    @cached_property
    def name(self) -> str:
        return digest(self.images.digest, self.ids, self.code)


@dataclass(frozen=True, eq=False)
class DevScoring:
    """How a stage is scored while it trains."""

    every: int  # updates
    on: Evaluation
    truth: Dataset
    protocol: str
    missing: tuple[MissingSet, ...] = ()  # of the cells that need the stage


@dataclass(frozen=True, eq=False)
class Job:
    stage: Stage
    out: Output
    evaluation: Evaluation | None  # None where the stage only leads to others
    label: str  # for people
    needs: str | None  # the stage that must be trained first
    save_seconds: float
    commit: str | None  # of the code that it was planned with
    dev: DevScoring | None = None
    debug: bool = False  # no CUDA graphs, and an error is raised again once it is marked

    @property
    def done(self) -> bool:
        return is_done(self.out, self.stage.name, self.evaluation)


def is_done(out: Output, name: str, evaluation: Evaluation | None) -> bool:
    return out.trained(name) and (not evaluation or out.detected(name, evaluation.name))


def label(stage: Stage, cells: Sequence[Cell]) -> str:
    """Names a stage by its chain so far, and the ratios that share it."""
    cell = cells[0]
    through = cell.stages[: cell.stages.index(stage) + 1]
    base = max(at for at, each in enumerate(through) if not each.method.declared.plugin)
    ratios = dict.fromkeys(each.missing.name for each in cells)
    words = ["+".join(each.method.name for each in through[base:])]
    words += (
        [",".join(filter(None, ratios))]
        if stage.method.declared.access in ("unlabelled", "labelled")
        else []
    )
    later = tuple(f"{each.method.name}." for each in cell.stages[len(through) :])
    if len({each.key.settings for each in cells}) == 1:
        words += [change for change in cell.key.settings.split() if not change.startswith(later)]
    return " ".join(filter(None, [*words, f"seed {stage.seed}"]))


def users(cells: Sequence[Cell]) -> dict[Stage, list[Cell]]:
    """The cells that need each stage."""
    using: dict[Stage, list[Cell]] = {stage: [] for stage in stages_of(cells)}
    for cell in cells:
        for stage in cell.stages:
            using[stage].append(cell)
    return using


def labels(cells: Sequence[Cell]) -> dict[Stage, str]:
    return {stage: label(stage, using) for stage, using in users(cells).items()}


def to_train(stages: Iterable[Stage], out: Output) -> set[str]:
    """Those that are unfinished, and those after one that is, whose weights may come out anew."""
    names: set[str] = set()
    for stage in stages:
        if stage.parent in names or not out.trained(stage.name):
            names.add(stage.name)
    return names


def pending_jobs(
    cells: Sequence[Cell], out: Output, evaluations: Mapping[Stage, Evaluation], save_seconds: float
) -> list[Job]:
    """In an order in which each stage follows the one that it starts from."""
    jobs, redone = [], to_train(stages_of(cells), out)
    for stage, text in labels(cells).items():
        on = evaluations.get(stage)
        needs = stage.parent if stage.parent in redone else None
        if stage.name in redone or (on and not out.detected(stage.name, on.name)):
            jobs.append(Job(stage, out, on, text, needs, save_seconds, commit()))
    return jobs


def require_planned_code(stage: Stage, evaluation: Evaluation | None = None) -> None:
    """Other code would store its result under the planned code's name."""
    detecting = evaluation and evaluation.code != code_digest(_DETECTING)
    if detecting or stage.code != stage_code(stage.method, stage.detector.family):
        raise _changed(f"The code of {stage.method.name} or its detector")


def require_planned_data(out: Output, stage: Stage) -> None:
    require_planned_images(out, stage.grant.sets.values())
    if not stage.parent and stage.pretrained != weights_digest(stage.detector.weights):
        raise _changed(stage.detector.weights)
    for model in stage.models:
        if not model.path.exists() or model.digest != model_digest(model.path):
            raise _changed(f"The model {model.name}")


def require_planned_images(out: Output, sets: Iterable[Samples]) -> None:
    """A job may start days after its plan was made."""
    planned = {
        path: content
        for each in sets
        for path, content in zip(each.paths, each.digests, strict=True)
        if not path.startswith(str(out.generated))
    }
    if planned:
        found = FileIndex(out.file_index).facts(planned)
        for path, content in found.select("path", "digest").iter_rows():
            if content != planned[path]:
                raise _changed(path)


def _changed(what: str) -> InputError:
    return InputError(f"{what} has changed since this run was planned. Run the command again.")
