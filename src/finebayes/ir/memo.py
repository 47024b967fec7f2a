"""Keep what has been derived from a graph's variables, for the queries that follow. No answer is kept."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from finebayes.ir.variable import Variable

_MAX_ENTRIES = 64
_entries: dict[tuple[int, Hashable], tuple[Any, object]] = {}


def memoize[T](variables: Mapping[str, Variable], key: Hashable, build: Callable[[], T]) -> T:
    """`build()`, computed once for this very mapping and `key`, which must hold all else that it reads.

    Each access is one dictionary operation, so threads that race can at worst build a value twice.
    """
    if (entry := _entries.get((id(variables), key))) is None:
        entry = build(), variables  # the reference keeps another mapping from taking its id
        if len(_entries) >= _MAX_ENTRIES:
            _entries.clear()
        _entries[id(variables), key] = entry
    return entry[0]
