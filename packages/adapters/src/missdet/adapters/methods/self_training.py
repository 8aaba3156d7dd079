"""CDG's loop with confident detections as labels: the paper's "Softmax" ablation."""

from dataclasses import dataclass

from missdet.adapters.blocks.box_tables import BoxTable
from missdet.adapters.blocks.pseudo_labels import Staged, train_in_stages
from missdet.adapters.declaration import method
from missdet.adapters.inference import detect
from missdet.adapters.run import Run


@dataclass(frozen=True, kw_only=True)
class SelfTraining(Staged):
    threshold: float = 0.8  # the least score of a pseudo box

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.threshold < 1:
            raise ValueError("threshold must be from 0 to below 1")


@method(
    access="unlabelled", after="strong-weak", paper="Li et al., CDG (the ablation with softmax)"
)
def self_training(run: Run, settings: SelfTraining) -> None:
    def label() -> BoxTable:
        return detect(run.detector, run.data.target, run.sizing, run.hardware, settings.threshold)

    train_in_stages(run, settings, label, settings.threshold)
