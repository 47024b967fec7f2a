"""Absorb the likelihood of `data` into the tables, since other tools cannot represent it."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from scipy import special

from finebayes.analysis.likelihood import (
    Interval,
    NoClosedFormError,
    build_log_density,
    build_log_probability,
    build_log_sum,
)
from finebayes.analysis.support import Supports
from finebayes.errors import QueryError
from finebayes.expressions.tree import Expr, Number, call
from finebayes.ir.evidence import Between, Exactly, Observation, Weighted, compute_likelihood
from finebayes.ir.variable import Variable
from finebayes.queries.discretize.axis import Axis
from finebayes.queries.discretize.tables import compute_log_mean, normalize_rows

type Factor = tuple[tuple[str, ...], np.ndarray]
"""Nodes, and an array with an axis for each."""


def compute_log_likelihood(variable: Variable, axes: Mapping[str, Axis]) -> Factor:
    """Return the log likelihood of a node's data, for each joint state of its parents."""
    formula, node_axis = variable.formula, axes[variable.name]
    if formula is None:
        probabilities = [
            variable.table @ compute_likelihood(datum, node_axis.lows) for datum in variable.data
        ]
        return variable.parents, np.log(probabilities).sum(axis=0)
    atoms = set(node_axis.lows[node_axis.lows == node_axis.highs].tolist())

    supports = Supports.from_discrete(variable.parents)

    def build_log_likelihood(datum: Observation) -> Expr:
        if isinstance(datum, Between):
            return build_log_probability(formula, Interval.from_observation(datum))
        if isinstance(datum, Weighted):
            weighted_values = zip(datum.values, datum.weights, strict=True)
            return build_log_sum(
                [call("add", build_log_likelihood(Exactly(x)), math.log(w)) for x, w in weighted_values if w]
            )
        x = Number(datum.value)
        return (
            build_log_probability(formula, Interval.from_point(x))
            if node_axis.support.integer or datum.value in atoms
            else build_log_density(formula, x, supports)
        )

    try:
        logs = [build_log_likelihood(datum) for datum in variable.data]
    except NoClosedFormError:
        raise QueryError(
            f"The data of node {variable.node!r} cannot be folded into tables, as their likelihood has no "
            "closed form. Write one node for each datum, and observe it."
        ) from None
    return variable.parents, compute_log_mean(logs, {parent: axes[parent] for parent in variable.parents})


def absorb_likelihoods(
    tables: dict[str, Factor], logs: list[Factor], check_size: Callable[[str, int], None]
) -> None:
    """Condition `tables`, which are in topological order, on the log likelihoods `logs`, in place.

    This is arc reversal (Shachter 1986): each likelihood passes from its last node to that node's parents.
    """
    ranks = {name: i for i, name in enumerate(tables)}
    pending: dict[str, list[Factor]] = {name: [] for name in tables}

    def enqueue(factor: Factor) -> None:
        if factor[0]:
            pending[max(factor[0], key=ranks.__getitem__)].append(factor)

    for factor in logs:
        enqueue(factor)
    for name in reversed(tables):
        if not pending[name]:
            continue
        factors = [(tables[name][0], np.log(tables[name][1])), *pending[name]]
        sizes = {
            node: size for scope, array in factors for node, size in zip(scope, array.shape, strict=True)
        }
        check_size(name, math.prod(sizes.values()))
        scope = tuple(sorted(sizes, key=ranks.__getitem__))
        joint = sum(_align_factor(factor, scope) for factor in factors)
        total = special.logsumexp(joint, axis=-1, keepdims=True)
        tables[name] = scope, normalize_rows(np.nan_to_num(np.exp(joint - total)))
        enqueue((scope[:-1], total[..., 0]))


def _align_factor(factor: Factor, scope: tuple[str, ...]) -> np.ndarray:
    nodes, array = factor
    padded = array.reshape(array.shape + (1,) * (len(scope) - len(nodes)))
    return np.moveaxis(padded, range(len(nodes)), [scope.index(node) for node in nodes])
