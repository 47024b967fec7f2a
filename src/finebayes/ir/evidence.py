"""Observations of one variable, and their one meaning. A state is given by its index."""

import math
from dataclasses import dataclass

import numpy as np

from finebayes.expressions.algebra import ONE, build_product, build_sum, join_operands
from finebayes.expressions.decimals import compute_tolerance
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.intervals import Range
from finebayes.expressions.tree import Expr, Name, Number, call


@dataclass(frozen=True, slots=True)
class Exactly:
    """One value: it counts with its probability if it is a point mass, else with its density."""

    value: float


@dataclass(frozen=True, slots=True)
class Between:
    """An interval, possibly unbounded."""

    low: float
    high: float
    includes_low: bool = True
    includes_high: bool = True


@dataclass(frozen=True, slots=True)
class Weighted:
    """Likelihood weights on some values of a discrete variable. Every other value has weight 0."""

    values: tuple[float, ...]
    weights: tuple[float, ...]


type Observation = Exactly | Between | Weighted


def build_likelihood(value: Expr, observation: Observation) -> Expr:
    """The likelihood of an observation, as a formula of the variable's value, which must hold no draw."""
    match observation:
        case Exactly(observed):
            return call("eq", value, observed)
        case Weighted(values, weights):
            pairs = zip(values, weights, strict=True)
            return build_sum(*(build_product(Number(weight), call("eq", value, x)) for x, weight in pairs))
    ends = (
        ("ge" if observation.includes_low else "gt", observation.low),
        ("le" if observation.includes_high else "lt", observation.high),
    )
    return join_operands("and", [call(op, value, end) for op, end in ends if math.isfinite(end)] or [ONE])


def compute_likelihood(observation: Observation | None, values: np.ndarray) -> np.ndarray:
    """The likelihood of an observation at each value; 0 at an undefined one."""
    formula = ONE if observation is None else build_likelihood(Name("value"), observation)
    return np.where(np.isnan(values), 0.0, evaluate(formula, {"value": values}))


def compute_state_likelihood(observation: Observation, state_count: int) -> np.ndarray:
    """`compute_likelihood` at the indices of a variable's states."""
    if isinstance(observation, Between):
        return compute_likelihood(observation, np.arange(float(state_count)))
    likelihood = np.zeros(state_count)
    if isinstance(observation, Exactly):
        likelihood[int(observation.value)] = 1.0
    else:
        likelihood[np.array(observation.values, int)] = observation.weights
    return likelihood


def get_closed_bounds(observation: Observation | None) -> Range:
    """The least and the greatest value that an observation allows."""
    match observation:
        case Exactly(value):
            return Range(value, value)
        case Between(low, high, includes_low, includes_high):
            return Range(
                low if includes_low else _step_past(low, 1), high if includes_high else _step_past(high, -1)
            )
        case Weighted(values, weights):
            allowed = [value for value, weight in zip(values, weights, strict=True) if weight > 0]
            return Range(min(allowed), max(allowed))
    return Range(-math.inf, math.inf)


def _step_past(end: float, direction: int) -> float:
    """The nearest value beyond an excluded end that does not tie with it."""
    if math.isinf(end):
        return end
    return end + direction * max(2 * float(compute_tolerance(2 * abs(end))), math.ulp(0.0))
