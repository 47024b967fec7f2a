"""Define other tools' functions in terms of finebayes formulas."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from finebayes.errors import ModelError
from finebayes.expressions.fold import fold_call
from finebayes.expressions.functions import BOOLEAN
from finebayes.expressions.parse import parse_formula
from finebayes.expressions.tree import Call, Expr, Label, Name, Number, call, walk

_IDENTITY_ELEMENTS = {"add": Number(0), "mul": Number(1)}


@dataclass(frozen=True)
class Function:
    """The translation of one function of another tool."""

    build_formula: Callable[..., Expr]
    """Takes the translated arguments and returns the equivalent formula."""
    arities: Sequence[int]
    """The argument counts that the function accepts."""
    assumption: str = ""
    """The message for the user, if the vendor's documentation and files do not confirm this translation."""
    needs_assumption: Callable[..., bool] = lambda *_: True
    """Takes the translated arguments and returns whether `assumption` applies to them."""


def make_variadic_arities(min_count: int, step: int = 1) -> range:
    return range(min_count, 1 << 30, step)


def define_template(parameters: str, template: str, assumption: str = "") -> Function:
    """Define a function that substitutes its arguments for the space-separated `parameters` in `template`."""
    names = parameters.split()

    def build_formula(*args: Expr) -> Expr:
        return fill_template(template, **dict(zip(names, args, strict=True)))

    return Function(build_formula, (len(names),), assumption)


def define_operation(op: str, arities: Sequence[int] = (1,), assumption: str = "") -> Function:
    """Define a function that is equivalent to the finebayes operation `op`."""
    return Function(lambda *args: build_call(op, *args), arities, assumption)


def fill_template(template: str, **values: Expr) -> Expr:
    """Parse a finebayes formula and substitute `values` for the names in it."""

    def substitute_values(expr: Expr) -> Expr:
        if isinstance(expr, Name):
            return values[expr.id]
        args = tuple(substitute_values(arg) for arg in expr.args)
        return build_call(expr.op, *args) if isinstance(expr, Call) else expr.with_args(args)

    tree = parse_formula(template)
    for name, value in values.items():
        if value.is_random and sum(expr == Name(name) for expr in walk(tree)) > 1:
            check_deterministic(value)
    return substitute_values(tree)


def build_normal_from_variance(mean: Expr, variance: Expr) -> Expr:
    return mean if variance == Number(0) else fill_template("Normal(m, sqrt(v))", m=mean, v=variance)


def cast_to_number(formula: Expr) -> Expr:
    """Convert a Boolean formula to 1 or 0, so that its node is numeric instead of having two states."""
    return call("if", formula, 1, 0) if isinstance(formula, Call) and formula.op in BOOLEAN else formula


def check_deterministic(*values: Expr) -> None:
    """Reject random arguments that a translation would duplicate, since the copies would be independent."""
    if any(value.is_random for value in values):
        raise ModelError(
            "It passes a distribution to a function that evaluates it twice. "
            "Move the distribution to a node of its own."
        )


def build_call(op: str, *operands: Expr | float) -> Expr:
    """Build a call, folding constants and dropping identity operands such as `+ 0` and `* 1`."""
    args = call(op, *operands).args
    if op in _IDENTITY_ELEMENTS:
        args = tuple(arg for arg in args if arg != _IDENTITY_ELEMENTS[op]) or args[:1]
    if op in ("add", "mul", "min", "max") and len(args) == 1:
        return args[0]
    if op in ("div", "pow") and args[1] == Number(1):
        return args[0]
    if op in ("eq", "ne") and any(isinstance(arg, Label) for arg in args):
        args = tuple(map(_unwrap_index, args))
    if op == "choose":
        args = (_unwrap_index(args[0]), *args[1:])
    return fold_call(op, args)


def _unwrap_index(value: Expr) -> Expr:
    """Replace `index(node)` with `node`, for operations that take the node's state directly."""
    return value.args[0] if isinstance(value, Call) and value.op == "index" else value
