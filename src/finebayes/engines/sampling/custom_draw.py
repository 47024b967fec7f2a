"""A draw whose quantile function is a Python function, such as that of a table's rows."""

from collections.abc import Callable

from finebayes.distributions.family import Values
from finebayes.expressions.tree import Expr


class CustomDraw(Expr):
    """A draw: a function of a normal score, and then of the values of its arguments."""

    __slots__ = ("function",)
    __match_args__ = ("function", "args")

    def __init__(self, function: Callable[..., Values], args: tuple[Expr, ...]) -> None:
        self.function = function
        self._build(function, args)
        self.is_random = True
