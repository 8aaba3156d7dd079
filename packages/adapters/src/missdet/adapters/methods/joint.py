"""The whole detector trained on a source batch and a labelled T1 batch in every step."""

from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.supervised import Supervised, supervise


@method(access="labelled", plugin=True)
def joint(run: Run, settings: Supervised) -> None:
    supervise(run, "joint", settings, run.data.source, run.data.target)
