"""AgenaRisk's distributions and functions as finebayes formulas."""

from functools import cache

from finebayes.expressions.tree import Expr, Number
from finebayes.io.parsing.functions import (
    Function,
    build_call,
    build_normal_from_variance,
    check_deterministic,
    define_operation,
    define_template,
    fill_template,
    make_variadic_arities,
)


def _rescale_unit_interval(unit: Expr, low: Expr, high: Expr) -> Expr:
    """Map a variable on [0, 1] to [low, high]."""
    return fill_template("low + (high - low) * unit", unit=unit, low=low, high=high)


def _define_truncated_normal(formula: str) -> Function:
    """Define TNormal. Reversed bounds are swapped, which matches the results stored in published files."""

    def has_reversed_bounds(mean: Expr, variance: Expr, low: Expr, high: Expr) -> bool:
        return isinstance(low, Number) and isinstance(high, Number) and low.value > high.value

    def build_formula(mean: Expr, variance: Expr, low: Expr, high: Expr) -> Expr:
        a, b = (high, low) if has_reversed_bounds(mean, variance, low, high) else (low, high)
        return fill_template(formula, m=mean, v=variance, a=a, b=b)

    return Function(
        build_formula,
        (4,),
        "A TNormal's lower bound is above its upper one, so the two are swapped.",
        has_reversed_bounds,
    )


def _build_beta(a: Expr, b: Expr, *bounds: Expr) -> Expr:
    unit = fill_template("Beta(a, b)", a=a, b=b)
    return _rescale_unit_interval(unit, *bounds) if bounds else unit


def _build_beta_pert(mode: Expr, confidence: Expr, low: Expr, high: Expr) -> Expr:
    formula = "Beta(1 + c * (m - a) / (b - a), 1 + c * (b - m) / (b - a))"
    if confidence == Number(4):
        return fill_template("PERT(a, m, b)", m=mode, a=low, b=high)
    return _rescale_unit_interval(fill_template(formula, m=mode, c=confidence, a=low, b=high), low, high)


def _build_weighted_mean(*pairs: Expr) -> Expr:
    weights, values = pairs[::2], pairs[1::2]
    check_deterministic(*weights)
    terms = (build_call("mul", weight, value) for weight, value in zip(weights, values, strict=True))
    return build_call("div", build_call("add", *terms), build_call("add", *weights))


def _define_weighted_extremum(op: str) -> Function:
    """Define wmin or wmax: the extremum, over i, of the mean in which only value i keeps its weight."""

    def build_formula(*pairs: Expr) -> Expr:
        check_deterministic(*pairs)
        weight_indices = range(0, len(pairs), 2)
        unweighted = [Number(1) if index % 2 == 0 else arg for index, arg in enumerate(pairs)]
        return build_call(
            op,
            *(_build_weighted_mean(*unweighted[:i], pairs[i], *unweighted[i + 1 :]) for i in weight_indices),
        )

    return Function(build_formula, range(2, 202, 2))  # bounded because the formula grows quadratically


def _build_mix_min_max(a: Expr, b: Expr, *values: Expr) -> Expr:
    check_deterministic(*values)
    return _build_weighted_mean(a, build_call("min", *values), b, build_call("max", *values))


_COMMON_FUNCTIONS = {
    "normal": Function(build_normal_from_variance, (2,)),
    "tnormal": _define_truncated_normal("truncate(Normal(m, sqrt(v)), a, b)"),
    "uniform": define_template("a b", "Uniform(a, b)"),
    "triangle": define_template("a b m", "Triangular(a, m, b)"),
    "beta": Function(_build_beta, (2, 4)),
    "betapert": Function(_build_beta_pert, (4,)),
    "gamma": define_template("shape scale", "Gamma(shape, scale=scale)"),
    "weibull": define_template("shape scale", "Weibull(shape, scale)"),
    "exponential": define_template("rate", "Exponential(rate=rate)"),
    "logistic": define_template("loc scale", "Logistic(loc, scale)"),
    "chisquared": define_template("df", "ChiSquared(df)"),
    "student": define_template("df", "StudentT(df, 0, 1)"),
    "binomial": define_template("n p", "Binomial(n, p)"),
    "poisson": define_template("rate", "Poisson(rate)"),
    "geometric": define_template("p", "Geometric(p)"),
    "negativebinomial": define_template("n p", "NegativeBinomial(n, p)"),
    "arithmetic": define_template("x", "x"),
    "comparative": define_template("x", "x"),
    "min": define_operation("min", make_variadic_arities(1)),
    "max": define_operation("max", make_variadic_arities(1)),
    "sum": define_operation("add", make_variadic_arities(1)),
    "avg": Function(
        lambda *values: build_call("div", build_call("add", *values), len(values)), make_variadic_arities(1)
    ),
    "pow": define_operation("pow", (2,)),
    "sqrt": define_operation("sqrt"),
    "mod": define_operation("mod", (2,)),
    "if": define_operation("if", (3,)),
    "abs": define_operation("abs", (1,), "abs is read as the absolute value."),
    "exp": define_operation("exp", (1,), "exp is read as the exponential function."),
    "ln": define_operation("log", (1,), "ln is read as the natural logarithm."),
    "wmean": Function(_build_weighted_mean, make_variadic_arities(2, 2)),
    "wmin": _define_weighted_extremum("min"),
    "wmax": _define_weighted_extremum("max"),
    "mixminmax": Function(_build_mix_min_max, make_variadic_arities(3)),
}
_LOGNORMAL_BY_OPTION = {
    "sd": define_template(
        "m s",
        "LogNormal(m, s)",
        "LogNormal's second argument is read as the standard deviation of the logarithm. "
        "To read it as the variance, load with lognormal='variance' (--lognormal variance).",
    ),
    "variance": define_template(
        "m v",
        "LogNormal(m, sqrt(v))",
        "LogNormal's second argument is read as the variance of the logarithm.",
    ),
}
# An integer node rounds its value, so the bounds are widened to give the end integers their full mass.
_INTEGER_OVERRIDES = {
    "tnormal": _define_truncated_normal("truncate(Normal(m, sqrt(v)), ceil(a) - 0.5, floor(b) + 0.5)"),
    "uniform": define_template(
        "a b",
        "DiscreteUniform(ceil(a), floor(b))",
        "Uniform on an integer node is read as giving each integer in its range the same probability.",
    ),
}


@cache
def get_functions(lognormal: str, integer: bool) -> dict[str, Function]:
    """Return the functions for a node, given `ReadOptions.lognormal` and whether it is an integer node."""
    return {
        **_COMMON_FUNCTIONS,
        "lognormal": _LOGNORMAL_BY_OPTION[lognormal],
        **(_INTEGER_OVERRIDES if integer else {}),
    }
