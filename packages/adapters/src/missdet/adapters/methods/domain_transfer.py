"""Training on source images that a learnt translator has redrawn in the target's look."""

from dataclasses import dataclass

from torch import Tensor

from missdet.adapters.batching import Batch
from missdet.adapters.blocks.translation.training import Translating, learn_translator
from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.supervised import supervised_losses


@dataclass(frozen=True, kw_only=True)
class DomainTransfer(Translating):
    strong: bool = True


@method(
    access="unlabelled",
    batches=1.5,
    paper="Inoue et al., Cross-Domain Weakly-Supervised Object Detection, CVPR 2018",
)
def domain_transfer(run: Run, settings: DomainTransfer) -> None:
    source, target = run.data.source, run.data.target
    translator = learn_translator(run, settings, source, target)

    def loss(plain: Batch, models: Batch) -> dict[str, Tensor]:
        redrawn = translator.redraw(plain.images, models.images)
        run.log_images("redrawn", redrawn, plain.truth)
        return supervised_losses(run, settings, (redrawn, plain.truth))

    run.train("redrawn", settings.schedule, loss, *map(run.stream, (source, target)), static=True)
