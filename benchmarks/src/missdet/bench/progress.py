"""Progress on standard error: bars on a terminal, and a line for each stage anywhere."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import progress
from rich.console import Console

if TYPE_CHECKING:
    from missdet.adapters.loop import Progress


class Bars(progress.Progress):
    """One bar for the whole matrix and one for each running step, with the time left."""

    def __init__(self, jobs: int) -> None:
        console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        super().__init__(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[loss]}", markup=False),
            console=console,
            transient=True,
            disable=not console.is_terminal,
            refresh_per_second=2,
            speed_estimate_period=3600,
        )
        self.jobs, self.ended = jobs, 0
        self.overall = self.add_task("Stages", total=jobs, loss="")

    @contextmanager
    def job(self, label: str) -> Iterator[Callable[["Progress"], None]]:
        start, shown = time.monotonic(), None
        task = self.add_task(label, total=None, loss="")

        def report(now: "Progress") -> None:
            nonlocal shown, task
            if now.step != shown:  # a new bar, so that the last step's speed does not count
                self.remove_task(task)
                text, shown = f"{label}: {now.step}", now.step
                task = self.add_task(text, total=now.total or None, completed=now.done, loss="")
            loss = sum(value for name, value in now.losses.items() if name != "gradient")
            self.update(task, completed=now.done, loss=f"loss {loss:.3f}" if now.losses else "")

        try:
            yield report
        finally:
            self.remove_task(task)
            self.advance(self.overall)
            self.ended += 1
            seconds = time.monotonic() - start
            self.console.print(
                f"[{self.ended}/{self.jobs}] {label}: {seconds:.1f} s", soft_wrap=True
            )
