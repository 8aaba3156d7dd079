"""The whole detector trained on labelled T1."""

from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.supervised import Supervised, supervise


@method(access="labelled", plugin=True, batches=1)
def finetune(run: Run, settings: Supervised) -> None:
    supervise(run, "finetune", settings, run.data.target)
