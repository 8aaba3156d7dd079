"""What a stage writes while it runs: its log, its pulse and its losses for TensorBoard."""

import logging
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from missdet.adapters.training.loop import Progress
from missdet.bench.runs.output import Output
from missdet.bench.runs.status import Pulse, read_pulse, write_pulse

_POINTS, _LINES = 500, 20  # the most for one training step, in TensorBoard and in the log


class Journal:
    def __init__(self, out: Output, name: str, events: BinaryIO) -> None:
        self.out, self.name, self.events = out, name, RecordWriter(events)
        self.start = time.monotonic() - read_pulse(out, name).seconds
        self.last, self.written = Progress("", 0, 0, {}), 0.0

    @property
    def seconds(self) -> float:
        """Spent on the stage, earlier attempts included."""
        return round(time.monotonic() - self.start, 2)

    def say(self, text: str) -> None:
        with self.out.log(self.name).open("a", encoding="utf-8") as file:
            file.write(f"{time.strftime('%F %T')} {text}\n")

    def report(self, now: Progress) -> None:
        before, self.last = self.last, now

        def passed(marks: int) -> bool:
            at = [each.done * marks // (each.total or 1) for each in (before, now)]
            return now.step != before.step or at[0] != at[1]

        if now.losses and passed(_POINTS):
            event = Event(wall_time=time.time(), step=now.done)
            for name, value in now.losses.items():
                event.summary.value.add(tag=f"{now.step}/{name}", simple_value=value)
            self.events.write(event.SerializeToString())
        if passed(_LINES):
            losses = "".join(f", {name} {value:.4g}" for name, value in now.losses.items())
            self.say(f"{now.step} {now.done}/{now.total}{losses}" if now.total else now.step)
        if now.step != before.step or self.seconds >= self.written + 1:
            self.written = self.seconds
            write_pulse(self.out, self.name, Pulse(self.written, *now))


@contextmanager
def journal(out: Output, name: str, device: str) -> Iterator[Journal]:
    """One attempt's journal. Warnings go into the log as well."""
    file = out.stage(name) / "tensorboard" / f"events.out.tfevents.{time.time_ns()}"
    file.parent.mkdir(exist_ok=True)
    warnings = logging.FileHandler(out.log(name), encoding="utf-8", delay=True)
    with file.open("wb", buffering=0) as events:
        opened = Journal(out, name, events)
        opened.say(f"started on {platform.node()}, process {os.getpid()}, {device}")
        logging.root.addHandler(warnings)
        try:
            yield opened
        finally:
            logging.root.removeHandler(warnings)
            warnings.close()
            write_pulse(out, name, Pulse(opened.seconds, *opened.last))
