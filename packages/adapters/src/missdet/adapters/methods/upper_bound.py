"""Joint training with the whole labelled target, T2 included."""

from missdet.adapters.declaration import method
from missdet.adapters.run import Run
from missdet.adapters.supervised import Supervised, supervise


@method(access="oracle")
def upper_bound(run: Run, settings: Supervised) -> None:
    supervise(run, "joint", settings, run.data.source, run.data.target)
