"""Turning signals into a stop at a moment when training can save. This module has no torch."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Stopped(KeyboardInterrupt):
    """A signal asked the stage to stop. Its argument is the signal's name."""


class Stop:
    """Remembers the first signal, until `check` is called or nothing unsaved is at stake."""

    def __init__(self) -> None:
        self.asked: str | None = None
        self.at_once = False

    def ask(self, number: int, _frame: object = None) -> None:
        self.asked = self.asked or signal.Signals(number).name
        if self.at_once:
            self.check()

    def check(self) -> None:
        if self.asked:
            self.at_once = False  # another signal must not cut the save short
            raise Stopped(self.asked)

    @contextmanager
    def on(self, *numbers: int) -> Iterator[None]:
        """Take over these signals, which only the main thread can."""
        main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, self.ask) for number in numbers if main}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
