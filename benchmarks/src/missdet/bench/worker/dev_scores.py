"""Scoring dev while a stage trains, on a detector of its own so that training is untouched."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from missdet.adapters.devices import Hardware
from missdet.bench.families.loading import filled
from missdet.bench.runs.jobs import DevScoring, Job
from missdet.bench.worker.detection import detection_table
from missdet.bench.worker.training import blank_detector, store_frozen_maps
from missdet.evalkit import score

_BY_RATIO = ("AP50_kept", "AP50_missing")
# A method can reach its stage's journal, so that knows its scorer only by the stage's name.
_scorers: dict[str, "_Scorer"] = {}


class _Scorer:
    def __init__(self, job: Job, dev: DevScoring, hardware: Hardware) -> None:
        self.stage, self.out, self.dev, self.hardware = job.stage, job.out, dev, hardware
        self.detector = copy.deepcopy(blank_detector(job.stage.detector, len(job.stage.classes)))
        self.sizing = filled(job.stage.detector).sizing

    def __call__(self, state: Mapping[str, Tensor]) -> dict[str, float]:
        dev, classes = self.dev, self.stage.classes
        self.detector.load_state_dict(state)
        store_frozen_maps(self.detector, self.stage.detector, self.out)
        with torch.random.fork_rng(devices=[]):
            found = detection_table(
                self.detector, self.sizing, classes, dev.on.images, dev.on.ids, self.hardware
            )
        if self.hardware.device.type == "cuda":
            torch.cuda.empty_cache()  # other workers may share the GPU
        scores = score(dev.truth, found, dev.protocol)
        means = {name: mean for name, mean in scores.summary().items() if name not in _BY_RATIO}
        for missing in dev.missing:
            summary = scores.summary(missing.classes)
            means |= {f"{name} {missing.name}": summary[name] for name in _BY_RATIO}
        return {f"dev {name}": value for name, value in means.items() if value is not None}


@contextmanager
def scoring_dev(job: Job, hardware: Hardware) -> Iterator[None]:
    """Within this, `dev_scores` works for the job's stage, if the job asks for them."""
    if job.dev:
        _scorers[job.stage.name] = _Scorer(job, job.dev, hardware)
    try:
        yield
    finally:
        _scorers.pop(job.stage.name, None)


def dev_scores(stage: str, state: Mapping[str, Tensor]) -> dict[str, float]:
    """In percent: over all classes, and over the kept and the missing ones of each ratio."""
    return _scorers[stage](state)
