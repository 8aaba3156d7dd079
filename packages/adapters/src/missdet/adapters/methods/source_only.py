"""The detector trained on the source alone, from which every other method starts."""

from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.supervised import Supervised, supervise


@method(access="source", after=None)
def source_only(run: Run, settings: Supervised) -> None:
    supervise(run, "source", settings, run.data.source)
