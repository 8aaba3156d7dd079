"""Missing-class ratios: how they are written, and which classes each one removes."""

import csv
import io
import re
from collections.abc import Collection, Iterable

from missdet.splits.errors import InputError, some
from missdet.splits.text import class_name

_RATIO = re.compile(r"miss([0-9]{1,2})(?:\.\.(?:miss)?([0-9]{1,2}))?", re.IGNORECASE)
_PERCENT = re.compile(r"([0-9.]+)(?:%(\.\.[0-9]+))? ?%")
_STEP = 10


def parse_matrix(text: str) -> list[int]:
    """The percentages that `text` names, in rising order and each once.

    >>> parse_matrix("miss0,miss30..50")
    [0, 30, 40, 50]
    """
    percents: set[int] = set()
    for part in map(str.strip, text.split(",")):
        match = _RATIO.fullmatch(part)
        if not match:
            raise InputError(
                f"{part!r} is not a missing-class ratio. Write miss20, miss0,miss30 or "
                "miss10..50, with percentages from 0 to 99."
            )
        first, last = int(match[1]), int(match[2] or match[1])
        if last < first or (last - first) % _STEP:
            raise InputError(
                f"The range {part!r} does not rise in steps of {_STEP}. Write one such as "
                "miss10..50, or list the ratios: miss10,miss25."
            )
        percents.update(range(first, last + 1, _STEP))
    return sorted(percents)


def parse_missing(text: str, option: str = "--missing") -> tuple[list[int], list[str]]:
    """The percentages that `text` names, or else its class names. One of the two is empty.

    >>> parse_missing("20%,miss30..40"), parse_missing("cat, dog")
    (([20, 30, 40], []), ([], ['cat', 'dog']))
    """
    names = parse_names(text, option)
    ratios = [_PERCENT.sub(r"miss\1\2", name) for name in names]
    if all(re.fullmatch(r"miss[0-9][0-9.mis]*", ratio, re.IGNORECASE) for ratio in ratios):
        return parse_matrix(",".join(ratios)), []
    return [], names


def parse_names(text: str, option: str) -> list[str]:
    """The names between commas. One that holds a comma stands in double quotes."""
    (row,) = csv.reader([class_name(text)], skipinitialspace=True)
    if names := [name.strip() for name in row if name.strip()]:
        return names
    raise InputError(f"{option} is empty. Give it a value, or see --help.")


def parse_renames(texts: Iterable[str]) -> dict[str, str]:
    """From each `OLD=NEW`, or several of them between commas."""
    mapping: dict[str, str] = {}
    for text in texts:
        for pair in parse_names(text, "--rename") if text.count("=") > 1 else [text]:
            old, _, new = map(class_name, pair.partition("="))
            if not old or not new or mapping.setdefault(old, new) != new:
                raise InputError(f"--rename {pair}: write OLD=NEW, once for each old name.")
    return mapping


def spell_names(names: Iterable[str]) -> str:
    """What `parse_names` reads back."""
    csv.writer(text := io.StringIO(), lineterminator="").writerow(names)
    return text.getvalue()


def named_classes(
    names: Collection[str], classes: Collection[str], option: str = "--missing"
) -> tuple[str, ...]:
    """Named missing classes in alphabetical order, once they are found among the source's."""
    if unknown := [name for name in names if name not in classes]:
        raise InputError(
            f"{option}: the source has no class {some(unknown)}. Give a ratio such as 20% or "
            f"miss10..50, or choose from {some(classes, 30)}."
        )
    if set(names) == set(classes):
        raise InputError(f"{option} names every class. Keep at least one.")
    return tuple(alphabetical(names))


def alphabetical(classes: Iterable[str]) -> list[str]:
    """Each class once, in alphabetical order whatever its letter case."""
    return sorted(set(classes), key=lambda name: (name.casefold(), name))


def missing_classes(classes: Iterable[str], percent: int) -> tuple[str, ...]:
    """The last `percent` % of the classes in alphabetical order, whatever their letter case.

    The count is rounded half up. Above 0 % it is at least one class, and never all of them.

    >>> missing_classes(["dog", "bus", "cat", "ant", "eel"], 30)
    ('dog', 'eel')
    """
    if not 0 <= percent <= 99:
        raise InputError(f"miss{percent} is out of range. Choose a percentage from 0 to 99.")
    if percent == 0:
        return ()
    names = alphabetical(classes)
    if len(names) < 2:
        raise InputError(
            f"miss{percent} needs two classes or more, and there are {len(names)}. Use miss0."
        )
    count = (len(names) * percent + 50) // 100
    return tuple(names[-min(max(count, 1), len(names) - 1) :])
