"""What each format's module tells about a dataset on disk."""

from collections.abc import Callable
from dataclasses import dataclass

from missdet.splits.dataset import Dataset

# Takes a kind of problem and the file that has it.
Note = Callable[[str, str], None]


@dataclass(frozen=True)
class Layout:
    """A dataset's splits, and how to read one of them or, given None, everything.

    Given a `Note` as well, `read` reports the files that it finds no partner for, and passes over
    those that it cannot read.
    """

    splits: list[str]
    read: Callable[[str | None, Note | None], Dataset]
