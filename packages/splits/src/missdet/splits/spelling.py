"""Telling when a name is another spelling of a known one."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher


def same_word(name: str, known: Iterable[str]) -> str | None:
    """The known name that differs from this one only in case, separators or a plural ending."""
    return next((each for each in known if _forms(each) & _forms(name)), None)


def slip_for(name: str, known: Iterable[str]) -> str | None:
    """The known name of three letters or more that is one slip of the pen from this one.

    A slip is a letter added, dropped, changed or moved. Names that differ in digits are others.
    """
    for each in known:
        one, other = _bare(name), _bare(each)
        shared = sum(
            block.size for block in SequenceMatcher(None, one, other).get_matching_blocks()
        )
        numbers = re.findall(r"\d", one) == re.findall(r"\d", other)
        if len(other) >= 3 and numbers and max(len(one), len(other)) - shared <= 1:
            return each
    return None


def _bare(name: str) -> str:
    return re.sub(r"[\s_.+-]+", "", name).casefold() or name


def _forms(name: str) -> set[str]:
    bare = _bare(name)
    return {bare, f"{bare}s", f"{bare}es"} if len(bare) > 2 else {bare}
