"""Training a plan's stages, scoring the rehearsal and the test set, and filling the folder."""

from collections import defaultdict
from dataclasses import replace

import polars as pl

from missdet.bench.adapt import rehearsal
from missdet.bench.adapt.model_folder import Example, claim_model_folder, write_model
from missdet.bench.adapt.outcome import Means, Outcome, SetCounts, Tested
from missdet.bench.adapt.planning import Candidate, Plan, plan_adaptation
from missdet.bench.adapt.request import AdaptRequest
from missdet.bench.config import as_table
from missdet.bench.data.pixels import spread_over
from missdet.bench.engines.local import parse_devices
from missdet.bench.files.parquet import read_parquet
from missdet.bench.runs.cell import Cell, stages_of
from missdet.bench.runs.jobs import Evaluation, to_train
from missdet.bench.runs.stage import Stage
from missdet.bench.work import Work, naming_a_full_disk
from missdet.evalkit import Draws, bootstrap
from missdet.splits import InputError
from missdet.splits.relabelling import box_counts

_EXAMPLES = 6
Wanted = dict[Stage, dict[str, set[str]]]
"""The ids of the images that each stage detects on, by set."""


def adapt(request: AdaptRequest) -> Outcome:
    """`missdet adapt`. Under SLURM, its status is `pending` until a call finds the jobs done."""
    claim_model_folder(request.out)
    return run_plan(plan_adaptation(request))


def outline(plan: Plan, chosen: Candidate | None = None) -> Outcome:
    """What is known before training. With several candidates, the settings are the first's."""
    chosen = chosen or (plan.candidates[0] if len(plan.candidates) == 1 else None)
    cell = (chosen or plan.candidates[0]).cell
    shared = {
        "detector": cell.stages[0].detector_table,
        "augment": as_table(cell.stages[0].augment),
    }
    return Outcome(
        status="planned",
        missing_classes=plan.missing,
        method=chosen.cell.key.method if chosen else None,
        detector=cell.key.detector,
        classes=plan.data.classes,
        candidates=tuple(each.name for each in plan.candidates),
        sets={
            name: SetCounts(len(each), box_counts(each)) for name, each in plan.data.sets.items()
        },
        protocol=plan.data.track.protocol,
        seed=cell.key.seed,
        settings=shared | {stage.method.name: stage.resolved for stage in cell.stages},
        why_no_flips=None if cell.stages[0].augment.flip else plan.defaults.why_no_flips or "--set",
        folds=tuple(fold.classes for fold in plan.folds),
        why_no_rehearsal=plan.why_no_rehearsal,
    )


def _before_choosing(plan: Plan) -> list[Cell]:
    return [cell for each in plan.candidates for cell in (each.baseline, *each.folds)]


def expected_seconds(plan: Plan) -> float | None:
    """For one worker. None under SLURM, where there is nothing to go by."""
    cells = [plan.candidates[0].cell, *_before_choosing(plan)]  # only one trains on everything
    redone = to_train(stages := stages_of(cells), plan.out)
    if not (left := [stage for stage in stages if stage.name in redone]):
        return 0
    from missdet.bench.worker.cost import estimate

    request = plan.request
    devices = None if request.cluster else parse_devices(request.devices, request.workers)
    seconds = [cost.seconds for cost in estimate(left, plan.out, devices, quick=False)]
    return None if None in seconds else sum(filter(None, seconds))


def run_plan(plan: Plan) -> Outcome:
    with naming_a_full_disk(plan.request.out):
        claim_model_folder(plan.request.out, create=True)
        plan.data.index.save()
        plan.inspections.save()
        return _Adaptation(plan).run()


class _Adaptation:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.sets = plan, plan.data.sets
        self.example_set = "test" if "test" in self.sets else "target"
        self.examples = self._choose_examples()
        wanted: Wanted = defaultdict(lambda: defaultdict(set))
        for each in plan.candidates:
            before, after = each.baseline.stages[-1], each.cell.stages[-1]
            wanted[after][self.example_set].update(self.examples)
            for stage in (before, after) if "test" in self.sets else ():
                wanted[stage]["test"].update(self.sets["test"].images["id"])
            if plan.folds:
                wanted[before]["target"].update(self.sets["target"].images["id"])
            for fold, cell in zip(plan.folds, each.folds, strict=True):
                wanted[cell.stages[-1]]["target"].update(fold.held_out)
        self.evaluations = {stage: self._evaluation(ids) for stage, ids in wanted.items()}

    def _choose_examples(self) -> list[str]:
        """No score has a say: the first image of each missing class, then others evenly spaced."""
        dataset = self.sets[self.example_set]
        firsts = dataset.keep_classes(self.plan.missing).boxes.unique("label", keep="first")
        spaced = spread_over(dataset.images["id"].to_list(), _EXAMPLES)
        return list(dict.fromkeys([*sorted(firsts["image"]), *spaced]))[:_EXAMPLES]

    def _evaluation(self, wanted: dict[str, set[str]]) -> Evaluation:
        """Images of several sets, each known as `SET/ID`."""
        parts = {name: self.sets[name].subset(ids) for name, ids in sorted(wanted.items())}
        ids = [f"{name}/{stem}" for name, part in parts.items() for stem in part.images["id"]]
        images = pl.concat(part.images for part in parts.values())
        return Evaluation(self.plan.data.unlabelled(images), ids)

    def run(self) -> Outcome:
        plan = self.plan
        if not self._train(_before_choosing(plan) if len(plan.candidates) > 1 else plan.cells):
            return replace(outline(plan), status="pending")
        rehearsed = [(self._rehearsed(each), each) for each in plan.candidates if each.folds]
        rehearsed.sort(key=lambda pair: -pair[0].after.value)
        chosen = rehearsed[0][1] if rehearsed else plan.candidates[0]
        outcome = replace(outline(plan, chosen), rehearsal=[scores for scores, _ in rehearsed])
        if not self._train([chosen.cell]):
            return replace(outcome, status="pending")
        tested = self._tested(chosen) if "test" in self.sets else None
        outcome = replace(outcome, status="ok", test=tested)
        stage = chosen.cell.stages[-1].name
        write_model(plan.request.out, plan.out, stage, outcome, self._examples(chosen))
        return outcome

    def _train(self, cells: list[Cell]) -> bool:
        """Whether they are all done, which under SLURM they may not yet be."""
        plan = self.plan
        work = Work(plan.bench, plan.out, cells, self.evaluations, plan.data.parts.values())
        work.run()
        if work.failures:
            causes = "\n".join(failure.cause for failure in work.failures.values())
            raise InputError(f"Training in {plan.out.root} did not finish.\n{causes}")
        return all(map(work.is_done, cells))

    def _detections(self, cell: Cell, name: str) -> pl.DataFrame:
        """The cell's, on its images of one set."""
        stage, prefix = cell.stages[-1], f"{name}/"
        table = read_parquet(self.plan.out.detections(stage.name, self.evaluations[stage].name))
        assert table is not None
        own = table.filter(pl.col("image").str.starts_with(prefix))
        return own.with_columns(pl.col("image").str.strip_prefix(prefix))

    def _rehearsed(self, candidate: Candidate) -> rehearsal.Rehearsed:
        plan, target, protocol = self.plan, self.sets["target"], self.plan.data.track.protocol
        learnt, found = (
            set(self.sets["source"].boxes["label"]),
            self._detections(candidate.baseline, "target"),
        )
        before, after = rehearsal.kept_scores(target, found, protocol, learnt), dict[str, float]()
        for fold, cell in zip(plan.folds, candidate.folds, strict=True):
            after |= rehearsal.fold_scores(fold, target, self._detections(cell, "target"), protocol)
        return rehearsal.estimate(candidate.name, before, after, len(plan.missing))

    def _tested(self, candidate: Candidate) -> Tested:
        truth, protocol = self.sets["test"], self.plan.data.track.protocol
        before, after = (
            bootstrap(truth, self._detections(cell, "test"), protocol, metrics=["AP50"])
            for cell in (candidate.baseline, candidate.cell)
        )

        def means(draws: Draws) -> Means:
            groups = draws.scores.groups(self.plan.missing)
            return {name: draws.estimate("AP50", classes) for name, classes in groups.items()}

        per_class = {
            name: (row["AP50"], after.scores.per_class[name]["AP50"])
            for name, row in before.scores.per_class.items()
        }
        return Tested(means(before), means(after), means(after - before), per_class)

    def _examples(self, candidate: Candidate) -> list[Example]:
        found = self._detections(candidate.cell, self.example_set)
        images = self.sets[self.example_set].images
        return [
            Example(path, (width, height), found.filter(image=stem))
            for stem in self.examples
            for _, path, width, height in images.filter(id=stem).iter_rows()
        ]
