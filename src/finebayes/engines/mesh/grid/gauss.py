"""Gauss rules on [-1, 1], for integrals and for sums over equally spaced points."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np


class Rule(NamedTuple):
    """Arrays over the points of one cell, or with a leading axis over several cells."""

    nodes: np.ndarray
    weights: np.ndarray
    """They sum to 1."""
    basis: np.ndarray
    """(power, point): the coefficients of each point's Lagrange polynomial."""
    dual: np.ndarray
    """The same, divided by the point's weight: the density of a unit of its mass."""
    rounding: np.ndarray
    """(power, point): gives the same masses from a smooth density as `basis` gives from its rounded values.
    """
    diagnostics: np.ndarray
    """(point, 4): maps masses to the two highest orthonormal coefficients, and to the density at each end."""


def solve_jacobi_matrix(counts: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and eigenvectors (Golub and Welsch 1969) for the midpoints of `counts` equal parts.

    A count below the order leaves points of weight zero. An infinite count gives Gauss-Legendre.
    """
    k = np.arange(1, order)
    jacobi = np.zeros((len(counts), order, order))
    jacobi[:, k, k - 1] = k * np.sqrt(np.maximum(1 - (k / counts[:, None]) ** 2, 0) / (4 * k * k - 1))
    return np.linalg.eigh(jacobi)


@lru_cache(maxsize=64)
def build_gauss_rule(order: int) -> Rule:
    """Return the Gauss-Legendre rule. Its arrays are shared, and so read-only."""
    rule = Rule(*(each[0] for each in build_gauss_rules(order, np.array([np.inf]))))
    for array in rule:
        array.flags.writeable = False
    return rule


def build_gauss_rules(order: int, counts: np.ndarray) -> Rule:
    """Return a rule for each of `counts`, along the first axis. They are all finite, or all infinite."""
    nodes, vectors = solve_jacobi_matrix(counts, order)
    weights = vectors[:, :1] ** 2
    rounding = basis = np.linalg.inv(compute_powers(nodes, order).transpose(1, 2, 0))
    if counts[0] < np.inf:
        smooth = build_gauss_rule(order)
        moments = (
            compute_powers(nodes[..., None] + smooth.nodes / counts[:, None, None], order) @ smooth.weights
        )
        rounding = smooth.dual @ (smooth.basis.T @ moments.swapaxes(0, 1)) * weights
    ends = compute_powers(np.array([-1.0, 1.0]), order).T @ basis / weights
    highest = (vectors / vectors[:, :1])[:, [max(order - 2, 0), -1]]
    return Rule(nodes, weights[:, 0], basis, basis / weights, rounding, np.hstack([highest, ends]).mT)


def compute_powers(t: np.ndarray, order: int, scale: np.ndarray | float = 1.0) -> np.ndarray:
    """Return `scale` times 1, t, t^2 and so on, with shape (order, *t.shape)."""
    monomials = np.empty((order, *t.shape))
    monomials[0] = scale
    for degree in range(1, order):
        np.multiply(monomials[degree - 1], t, out=monomials[degree])
    return monomials
