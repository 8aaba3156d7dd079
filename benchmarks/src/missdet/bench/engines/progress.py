"""Progress on standard error: bars on a terminal, and a line for each stage anywhere."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich import progress
from rich.console import Console

from missdet.bench.runs.status import Failure, Pulse

if TYPE_CHECKING:
    from missdet.adapters.training.loop import Progress


@dataclass
class _Shown:
    label: str
    task: progress.TaskID
    start: float
    step: str = ""


class Bars(progress.Progress):
    """One bar for the whole matrix and one for each running step, with the time left.

    A running method can reach this object, so it knows stages by name and holds no job.
    """

    def __init__(self, jobs: int, live: bool = True) -> None:
        """Bars that are `live` take over the terminal, and would draw over a debugger."""
        console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        super().__init__(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[loss]}", markup=False),
            console=console,
            transient=True,
            disable=not (live and console.is_terminal),
            refresh_per_second=2,
            speed_estimate_period=3600,
        )
        self.jobs, self.ended = jobs, 0
        self.running: dict[str, _Shown] = {}
        self.awaited: set[str] = set()
        self.overall = self.add_task("Stages", total=jobs, loss="")

    def begin(self, stage: str, label: str) -> None:
        self.running[stage] = _Shown(
            label, self.add_task(label, total=None, loss=""), time.monotonic()
        )

    def show(self, stage: str, now: "Progress | Pulse") -> None:
        shown = self.running[stage]
        if now.step != shown.step:  # a new bar, so that the last step's speed does not count
            self.remove_task(shown.task)
            text, shown.step = f"{shown.label}: {now.step}", now.step
            shown.task = self.add_task(text, total=now.total or None, completed=now.done, loss="")
        loss = sum(value for name, value in now.losses.items() if name != "gradient")
        self.update(shown.task, completed=now.done, loss=f"loss {loss:.3f}" if now.losses else "")

    def held(self, stage: str) -> None:
        shown = self.running.pop(stage)
        self.remove_task(shown.task)
        if stage not in self.awaited:
            self.awaited.add(stage)
            self.console.print(f"{shown.label}: another command is at it", soft_wrap=True)

    def end(self, stage: str, failure: Failure | None) -> None:
        shown = self.running.pop(stage)
        self.remove_task(shown.task)
        self.advance(self.overall)
        self.ended += 1
        outcome = f"{failure.status} after " if failure else ""
        took = f"{outcome}{time.monotonic() - shown.start:.1f} s"
        self.console.print(f"[{self.ended}/{self.jobs}] {shown.label}: {took}", soft_wrap=True)
