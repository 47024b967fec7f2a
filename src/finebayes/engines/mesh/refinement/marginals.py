"""A target's marginal, from the masses of an iteration."""

import math
from collections.abc import Mapping

import numpy as np

from finebayes.engines.mesh.distribution import MIN_ATOM_MASS, MeshDistribution
from finebayes.engines.mesh.refinement.iteration import Iteration
from finebayes.errors import UnsuitedError
from finebayes.expressions.evaluate import evaluate_exact
from finebayes.expressions.tree import Expr, Name, Number
from finebayes.marginals.discrete import DiscreteDistribution
from finebayes.marginals.distribution import Distribution

type TailIndices = Mapping[str, tuple[float, float]]
"""By target, for each side: the order below which its moments exist."""
LIGHT_TAILS = (math.inf, math.inf)
_MAX_LISTED_VALUES, _MAX_JOINT_VALUES = 3000, 8_000_000
"""The value counts up to which an integer marginal is listed, and a joint table is enumerated."""


def compute_probabilities(current: Iteration, value: Expr, states: int) -> np.ndarray:
    if isinstance(value, Number):
        return (np.arange(states) == value.value).astype(float)
    assert isinstance(value, Name)
    masses = current.masses[value.id]
    masses = np.where(masses > MIN_ATOM_MASS * bool(current.size_functions), masses, 0.0)
    return masses / masses.sum()


def build_distribution(current: Iteration, value: Expr, known_indices: tuple[float, float]) -> Distribution:
    if isinstance(value, Number):
        return DiscreteDistribution(np.array([value.value]), np.ones(1))
    if not isinstance(value, Name):
        return _push_forward(current, value)
    mesh, masses = current.meshes[value.id], current.masses[value.id]
    if not mesh.cells or np.abs(mesh.view_cells(masses)).sum() < MIN_ATOM_MASS:
        on_atoms = masses[: len(mesh.atoms)]
        return DiscreteDistribution(mesh.atoms, np.where(on_atoms > MIN_ATOM_MASS, on_atoms, 0.0))
    if mesh.integer and mesh.count_values() < _MAX_LISTED_VALUES:
        return DiscreteDistribution(*mesh.enumerate_values(masses))
    distribution = MeshDistribution(mesh, masses, known_indices)
    distribution.extrapolate_tails(current.program.unknowns[value.id].range)
    return distribution


def _push_forward(current: Iteration, formula: Expr) -> Distribution:
    """Return the distribution of a formula of discrete unknowns, from their joint distribution."""
    names = sorted(formula.names)
    if math.prod(current.meshes[name].count_values() for name in names) > _MAX_JOINT_VALUES:
        raise UnsuitedError("A formula of discrete nodes takes too many values. Use method='sample'.")
    masses, values = current.compute_joint(names), []
    for name in names:
        own_values, masses = current.meshes[name].enumerate_values(np.moveaxis(masses, 0, -1))
        values.append(own_values)
    outcomes = evaluate_exact(formula, dict(zip(names, np.ix_(*values), strict=True)))
    defined = ~np.isnan(outcomes) & (masses > MIN_ATOM_MASS)
    return DiscreteDistribution(outcomes[defined], masses[defined])
