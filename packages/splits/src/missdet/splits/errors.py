"""The one exception for a user's mistake."""

from collections.abc import Iterable


class InputError(Exception):
    """A mistake in a file or an option. The message names it and says what to do."""


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names for a message, with a count of the rest."""
    quoted = [f"'{name}'" for name in names]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest or "none"
