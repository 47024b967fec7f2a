"""The distance between two marginals, in units where `tol` is the limit."""

import math

import numpy as np

from finebayes.engines.mesh.distribution import MeshDistribution
from finebayes.marginals.distribution import Distribution

MIN_RELATIVE_PROBABILITY = 1e-12
"""Below this, the probability of a state need not have a small relative error."""
MIN_DENSITY = 0.005
"""Per standard deviation: the density down to which its relative error counts."""
RELATIVE_SLACK = 10
"""Relative errors may be this many times `tol`."""
_MAX_COMPARED_POINTS = 160
"""A larger mesh is compared at evenly spaced states."""


def compute_probability_distance(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return the largest difference along the first axis, which holds the probabilities of states."""
    larger = np.maximum(old, new)
    allowed = np.where(larger < MIN_RELATIVE_PROBABILITY / 3, 1.0, np.minimum(RELATIVE_SLACK * larger, 1.0))
    return (np.abs(new - old) / allowed).max(axis=0)


def compute_distance(
    old: np.ndarray | Distribution, new: np.ndarray | Distribution, tol: float, tail: float
) -> float:
    """Return the largest difference in any quantity that `tol` covers."""
    if isinstance(old, np.ndarray) or isinstance(new, np.ndarray):
        assert isinstance(old, np.ndarray) and isinstance(new, np.ndarray)
        return float(compute_probability_distance(old, new))
    x = new.mesh.points if isinstance(new, MeshDistribution) else new.atoms()[0]
    for mesh in (each.mesh for each in (old, new) if isinstance(each, MeshDistribution)):
        x = x[~mesh.match_end_states(x)[1]] if mesh.end_states else x
    x = x[:: 1 + len(x) // _MAX_COMPARED_POINTS]
    mean, sd = new.mean(), math.sqrt(new.var())
    scale = sd if math.isfinite(sd) else float(np.diff(new.ppf(np.array([0.25, 0.75])))[0])
    if isinstance(old, MeshDistribution) and len(old.mesh.atoms) and not old.mesh.integer:
        x = np.append(
            x, old.mesh.atoms[-_MAX_COMPARED_POINTS:] + tol * scale
        )  # a point mass may have moved up
    (old_below, old_above, old_density), (below, above, density) = (
        _compute_profile(old, x),
        _compute_profile(new, x),
    )
    change = np.where(below < above, below - old_below, above - old_above)
    allowed = np.minimum(RELATIVE_SLACK * np.maximum(np.minimum(below, above), tail), 1.0)
    errors = [float((np.abs(change) / allowed).max(initial=0))]
    for before, after in ((old.mean(), mean), (math.sqrt(old.var()), sd)):
        if math.isfinite(before) != math.isfinite(after):
            return math.inf
        if math.isfinite(after) and abs(after - before) > 1e-15 * abs(mean):
            errors.append(abs(after - before) / scale if scale else math.inf)
    if (
        isinstance(old, MeshDistribution)
        and isinstance(new, MeshDistribution)
        and not new.mesh.integer
        and scale
    ):
        counted = (
            (density > MIN_DENSITY / scale)
            & ~_is_at_jump(old, x, tol, scale)
            & ~_is_at_jump(new, x, tol, scale)
        )
        counted &= density * new.mesh.coordinate.compute_slope(x) > new.mesh.coordinate.min_density
        errors.append(
            float((np.abs(density - old_density) / density)[counted].max(initial=0)) / RELATIVE_SLACK
        )
    return max(errors) if all(map(math.isfinite, errors)) else math.inf


def _compute_profile(distribution: Distribution, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return (
        distribution.compute_profile(x)
        if isinstance(distribution, MeshDistribution)
        else (distribution.cdf(x), distribution.sf(x), distribution.pdf(x))
    )


def _is_at_jump(distribution: MeshDistribution, x: np.ndarray, tol: float, scale: float) -> np.ndarray:
    """Whether each value lies in one of the tiny cells that refinement leaves round a jump."""
    mesh = distribution.mesh
    is_tiny = (mesh.high - mesh.low < 0.05 * scale) & (mesh.view_cells(distribution.masses).sum(axis=1) < tol)
    return is_tiny[mesh.high[:-1].searchsorted(x)] if mesh.order > 2 else np.zeros(len(x), bool)
