"""Formulas as immutable trees, compared and hashed by structure."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from finebayes.distributions.family import Family

_NO_NAMES: frozenset[str] = frozenset()


class Expr:
    """A formula. Two equal trees that hold draws are still independent of each other."""

    __slots__ = ("_hash", "_key", "args", "compiled", "compiled_exact", "depth", "is_random", "names")

    args: tuple[Expr, ...]
    names: frozenset[str]
    """The names that it reads."""
    is_random: bool
    """Whether it holds a draw."""
    depth: int
    """The most operations that enclose any part of it."""
    compiled: Callable[[Mapping[str, Any]], Any] | None
    compiled_exact: Callable[[Mapping[str, Any]], Any] | None

    def _build(self, head: object, args: tuple[Expr, ...] = ()) -> None:
        self.args = args
        self.compiled = self.compiled_exact = None
        self._key = (head, args)
        self._hash = hash(self._key)
        named, random, depth = [], False, 0
        for arg in args:
            if arg.names:
                named.append(arg.names)
            if arg.depth >= depth:
                depth = arg.depth + 1
            random = random or arg.is_random
        self.names = named[0] if len(named) == 1 else _NO_NAMES.union(*named) if named else _NO_NAMES
        self.is_random, self.depth = random, depth

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            type(other) is type(self) and self._hash == other._hash and self._key == other._key
        )

    def __reduce__(self) -> tuple[Any, ...]:
        head, args = self._key
        return type(self), (head, args) if isinstance(self, Call | Draw) else (head,)

    def __repr__(self) -> str:
        head, args = self._key
        head = getattr(head, "name", head)
        return f"{head}({', '.join(map(repr, args))})" if args else str(head)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        """The same operation on other arguments."""
        return self if args == self.args else type(self)(self._key[0], args)  # type: ignore[call-arg]


class Number(Expr):
    __slots__ = __match_args__ = ("value",)

    def __init__(self, value: float) -> None:
        self.value = float(value) + 0.0  # -0.0 would share a cache key with 0.0
        self._build(self.value)


class Name(Expr):
    """A node or a constant. In a model's variables, a node with states reads as its state's index."""

    __slots__ = __match_args__ = ("id",)

    def __init__(self, id: str) -> None:
        self.id = id
        self._build(id)
        self.names = frozenset((id,))


class Label(Expr):
    """A state's name in quotes. Building a model replaces it with the state's index."""

    __slots__ = __match_args__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text
        self._build(text)


class Call(Expr):
    """An operator or a function: a key of `functions.FUNCTIONS`, or `compound` with (count, term).

    Until a model is built, and its links resolved, it may be any of `signatures.ARITIES`.
    """

    __slots__ = ("op",)
    __match_args__ = ("op", "args")

    def __init__(self, op: str, args: tuple[Expr, ...]) -> None:
        self.op = op
        self._build(op, args)


class Draw(Expr):
    """An independent draw from a distribution."""

    __slots__ = ("family",)
    __match_args__ = ("family", "args")

    def __init__(self, family: Family, args: tuple[Expr, ...]) -> None:
        self.family = family
        self._build(family, args)
        self.is_random = True


class Apply(Expr):
    """A Python function of the values of its arguments. Engines build it; no formula can name it."""

    __slots__ = ("function",)
    __match_args__ = ("function", "args")

    def __init__(self, function: Callable[..., Any], args: tuple[Expr, ...]) -> None:
        self.function = function
        self._build(function, args)


def call(op: str, *args: Expr | float) -> Call:
    """Build a call, wrapping plain numbers."""
    return Call(op, tuple(arg if isinstance(arg, Expr) else Number(arg) for arg in args))


def walk(expr: Expr) -> Iterator[Expr]:
    """Every part of a formula, itself first."""
    pending = [expr]
    while pending:
        part = pending.pop()
        yield part
        pending += part.args[::-1]


def substitute(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    """Replace names with formulas."""
    if isinstance(expr, Name):
        return values.get(expr.id, expr)
    if values.keys().isdisjoint(expr.names):
        return expr
    return expr.with_args(tuple([substitute(arg, values) for arg in expr.args]))
