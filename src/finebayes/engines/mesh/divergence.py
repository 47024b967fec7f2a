"""The published split rule: a bound on the Kullback-Leibler error of a flat interval."""

import numpy as np
from scipy import special


def compute_divergence_bound(edges: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Return the bound of Kozlov and Koller (1997) for each interval.

    `edges` has shape (n + 1,) and is finite and increasing; `masses` has shape (n,). The minimum and maximum
    density in an interval are estimated from its neighbours.
    """
    widths = np.diff(edges)
    mean = np.maximum(masses, 0) / widths
    at_edges = np.interp(edges, (edges[1:] + edges[:-1]) / 2, mean)
    minimum, maximum = np.minimum(at_edges[:-1], at_edges[1:]), np.maximum(at_edges[:-1], at_edges[1:])
    # A density that is below its mean at an edge is about as far above it somewhere else.
    minimum, maximum = (
        np.minimum(minimum, np.maximum(2 * mean - maximum, 0)),
        np.maximum(maximum, 2 * mean - minimum),
    )
    with np.errstate(all="ignore"):
        share = (maximum - mean) / (maximum - minimum)
        bound = share * special.rel_entr(minimum, mean) + (1 - share) * special.rel_entr(maximum, mean)
    return np.where(np.isfinite(bound), np.maximum(widths * bound, 0), 0.0)
