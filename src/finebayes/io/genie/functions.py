"""GeNIe's functions and distributions as finebayes formulas.

The logical and conditional functions follow GeNIe's manual. Unconfirmed translations carry an assumption.
"""

import math
from collections.abc import Mapping

from finebayes.expressions.intervals import ANYTHING
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Call, Expr, Name, Number
from finebayes.io.parsing.functions import (
    Function,
    build_call,
    check_deterministic,
    define_operation,
    define_template,
    fill_template,
    make_variadic_arities,
)


def _build_truncated_normal(mean: Expr, sd: Expr, low: Expr, high: Expr | None = None) -> Expr:
    return fill_template("truncate(Normal(m, s), a, b)", m=mean, s=sd, a=low, b=high or Number(math.inf))


def _build_switch(selector: Expr, *pairs: Expr) -> Expr:
    """Translate Switch(selector, key1, value1, ...[, default]). The default is 0 if it is omitted."""
    if len(pairs) > 3:
        check_deterministic(selector)
    result = pairs[-1] if len(pairs) % 2 else Number(0)
    for key, value in reversed(list(zip(pairs[::2], pairs[1::2], strict=False))):
        result = build_call("if", build_call("eq", selector, key), value, result)
    return result


def pad_choose_calls(formula: Expr, state_counts: Mapping[str, int]) -> Expr:
    """Make every `choose` return 0 for an out-of-range index, as GeNIe's Choose does.

    `state_counts` has the number of states of each discrete parent.
    """
    formula = formula.with_args(tuple(pad_choose_calls(arg, state_counts) for arg in formula.args))
    if not (isinstance(formula, Call) and formula.op == "choose"):
        return formula
    index, *options = formula.args
    if isinstance(index, Name) and index.id in state_counts:
        return build_call("choose", index, *options, *[0] * (state_counts[index.id] - len(options)))
    low, high, _ = ANYTHING if index.names else compute_range(index, {})
    if low >= 0 and high < len(options):
        return formula
    shifted = fill_template("min(max(i, -1), n) + 1", i=index, n=Number(len(options)))
    return build_call("choose", shifted, 0, *options, 0)


def _build_xor(*operands: Expr) -> Expr:
    return build_call("mod", build_call("add", *(build_call("ne", flag, 0) for flag in operands)), 2)


def _define_unconfirmed_distribution(name: str, parameters: str, formula: str) -> Function:
    """Define a distribution whose parameter order is reported as an assumption."""
    return define_template(parameters, formula, f"{name} is read as {name}({parameters.replace(' ', ', ')}).")


def _format_assumption(name: str) -> str:
    return f"{name} is read with its standard meaning."


FUNCTIONS = {
    "normal": define_template("m s", "Normal(m, s)"),
    "truncnormal": Function(_build_truncated_normal, (3, 4)),
    "lognormal": define_template("m s", "LogNormal(m, s)"),
    "uniform": define_template("a b", "Uniform(a, b)"),
    "beta": define_template("a b", "Beta(a, b)"),
    "triangular": _define_unconfirmed_distribution(
        "Triangular", "low mode high", "Triangular(low, mode, high)"
    ),
    "gamma": _define_unconfirmed_distribution("Gamma", "shape scale", "Gamma(shape, scale=scale)"),
    "weibull": _define_unconfirmed_distribution("Weibull", "scale shape", "Weibull(shape, scale)"),
    "exponential": _define_unconfirmed_distribution("Exponential", "rate", "Exponential(rate=rate)"),
    "bernoulli": _define_unconfirmed_distribution("Bernoulli", "p", "Bernoulli(p)"),
    "binomial": _define_unconfirmed_distribution("Binomial", "n p", "Binomial(n, p)"),
    "poisson": _define_unconfirmed_distribution("Poisson", "rate", "Poisson(rate)"),
    "if": define_operation("if", (3,)),
    "choose": define_operation("choose", make_variadic_arities(2)),
    "min": define_operation("min", make_variadic_arities(1)),
    "max": define_operation("max", make_variadic_arities(1)),
    "log10": define_operation("log10"),
    **{
        op: define_operation(op, (1,), _format_assumption(op.title()))
        for op in ("abs", "exp", "sqrt", "tanh")
    },
    **{
        op: define_operation(op, (1,), f"{op.title()} is read as taking radians.")
        for op in ("sin", "cos", "tan")
    },
    **{op: define_operation(op, make_variadic_arities(2)) for op in ("and", "or")},
    "xor": Function(_build_xor, make_variadic_arities(2)),
    "sum": define_operation("add", make_variadic_arities(1), _format_assumption("Sum")),
    "ln": define_operation("log", (1,), _format_assumption("Ln")),
    "log2": define_template("x", "log(x) / log(2)", _format_assumption("Log2")),
    "pow10": define_template("x", "10 ^ x", _format_assumption("Pow10")),
    "sinh": define_template("x", "(exp(x) - exp(-x)) / 2", _format_assumption("Sinh")),
    "cosh": define_template("x", "(exp(x) + exp(-x)) / 2", _format_assumption("Cosh")),
    "round": define_operation("round", (1,), "Round is read as taking halves away from zero."),
    "sign": define_template("x", "if(x > 0, 1, if(x < 0, -1, 0))", _format_assumption("Sign")),
    "pi": Function(lambda: Number(math.pi), (0,), _format_assumption("Pi")),
    "trim": define_template("x a b", "min(max(x, a), b)", "Trim(x, low, high) is read as clamping x."),
    "switch": Function(_build_switch, make_variadic_arities(3)),
}
