"""What a stage writes while it runs: its log, its pulse and its events for TensorBoard."""

import logging
import os
import platform
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from torch import Tensor

from missdet.adapters.training.logbook import Watcher
from missdet.adapters.training.loop import Progress
from missdet.bench.runs.event_file import EventFile
from missdet.bench.runs.jobs import Job
from missdet.bench.runs.status import Pulse, read_pulse, write_pulse
from missdet.bench.worker.contact_sheet import contact_sheet
from missdet.bench.worker.dev_scores import dev_scores
from missdet.detectors.batches import Boxes, Images

_POINTS, _LINES = 500, 20  # the most for one training step, in TensorBoard and in the log


class Journal(Watcher):
    """A running method can reach this object, so it keeps no job."""

    wants_images = True

    def __init__(self, job: Job, device: str) -> None:
        self.out, self.name, self.device = job.out, job.stage.name, device
        self.classes, self.dev_every = job.stage.classes, job.dev.every if job.dev else None
        self.events = EventFile(self.out, self.name)
        self.logged: dict[str, float] = {}  # the latest of each number that is not yet written
        self.start = time.monotonic() - read_pulse(self.out, self.name).seconds
        self.last, self.written = Progress("", 0, 0, {}), 0.0

    @property
    def seconds(self) -> float:
        """Spent on the stage, earlier attempts included, and scoring dev left out."""
        return round(time.monotonic() - self.start, 2)

    def say(self, text: str) -> None:
        with self.out.log(self.name).open("a", encoding="utf-8") as file:
            file.write(f"{time.strftime('%F %T')} {text}\n")

    def means(self, values: Mapping[str, float]) -> None:
        self.logged |= values

    def number(self, step: str, at: int, name: str, value: float) -> None:
        self.events.numbers(step, at, {name: value})

    def images(self, step: str, at: int, name: str, images: Images, boxes: Boxes | None) -> None:
        if len(images.pixels):
            self.events.image(step, at, name, contact_sheet(images, boxes, self.classes))

    def wants_weights(self, done: int, total: int) -> bool:
        return self.dev_every is not None and (done % self.dev_every == 0 or done == total)

    def weights(self, step: str, at: int, state: Mapping[str, Tensor]) -> None:
        began = time.monotonic()
        scores = dev_scores(self.name, state)
        self.start += time.monotonic() - began
        self.events.numbers(step, at, scores)
        self.say(f"{step} {at}{_listed(scores)}")

    def report(self, now: Progress) -> None:
        before, self.last = self.last, now

        def passed(marks: int) -> bool:
            at = [each.done * marks // (each.total or 1) for each in (before, now)]
            return now.step != before.step or at[0] != at[1]

        numbers = dict(now.losses)
        for name, value in self.logged.items():
            numbers[f"{name} (logged)" if name in now.losses else name] = value
        if now.losses and passed(_POINTS):
            self.events.numbers(now.step, now.done, numbers)
            self.logged = {}
        if passed(_LINES):
            count = f" {now.done}/{now.total}{_listed(numbers)}" if now.total else ""
            self.say(f"{now.step}{count}")
        if now.step != before.step or self.seconds >= self.written + 1:
            self.written = self.seconds
            write_pulse(self.out, self.name, Pulse(self.written, *now))


def _listed(numbers: Mapping[str, float]) -> str:
    return "".join(f", {name} {value:.4g}" for name, value in numbers.items())


@contextmanager
def journal(job: Job, device: str) -> Iterator[Journal]:
    """One attempt's journal. Warnings go into the log as well."""
    out, name = job.out, job.stage.name
    warnings = logging.FileHandler(out.log(name), encoding="utf-8", delay=True)
    opened = Journal(job, device)
    opened.say(f"started on {platform.node()}, process {os.getpid()}, {device}")
    logging.root.addHandler(warnings)
    try:
        yield opened
    finally:
        logging.root.removeHandler(warnings)
        warnings.close()
        write_pulse(out, name, Pulse(opened.seconds, *opened.last))
