"""More steps on the source: the control for how much of a gain is only more training."""

from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.supervised import Supervised, supervise


@method(access="source")
def source_longer(run: Run, settings: Supervised) -> None:
    supervise(run, "longer", settings, run.data.source)
