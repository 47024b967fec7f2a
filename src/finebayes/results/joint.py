"""Queries on several nodes together: joint draws, and the expectation of a formula."""

import math
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from finebayes import arguments
from finebayes.engines.exact.draw import draw_exactly
from finebayes.errors import ConvergenceWarning, QueryError, UnsuitedError
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.tree import Expr, Name, call
from finebayes.frontend.build import lower_formula
from finebayes.ir.query import Query
from finebayes.ir.variable import Variable
from finebayes.results.credal_set import check_factor
from finebayes.results.report import warn_if_unconverged
from finebayes.robustness.expectation import (
    MAX_PROGRAMME_STATES,
    compute_exact_bounds,
    estimate_bounds,
    solve_linear_programme,
)
lazy from finebayes.engines.sampling.draws import draw_joint, draw_replicates

if TYPE_CHECKING:
    from finebayes.results.posterior import Posterior

METHODS = ("exact", "lp", "gibbs")
_JOINT = "(joint state)"
_MAX_ENUMERATED_STATES = 1024
"""The table of the joint state has the square of this many entries."""
_BATCH_COUNT, _MIN_TAIL_DRAWS = 32, 30
"""A normal approximation, and so a standard error, needs about 30 independent terms."""
_PROGRAMME_TIMEOUT = 120.0
"""Seconds. It only turns a stalled solver into an error."""


class Expectation(tuple[float, float]):
    """A pair (low, high). The method "gibbs" also sets the Monte Carlo diagnostics of each bound."""

    standard_error: tuple[float, float] = (0.0, 0.0)
    draws: int = 0
    beyond: tuple[int, int] = (0, 0)
    """The number of draws beyond each bound. With few, the interval and its errors are underestimated."""


def draw_samples(posterior: Posterior, size: int, seed: int | None) -> dict[str, np.ndarray]:
    """See `Posterior.sample`."""
    query = posterior.build_engine_query()
    size = arguments.check_count("The number of draws", size, 1, _compute_max_draws(query))
    columns = _draw_columns(query, size, _resolve_seed(seed))
    return {name: _decode_states(query.variables[name], columns[name]) for name in query.targets}


def compute_expectation(
    posterior: Posterior, formula: str, k: float | None, method: str, draws: int, seed: int | None
) -> Expectation:
    """See `Posterior.expectation`."""
    arguments.check_choice("method", method, METHODS)
    if not isinstance(formula, str):
        raise QueryError(f'expectation takes a formula as text, such as "x * y", not {formula!r}.')
    if k is None and (declared := posterior.declared) and declared[0] == "k":
        k = declared[1]
    k = 1.0 if k is None else check_factor("k", k)
    node = _FormulaNode(posterior, formula)
    if method == "gibbs":
        return _estimate_expectation(posterior, node, k, draws, _resolve_seed(seed))
    enumeration = _enumerate_tabular_joint(posterior, node)
    if method == "lp":
        u, p = enumeration or _enumerate_joint(posterior, node)
        if len(p) > MAX_PROGRAMME_STATES:
            raise _build_size_error(len(p))
        return Expectation(solve_linear_programme(u, p, k * k, _PROGRAMME_TIMEOUT))
    if enumeration:
        return Expectation(compute_exact_bounds(*enumeration, k * k))
    joint_posterior = warn_if_unconverged(
        posterior.solve_variant(**node.build_query_changes(node.function)), stacklevel=4
    )
    return Expectation(joint_posterior[node.name].bounds(k).mean())


class _FormulaNode:
    """A formula as one more node of a posterior's network."""

    def __init__(self, posterior: Posterior, text: str) -> None:
        self.text, self.name = text, f"E[{text[:60]}]"
        self.function, helpers = lower_formula(posterior.model, text)
        self.parents = tuple(sorted(self.function.names))
        self.variables = {**posterior.query.variables, **helpers} if helpers else posterior.query.variables

    def build_query_changes(self, function: Expr) -> dict[str, Any]:
        """Return the changes to the query that make `function`, of the same parents, its target."""
        variable = Variable(self.name, self.name, self.parents, formula=function)
        return {"variables": {**self.variables, self.name: variable}, "targets": (self.name,)}

    def compute_values(self, columns: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        function = Name(self.name) if self.name in columns else self.function
        with np.errstate(all="ignore"):
            u = np.broadcast_to(evaluate(function, {name: 1.0 * x for name, x in columns.items()}), shape)
        if not np.isfinite(u).all():
            raise QueryError(
                f"{self.text!r} is undefined or infinite for some values of its nodes. Guard it with if()."
            )
        return u


def _enumerate_tabular_joint(
    posterior: Posterior, node: _FormulaNode
) -> tuple[np.ndarray, np.ndarray] | None:
    """A faster `_enumerate_joint` for tabular networks. Returns None for others, or for many states."""
    model, names = posterior.model, node.parents
    if node.variables is not posterior.query.variables:
        return None
    shape = [len(model.variables[name].states or ()) for name in names]
    count = math.prod(shape)
    if posterior.method != "exact" or node.function.is_random or not 1 < count <= _MAX_ENUMERATED_STATES:
        return None
    cached_names, variables = model.cache.get(_JOINT, ((), None))  # read once: other threads replace it
    if cached_names != names:  # the engine caches its plan for the same `variables` object
        states, table = tuple(map(str, range(count))), np.eye(count).reshape(*shape, count)
        variables = {**model.variables, _JOINT: Variable(_JOINT, _JOINT, names, states, table)}
        model.cache[_JOINT] = names, variables
    joint_posterior = warn_if_unconverged(
        posterior.solve_variant(variables=variables, targets=(_JOINT,)), stacklevel=5
    )
    indices = np.flatnonzero(p := joint_posterior[_JOINT].result)
    columns = dict(zip(names, np.unravel_index(indices, shape), strict=True))
    return node.compute_values(columns, indices.shape), p[indices]


def _enumerate_joint(posterior: Posterior, node: _FormulaNode) -> tuple[np.ndarray, np.ndarray]:
    """The value and the probability of each possible joint state of the nodes that a formula reads."""
    values = {}
    for name, marginal in posterior.solve_variant(variables=node.variables, targets=node.parents).items():
        if marginal.kind in ("continuous", "mixed"):
            raise _build_enumeration_error(f"{marginal.variable.node!r} is continuous")
        values[name] = np.flatnonzero(marginal.result) if marginal.states else marginal.atoms()[0]
    if node.function.is_random:
        raise _build_enumeration_error("the formula contains a distribution")
    shape = [len(column) for column in values.values()]
    if math.prod(shape) > 4 * MAX_PROGRAMME_STATES:  # zeros in the joint may reduce the count
        raise _build_size_error(math.prod(shape))
    flat_index: Expr = call("add", 0, 0)
    for name, column in values.items():
        rank = call("bin", Name(name), *((column[1:] + column[:-1]) / 2).tolist())
        flat_index = call("add", call("mul", flat_index, len(column)), rank)
    indices, p = warn_if_unconverged(
        posterior.solve_variant(**node.build_query_changes(flat_index)), stacklevel=5
    )[node.name].atoms()
    ranks = np.unravel_index(indices.round().astype(int), shape) if shape else ()
    columns = {name: values[name][rank] for name, rank in zip(values, ranks, strict=True)}
    return node.compute_values(columns, p.shape), p


def _build_enumeration_error(cause: str) -> QueryError:
    return QueryError(
        f'method="lp" enumerates every joint state, but {cause}. Use method="exact" or "gibbs".'
    )


def _build_size_error(states: int) -> QueryError:
    return _build_enumeration_error(f"there are {states:,}, and its limit is {MAX_PROGRAMME_STATES}")


def _estimate_expectation(
    posterior: Posterior, node: _FormulaNode, k: float, size: int, seed: int
) -> Expectation:
    needs_node = (
        node.function.is_random or not node.parents or node.variables is not posterior.query.variables
    )
    query = posterior.build_engine_query(
        **(node.build_query_changes(node.function) if needs_node else {"targets": node.parents})
    )
    size = arguments.check_count("draws", size, 4 * _BATCH_COUNT, _compute_max_draws(query))
    columns = _draw_batches(query, size, seed)
    u = node.compute_values(columns, columns[query.targets[0]].shape)
    low, high = estimate_bounds(u, k * k)
    result = Expectation((low.value, high.value))
    result.standard_error = low.standard_error, high.standard_error
    result.draws, result.beyond = u.size, (low.beyond, high.beyond)
    if min(result.beyond) < _MIN_TAIL_DRAWS:
        warnings.warn(
            f"Only {min(result.beyond)} of {u.size:,} draws lie beyond a bound of {node.text!r}, so the "
            "bounds may be too narrow and their standard errors too small. Raise draws.",
            ConvergenceWarning,
            stacklevel=4,
        )
    return result


def _draw_batches(query: Query, size: int, seed: int) -> Mapping[str, np.ndarray]:
    """Return draws of shape (batch_count, batch_length), in independent batches."""
    batch_length = -(-size // _BATCH_COUNT)
    try:
        columns = draw_exactly(query, batch_length * _BATCH_COUNT, seed)
    except UnsuitedError:
        return draw_replicates(query, size, seed)
    return {name: column.reshape(_BATCH_COUNT, batch_length) for name, column in columns.items()}


def _draw_columns(query: Query, size: int, seed: int) -> Mapping[str, np.ndarray]:
    try:
        return draw_exactly(query, size, seed)
    except UnsuitedError:
        return draw_joint(query, size, seed)


def _decode_states(variable: Variable, column: np.ndarray) -> np.ndarray:
    return column if variable.states is None else np.array(variable.states)[column.astype(int)]


def _compute_max_draws(query: Query) -> float:
    """Return the number of draws that fit the memory budget."""
    return query.budget.memory / (8 * max(len(query.targets), 1))


def _resolve_seed(seed: int | None) -> int:
    return (
        int(np.random.default_rng().integers(2**32))
        if seed is None
        else arguments.check_count("seed", seed, 0)
    )
