"""Detect posterior mass that the tables above the evidence lose to overflow.

A row whose value overflows sums to 0, which the contraction cannot tell from a likelihood of 0. Every
iteration then truncates the posterior at the same point. The sign of it is posterior mass beside such rows.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from finebayes.engines.mesh.grid.coordinates import LARGEST
from finebayes.engines.mesh.grid.mesh import Mesh
from finebayes.engines.mesh.program import Kind, Program
from finebayes.engines.mesh.tables.draws import build_open_grid
from finebayes.errors import UnsuitedError
from finebayes.expressions.algebra import is_call
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.tree import Draw, Expr, Number, walk

_NEGLIGIBLE_MASS = 1e-7
"""In the cell beside the overflow. A posterior that has decayed this far loses no more beyond it."""


def check_overflow(program: Program, meshes: Mapping[str, Mesh], masses: Mapping[str, np.ndarray]) -> None:
    """Raise `UnsuitedError` if overflow truncates a posterior, given its masses on flat meshes."""
    for node, guard, outcome, limit, columns in _list_outcomes(program):
        if not any(_may_overflow(part) for part in walk(outcome)):
            continue
        names = sorted((guard.names | outcome.names) - columns.keys())
        at = build_open_grid({name: meshes[name] for name in names}) | columns
        is_lost = _find_overflow(outcome, at, limit) & (evaluate(guard, at) > 0)
        if not is_lost.any():
            continue
        lost = np.broadcast_to(is_lost, [meshes[name].size for name in names])
        marginals = np.ix_(*(masses.get(name, np.ones(meshes[name].size)) for name in names))
        for axis, name in enumerate(names):
            is_beside = np.diff(lost, axis=axis, prepend=False) | np.diff(lost, axis=axis, append=False)
            is_beside &= ~lost
            if (
                meshes[name].cells
                and (is_beside * np.prod(np.broadcast_arrays(*marginals), axis=0)).sum() > _NEGLIGIBLE_MASS
            ):
                raise UnsuitedError(
                    f"The formula of node {node!r} overflows float64 where the posterior has mass. "
                    "Rescale the model, or rewrite the formula in logarithms."
                )


def _list_outcomes(program: Program) -> Iterator[tuple[str, Expr, Expr, float, dict[str, np.ndarray]]]:
    """Yield each branch's node, guard and outcome, its largest representable value, and one data row."""
    for likelihood in program.likelihoods:
        columns = {key: column[-1] for key, column in likelihood.columns.items()}
        for guard, outcome in likelihood.branches:
            yield likelihood.node, guard, outcome, np.inf, columns
    for unknown in program.unknowns.values():
        for part in unknown.parts if not unknown.shared_with else ():
            yield unknown.node, part.guard, part.outcome, LARGEST if unknown.kind is Kind.REAL else np.inf, {}


def _may_overflow(expr: Expr) -> bool:
    return is_call(expr, "exp", "pow") or (isinstance(expr, Number) and LARGEST < abs(expr.value) < np.inf)


def _find_overflow(outcome: Expr, at: Mapping[str, np.ndarray], limit: float) -> np.ndarray:
    """Return where the outcome's value or median exceeds `limit`, or a parameter is lost to overflow."""
    parameters = [evaluate(arg, at) for arg in (outcome.args if isinstance(outcome, Draw) else (outcome,))]
    value = (
        outcome.family.approximate_quantile(0.0, *parameters) if isinstance(outcome, Draw) else parameters[0]
    )
    is_lost = (np.abs(value) > limit) & np.isfinite(value)
    is_invalid = ~np.isfinite(sum(parameters))
    for part in walk(outcome) if is_invalid.any() else ():
        if is_call(part, "exp", "pow"):
            is_lost = is_lost | (is_invalid & np.isinf(evaluate(part, at)))
    return np.asarray(is_lost)
