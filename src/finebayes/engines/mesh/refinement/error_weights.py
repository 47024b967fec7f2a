"""Weight each state by its influence on the targets' error: rare states and far tails count more.

This is a dual-weighted residual (Becker and Rannacher 2001). A target's weights reach its ancestors through a
further sweep, which runs only where they are far from uniform.
"""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from finebayes.engines.mesh.distribution import MeshDistribution
from finebayes.engines.mesh.grid.mesh import Mesh
from finebayes.engines.mesh.refinement.distance import MIN_DENSITY, MIN_RELATIVE_PROBABILITY, RELATIVE_SLACK
from finebayes.engines.mesh.refinement.error_indicators import WeightedMarginal
from finebayes.engines.mesh.refinement.iteration import Iteration
from finebayes.expressions.evaluate import evaluate
from finebayes.ir.query import Query
from finebayes.marginals.distribution import Distribution

_RARE_PROBABILITY = 5e-3
"""Below this, the relative tolerance on a probability is much tighter than the absolute one."""
_FAR_WEIGHT = 300
"""The weight of a value about 25 standard deviations from the mean."""


def compute_error_weights(
    query: Query,
    current: Iteration,
    marginals: Mapping[str, np.ndarray | Distribution],
    *,
    propagate_all_states: bool,
) -> dict[str, WeightedMarginal]:
    """Return the marginal of each meshed unknown, with its error-weighted masses.

    Unless `propagate_all_states` is true, a target's states are propagated only if one of them is rare.
    """
    own: dict[str, np.ndarray] = {}
    floors: dict[str, float] = {}
    on_states: dict[str, np.ndarray] = {}
    on_values: dict[str, np.ndarray] = {}
    for target, marginal in marginals.items():
        formula = current.program.targets[target]
        for name in formula.names:
            mesh, masses = current.meshes[name], current.masses[name]
            if isinstance(marginal, np.ndarray):
                if propagate_all_states or marginal.min() < _RARE_PROBABILITY:
                    on_states[name] = _compute_state_weights(masses)
                continue
            modes = {n: current.meshes[n].points[current.masses[n].argmax()] for n in formula.names - {name}}
            values = evaluate(formula, modes | {name: mesh.points})
            weights = own[name] = np.fmax(
                _compute_value_weights(mesh, masses, values, marginal, query.tail), own.get(name, 1)
            )
            if isinstance(marginal, MeshDistribution) and marginal.spread:
                floors[name] = MIN_DENSITY / marginal.spread
            reaches_far = np.abs(masses) @ (weights * (weights > _FAR_WEIGHT)) > query.tol / 10
            unknown = current.program.unknowns[name]
            if (unknown.parents or unknown.is_evidence_ancestor) and (
                reaches_far or query.tail < _RARE_PROBABILITY
            ):
                on_values[name] = _average_by_cell(mesh, masses, weights)
    patterns, shifted = (
        current.compute_weighted_masses(weights) if weights else {} for weights in (on_states, on_values)
    )
    copy_counts = Counter(
        unknown.shared_with for unknown in current.program.unknowns.values() if unknown.shared_with
    )
    weighted = {}
    for name in current.size_functions:
        masses = current.masses[name]
        weighted_masses = np.abs(masses) * own.get(name, 1.0)
        for propagated, count in ((patterns, len(on_states)), (shifted, len(on_values))):
            if propagated:
                weighted_masses = np.fmax(weighted_masses, np.abs(propagated[name]) / min(count, 3))
        weighted_masses = np.fmin(weighted_masses * (1 + copy_counts[name]), 1e100)
        mesh, breaks = current.meshes[name], current.breaks[name]
        weighted[name] = WeightedMarginal(
            mesh, breaks, masses, weighted_masses, patterns.get(name), floors.get(name)
        )
    return weighted


def _compute_state_weights(probabilities: np.ndarray) -> np.ndarray:
    """The weights differ between states, so that a parent's weighted marginal shows where the state
    changes.
    """
    distinct = np.linspace(1, 2, len(probabilities))
    return distinct * np.maximum(
        1 / (RELATIVE_SLACK * np.maximum(np.abs(probabilities), MIN_RELATIVE_PROBABILITY)), 1
    )


def _compute_value_weights(
    mesh: Mesh, masses: np.ndarray, values: np.ndarray, distribution: Distribution, tail: float
) -> np.ndarray:
    """`values` holds the target's value at each state, and `distribution` is the target's marginal."""
    order = mesh.points.argsort() if len(mesh.atoms) and mesh.cells else slice(None)
    ordered = np.abs(masses)[order]
    nearer = np.empty(mesh.size)
    nearer[order] = np.minimum(ordered.cumsum(), ordered[::-1].cumsum()[::-1])
    weights = 1 + 1 / (RELATIVE_SLACK * np.maximum(nearer, tail))
    mean, variance = distribution.mean(), distribution.var()
    if isinstance(distribution, MeshDistribution):
        # Oscillation in a far cell can cancel the variance, which must not remove the weight of the tails.
        variance = variance or float(np.abs(masses) @ (values - mean) ** 2)
        values = np.clip(values, distribution.trusted_range[0], distribution.trusted_range[1])
    if 0 < variance < math.inf:
        return weights + np.minimum((values - mean) ** 2 / (2 * variance), 1e300)
    if math.isfinite(mean) and variance:
        low, high = distribution.ppf(np.array([0.25, 0.75]))
        return weights + np.abs(values - mean) / ((high - low) or 1.0)
    return weights


def _average_by_cell(mesh: Mesh, masses: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Make the weights constant within each cell, since polynomials cannot approximate their steep growth."""
    if not mesh.cells:
        return weights
    sizes = np.abs(mesh.view_cells(masses)) + 1e-300
    means = (sizes * mesh.view_cells(weights)).sum(axis=1) / sizes.sum(axis=1)
    return np.concatenate([weights[: len(mesh.atoms)], means.repeat(mesh.order)])
