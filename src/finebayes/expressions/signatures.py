"""The functions and distributions that a formula can call, and how their arguments are given."""

import math
from collections.abc import Mapping, Sequence

from finebayes.distributions.family import Family
from finebayes.distributions.registry import FAMILIES
from finebayes.distributions.truncated import Truncated, get_truncated
from finebayes.errors import ModelError
from finebayes.expressions.functions import FUNCTIONS
from finebayes.expressions.tree import Call, Draw, Expr, Number, call
from finebayes.spelling import suggest_name

CATEGORICAL = FAMILIES["Categorical"]
LINKS = frozenset(
    {"marginal", "mean_of", "median_of", "mode_of", "variance_of", "sd_of", "quantile_of", "probability_of"}
)
"""Functions that read the posterior of the node named in their first argument."""
ARITIES: dict[str, tuple[int, float]] = {
    **{name: function.arity for name, function in FUNCTIONS.items() if function.arity},
    **dict.fromkeys(["index", "state", *sorted(LINKS)], (1, 1)),
    **dict.fromkeys(["compound", "quantile_of", "probability_of"], (2, 2)),
    "noisy_or": (1, math.inf),
    "truncate": (3, 3),
}
"""The minimum and maximum number of arguments of each function and special form."""

_KEYWORDS = {"truncate": ("D", "low", "high"), "compound": ("n", "D")}
_SPELLINGS = {name.lower(): name for name in (*FAMILIES, *ARITIES)}
_FOREIGN_NAMES = {"ln": "log", "gaussian": "Normal", "triangle": "Triangular", "sigmoid": "logistic"}


def resolve_call(name: str, args: Sequence[Expr], keywords: Mapping[str, Expr]) -> Expr:
    """The call of a function or a distribution, named in any letter case."""
    if name not in FAMILIES and name not in ARITIES:
        name = _resolve_spelling(name, len(args) + len(keywords))
    if name in FAMILIES:
        return Draw(FAMILIES[name], _bind_parameters(FAMILIES[name], args, keywords))
    if keywords:
        if name not in _KEYWORDS:
            raise ModelError(f"{name} takes no named arguments. To compare, write == and not =.")
        args = _bind_arguments(name, _KEYWORDS[name], args, keywords)
    min_count, max_count = ARITIES[name]
    if not min_count <= len(args) <= max_count:
        hint = " For a distribution, write Logistic(loc, scale)." if name == "logistic" else ""
        count = f"{'at least ' * (max_count > min_count)}{min_count} argument{'s' * (min_count > 1)}"
        raise ModelError(f"{name} takes {count}, not {len(args)}.{hint}")
    return truncate(*args) if name == "truncate" else Call(name, tuple(args))


def _resolve_spelling(name: str, count: int) -> str:
    folded = name.lower()
    if folded == "logistic":
        return "logistic" if count == 1 else "Logistic"
    if folded in _SPELLINGS:
        return _SPELLINGS[folded]
    hint = suggest_name(_FOREIGN_NAMES.get(folded, name), [*FAMILIES, *ARITIES])
    raise ModelError(
        f"There is no function or distribution {name!r}."
        + (hint or " To multiply, write *; to raise to a power, ^.")
    )


def _bind_parameters(family: Family, args: Sequence[Expr], keywords: Mapping[str, Expr]) -> tuple[Expr, ...]:
    names = family.parameters
    if family is CATEGORICAL:
        if keywords or not args:
            raise ModelError("Categorical takes one probability for each value, without names.")
        return tuple(args)
    if family.reciprocal:
        if len(args) >= len(names) or (names[-1] in keywords) == (family.reciprocal in keywords):
            first = "".join(f"{name}, " for name in names[:-1])
            raise ModelError(
                f"Tools disagree on the last parameter of {family.name}, so name it, once: write "
                f"{family.name}({first}{names[-1]}=…) or {family.name}({first}{family.reciprocal}=…)."
            )
        if family.reciprocal in keywords:
            keywords = dict(keywords)
            keywords[names[-1]] = call("div", 1, keywords.pop(family.reciprocal))
    return _bind_arguments(family.name, names, args, keywords)


def _bind_arguments(
    function: str, names: tuple[str, ...], args: Sequence[Expr], keywords: Mapping[str, Expr]
) -> tuple[Expr, ...]:
    rest = names[len(args) :]
    if len(args) + len(keywords) == len(names) and all(name in keywords for name in rest):
        return (*args, *(keywords[name] for name in rest))
    cause = f"takes {len(names)} argument{'s' * (len(names) > 1)}, not {len(args) + len(keywords)}"
    for name in keywords:
        if name not in rest:
            cause = f"is given {name!r} twice" if name in names else f"has no parameter {name!r}"
    raise ModelError(f"{function} {cause}. Write {function}({', '.join(names)}).")


def truncate(inner: Expr, low: Expr, high: Expr) -> Expr:
    """Truncate a draw. A shift, a scale or an exponential around it is inverted on the bounds."""
    if low.is_random or high.is_random:
        raise ModelError("A bound of truncate contains a distribution. Give that a node of its own.")
    if isinstance(inner, Draw) and isinstance(inner.family, Truncated):
        *base_args, lower, upper = inner.args
        return Draw(inner.family, (*base_args, call("max", lower, low), call("min", upper, high)))
    if isinstance(inner, Draw) and inner.family != CATEGORICAL:
        return Draw(get_truncated(inner.family), (*inner.args, low, high))
    if isinstance(inner, Call) and sum(arg.is_random for arg in inner.args) == 1:
        random_arg = next(arg for arg in inner.args if arg.is_random)
        fixed = tuple(arg for arg in inner.args if not arg.is_random)
        if bounds := _invert_bounds(inner, fixed, low, high):
            return inner.with_args(
                tuple(truncate(arg, *bounds) if arg is random_arg else arg for arg in inner.args)
            )
    raise ModelError(
        "truncate needs one distribution, perhaps shifted and scaled, as in truncate(Normal(0, 1), 0, inf). "
        "To clip a value, write min(max(x, low), high); to keep a node in a range, observe the range."
    )


def _invert_bounds(outer: Call, fixed: tuple[Expr, ...], low: Expr, high: Expr) -> tuple[Expr, Expr] | None:
    """The bounds on the one random argument of a call, if it can be inverted."""
    if outer.op == "add":
        shift = [call("neg", term) for term in fixed]
        return call("add", low, *shift), call("add", high, *shift)
    if outer.op == "neg":
        return call("neg", high), call("neg", low)
    if outer.op == "exp":
        return call("log", call("max", low, 0)), call("log", high)
    if outer.op == "mul" or (outer.op == "div" and outer.args[0].is_random):
        factor = fixed[0] if len(fixed) == 1 else Call("mul", fixed)
        ends = [call("div" if outer.op == "mul" else "mul", bound, factor) for bound in (low, high)]
        return call("min", *ends), call("max", *ends)
    return None


def get_written_argument(draw: Draw, parameter: str) -> tuple[str, Expr]:
    """A parameter's name and argument, in the spelling (rate or scale) that the formula has."""
    base = getattr(draw.family, "base", draw.family)
    argument = draw.args[draw.family.parameters.index(parameter)]
    if base.reciprocal and parameter == base.parameters[-1]:
        match argument:
            case Call("div", (Number(1.0), inverse)):
                return base.reciprocal, inverse
    return parameter, argument
