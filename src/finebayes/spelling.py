"""Format lists of names, and spelling suggestions, for error messages."""

from collections.abc import Collection, Iterable
from itertools import islice
lazy from difflib import get_close_matches

_MAX_LISTED_NAMES = 12
"""About one line of a message."""


def format_names(names: Iterable[str]) -> str:
    """The first few names, quoted."""
    quoted = [repr(name) for name in islice(names, _MAX_LISTED_NAMES + 1)]
    return ", ".join(quoted if len(quoted) <= _MAX_LISTED_NAMES else [*quoted[:-1], "and more"])


def suggest_name(name: str, known: Collection[str]) -> str:
    """Return a sentence, after a space, that suggests the closest `known` name; or "" if none is close."""
    folded = {option.casefold(): option for option in known}
    matches = get_close_matches(name.casefold()[:200], folded, n=1)
    return f" Did you mean {folded[matches[0]]!r}?" if matches else ""
