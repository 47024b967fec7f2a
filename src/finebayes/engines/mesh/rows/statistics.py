"""Each row's state probabilities or moments, and their error."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from finebayes.engines.mesh.refinement.distance import (
    MIN_RELATIVE_PROBABILITY,
    RELATIVE_SLACK,
    compute_probability_distance,
)
from finebayes.engines.mesh.refinement.error_estimate import SAFETY
from finebayes.engines.mesh.refinement.remeshing import SlicedMarginal
from finebayes.engines.mesh.refinement.row_iteration import RowIteration
from finebayes.expressions.evaluate import evaluate_exact
from finebayes.ir.query import Query


class RowStatistics(NamedTuple):
    """The last axis of each array is the row."""

    marginals: dict[str, np.ndarray]
    """For each target: the probability of each state if it has states, else its mean and its sd."""
    log_evidence: np.ndarray

    def select_rows(self, rows: np.ndarray) -> RowStatistics:
        return RowStatistics(
            {name: x[:, rows] for name, x in self.marginals.items()}, self.log_evidence[rows]
        )


def compute_statistics(query: Query, current: RowIteration) -> RowStatistics:
    marginals = {}
    for target in current.program.targets:
        values, masses = _get_target_values(current, target)
        if states := query.variables[target].states:
            probabilities = np.maximum((values == np.arange(len(states))[:, None]) @ masses.T, 0.0)
            marginals[target] = probabilities / probabilities.sum(axis=0)
        else:
            mean = masses @ values
            variance = np.vecdot(masses, (values - mean[:, None]) ** 2)
            marginals[target] = np.array([mean, np.sqrt(variance)])
    return RowStatistics(marginals, current.row_log_evidence)


def compute_row_distances(query: Query, old: RowStatistics, new: RowStatistics) -> np.ndarray:
    """Return each row's error, from the change between two iterations, in units where `tol` is the limit."""
    distances = np.abs(new.log_evidence - old.log_evidence) / RELATIVE_SLACK
    for target, after in new.marginals.items():
        before = old.marginals[target]
        if query.variables[target].states:
            change = compute_probability_distance(before, after)
        else:
            change = np.where(before == after, 0.0, np.abs(after - before) / after[1]).max(axis=0)
        distances = np.maximum(distances, change)
    return SAFETY * distances


def compute_allowed_mass(query: Query, statistics: RowStatistics, current: RowIteration) -> np.ndarray:
    """Return the mass that each row may lose, which is less if a state of a target is rare in that row."""
    allowed = np.ones_like(statistics.log_evidence)
    for target, probabilities in statistics.marginals.items():
        if query.variables[target].states and current.program.targets[target].names:
            rarest = np.maximum(probabilities.min(axis=0), MIN_RELATIVE_PROBABILITY)
            allowed = np.fmin(allowed, RELATIVE_SLACK * rarest)
    return query.tol * allowed


def estimate_mass_outside(
    query: Query, statistics: RowStatistics, current: RowIteration, marginals: Mapping[str, SlicedMarginal]
) -> np.ndarray:
    """Return each row's mass beyond the meshes, weighted by its effect on a variance.

    The density at an end is taken to continue, undiminished, for the length of the whole mesh.
    """
    weights: dict[str, np.ndarray] = {}
    for target, formula in current.program.targets.items():
        for name in formula.names if not query.variables[target].states else ():
            mean, sd = statistics.marginals[target][..., None]
            scores = (_get_target_values(current, target)[0] - mean) / sd
            weights[name] = np.fmax(weights.get(name, 1.0), scores**2)
    outside = np.zeros_like(statistics.log_evidence)
    for name, sliced in marginals.items():
        states = np.arange(current.meshes[name].size)[sliced.states]
        for end, tail in zip((0, -1), sliced.tails, strict=True):
            if tail.beyond > 0:
                state = states[end]
                mass = np.abs(current.row_masses[name][:, state])
                mass = mass * weights[name][:, state] if name in weights else mass
                outside += mass * np.ptp(sliced.u) / np.diff(sliced.u)[end]
    return outside


def _get_target_values(current: RowIteration, target: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the target's value at each state of the one unknown that it reads, and the rows' masses."""
    formula = current.program.targets[target]
    for name in formula.names:
        return evaluate_exact(formula, {name: current.meshes[name].points}), current.row_masses[name]
    return np.atleast_1d(evaluate_exact(formula, {})), np.ones((len(current.row_log_evidence), 1))
