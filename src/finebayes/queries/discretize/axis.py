"""The states of one node, and the distribution of its mass inside each of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from finebayes.expressions.intervals import Range
from finebayes.marginals.distribution import Distribution
from finebayes.queries.discretize.cuts import LEVELS
from finebayes.queries.discretize.marginals import NodeMarginals, is_discrete


@dataclass(frozen=True, eq=False)
class Axis:
    """Each state is made of fine cells, in order. A point mass is a cell of no width."""

    cuts: np.ndarray
    """(n_states - 1,): state i is above cut i - 1, up to and including cut i."""
    starts: np.ndarray
    """(n_states + 1,): the first cell of each state."""
    lows: np.ndarray
    highs: np.ndarray
    prior: np.ndarray
    """Each cell's prior probability given its state. Tables average over this."""
    posterior: np.ndarray
    """Each cell's posterior probability given its state."""
    support: Range

    @classmethod
    def from_state_count(cls, count: int) -> Axis:
        index, ones = np.arange(count, dtype=float), np.ones(count)
        return cls(index[1:] - 0.5, np.arange(count + 1), index, index, ones, ones, Range(0, count - 1, True))

    def __len__(self) -> int:
        return len(self.cuts) + 1

    @property
    def is_pointwise(self) -> bool:
        """Whether each state is one value."""
        return len(self.lows) == len(self) and bool((self.lows == self.highs).all())

    def draw_values(self, states: np.ndarray, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Map uniform numbers `u` to values in `states`, with importance weights for the prior.

        The proposal mixes in the posterior, which can occupy a small part of a wide state.
        """
        fractions = (self.prior + self.posterior) / 2
        ends, levels = fractions.cumsum(), states + u
        cell = ends.searchsorted(levels).clip(self.starts[states], self.starts[states + 1] - 1)
        fraction = np.maximum(fractions[cell], 1e-300)
        offset = (ends[cell] - levels) / fraction
        values = self.highs[cell] - offset.clip(1e-9, 1 - 1e-9) * (self.highs - self.lows)[cell]
        return values.round() if self.support.integer else values, self.prior[cell] / fraction

    def compute_means(self) -> np.ndarray:
        """The posterior mean inside each state."""
        return np.add.reduceat(self.posterior * (self.lows + self.highs) / 2, self.starts[:-1])

    def format_names(self) -> tuple[str, ...]:
        """Such as "<=1.5", "1.5..2", "2.25" and ">3", with as few digits as tell the cuts apart."""
        firsts, lasts = self.lows[self.starts[:-1]], self.highs[self.starts[1:] - 1]
        support = self.support
        if support.integer:
            firsts, lasts = np.array([support.low, *self.cuts]), np.array([*self.cuts, support.high])
            firsts, lasts = np.append(firsts[0], np.floor(firsts[1:]) + 1), np.floor(lasts)
        elif (self.lows < self.highs).any():
            is_point, edges = firsts == lasts, np.array([support.low, *self.cuts, support.high])
            edges[abs(edges) < 1e-290] = 0.0
            firsts, lasts = np.where(is_point, firsts, edges[:-1]), np.where(is_point, lasts, edges[1:])
        if self.is_pointwise and not (support.integer and math.isinf(support.high - support.low)):
            firsts = lasts = self.lows
        above = ">=" if support.integer else ">"
        for digits in range(15 if support.integer else 4, 18):
            ends = [[f"{x + 0.0:.{digits}g}" for x in side] for side in (firsts, lasts)]
            names = [
                a if a == b else f"<={b}" if a == "-inf" else f"{above}{a}" if b == "inf" else f"{a}..{b}"
                for a, b in zip(*ends, strict=True)
            ]
            if (
                len(set(names)) == len(names)
                and list(map(str.__eq__, *ends, strict=False)) == (firsts == lasts).tolist()
            ):
                break
        return tuple(names)


def build_axis(
    cuts: np.ndarray,
    marginals: NodeMarginals,
    compute_exact_masses: Callable[[np.ndarray, np.ndarray], np.ndarray | None],
) -> Axis:
    """`compute_exact_masses` returns the prior mass between bounds, or None if it has no closed form."""
    prior, posterior, support = marginals.prior, marginals.posterior, marginals.support
    atoms = np.union1d(prior.atoms()[0], posterior.atoms()[0])
    knots = np.empty(0)
    if is_discrete(prior):
        if support.integer:
            atoms = np.union1d(atoms, _extend_outer_values(cuts, atoms, support, 1.0).round())
    else:
        knots = np.concatenate([prior.ppf(LEVELS), posterior.ppf(LEVELS), atoms])
        knots = np.append(
            knots, _extend_outer_values(cuts, knots, support, float(np.diff(cuts).min(initial=knots.std())))
        )
        if support.integer:
            knots = np.add.outer(knots.round(), [-0.5, 0.5]).ravel()
            cuts = cuts[(support.low < cuts) & (cuts < support.high)]
        # A cut beside a point mass must not add a narrow cell of density to its state.
        is_at_atom = np.isclose(cuts[:, np.newaxis], atoms[:: len(atoms) // 1000 + 1], 1e-8, 1e-290).any(
            axis=1
        )
        knots = np.union1d(knots[np.isfinite(knots)], cuts[~is_at_atom])
    lows, highs = np.concatenate([atoms, knots[:-1]]), np.concatenate([atoms, knots[1:]])
    prior_masses, posterior_masses = (
        _compute_cell_masses(distribution, atoms, knots) for distribution in (prior, posterior)
    )
    if not len(atoms) and (exact_masses := compute_exact_masses(lows, highs)) is not None:
        prior_masses = exact_masses
    order = np.lexsort((highs, lows))
    lows = lows[order]
    highs = highs[order]
    prior_masses = prior_masses[order]
    posterior_masses = posterior_masses[order]
    states = cuts.searchsorted((lows + highs) / 2)
    # An empty state is merged with the next one.
    starts = np.append(np.flatnonzero(np.diff(states, prepend=-1)), len(states))
    prior_masses = _normalize_by_state(
        prior_masses, starts, _normalize_by_state(posterior_masses, starts, np.ones(len(lows)))
    )
    return Axis(
        cuts[states[starts[:-2]]],
        starts,
        lows,
        highs,
        prior_masses,
        _normalize_by_state(posterior_masses, starts, prior_masses),
        support,
    )


def _extend_outer_values(cuts: np.ndarray, values: np.ndarray, support: Range, step: float) -> np.ndarray:
    """Return values for the outer states, if an observation has put a cut beyond all `values`."""
    ends = [max(cut - step, support.low) for cut in cuts[:1] if support.low < cut < values.min()]
    return np.array(
        ends + [min(cut + step, support.high) for cut in cuts[-1:] if values.max() < cut < support.high]
    )


def _compute_cell_masses(distribution: Distribution, atoms: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return the mass of each of `atoms`, then that of the density between consecutive `knots`."""
    values, masses = distribution.atoms()
    points = np.zeros(len(atoms))
    points[atoms.searchsorted(values)] = masses
    if not len(knots):
        return points
    below = distribution.cdf(knots)
    cells = np.where(below[1:] < 0.5, np.diff(below), -np.diff(distribution.sf(knots)))
    cells -= np.diff(np.append(0.0, masses.cumsum())[values.searchsorted(knots, side="right")])
    return np.maximum(np.concatenate([points, cells]), 0.0)


def _normalize_by_state(masses: np.ndarray, starts: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Normalise `masses` within each state. A state with no mass uses the weights `fallback`."""
    parts = [masses[a:b] if masses[a:b].sum() > 0 else fallback[a:b] for a, b in pairwise(starts)]
    return np.concatenate([part / part.sum() for part in parts])
