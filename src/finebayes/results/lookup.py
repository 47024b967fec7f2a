"""Look up a result by a node's state, or by the value of a discrete number."""

from collections.abc import Callable, Iterable
from typing import Any

from finebayes import arguments
from finebayes.errors import QueryError
from finebayes.ir.variable import Variable
from finebayes.spelling import format_names, suggest_name


class ValueMap(dict[Any, Any]):
    """A dict by the value of a discrete node, which calls `get_default` for a number that is not a key."""

    def __init__(self, pairs: Iterable[tuple[Any, Any]], get_default: Callable[[float], Any]) -> None:
        super().__init__(pairs)
        self._get_default = get_default

    def __missing__(self, key: Any) -> Any:
        value = float(arguments.check_points(key))
        return self[value] if value in self else self._get_default(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def get_state_index(variable: Variable, state: object) -> int:
    """Return the index of `state`, which may be a string, a bool or a number."""
    states, text = variable.states or (), str(state)
    for spelling in (text, text.lower()) if isinstance(state, bool) else (text,):
        if spelling in states:
            return states.index(spelling)
    raise QueryError(
        f"Node {variable.name!r} has no state {text!r}.{suggest_name(text, states)} "
        f"Its states are {format_names(states)}."
    )
