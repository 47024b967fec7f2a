"""A class of robust bounds applied to one posterior, with the work that its nodes share."""

import math
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from finebayes import arguments
from finebayes.analysis.value_set import ValueSet
from finebayes.errors import QueryError
from finebayes.frontend.schema import ROBUST_CLASSES
from finebayes.ir.evidence import Weighted
from finebayes.ir.variable import Variable
from finebayes.marginals.states import get_state_values
from finebayes.robustness.neighbourhoods import build_neighbourhood
lazy from finebayes.analysis.feasibility import FeasibleSets

if TYPE_CHECKING:
    from finebayes.results.posterior import Posterior

_MAX_K = 1e6
"""Odds then change by 1e12, the reciprocal of the smallest tail probability that is resolved."""


class EmptyBoundsWarning(UserWarning):
    """The bounds are vacuous: they allow every result that the formulas and the evidence do."""


def select_class(
    sizes: tuple[float | None, ...], declared: tuple[str, float] | None
) -> tuple[str, float] | None:
    """Return the name and size of the one class that is set in `sizes`, or else `declared`."""
    given = [(name, size) for name, size in zip(ROBUST_CLASSES, sizes, strict=True) if size is not None]
    if len(given) > 1:
        raise QueryError(f"Choose one class of bounds, not {' and '.join(name for name, _ in given)}.")
    if not given and declared is None:
        return None
    name, size = given[0] if given else declared  # type: ignore[misc]
    if name in ("k", "bounded"):
        return name, check_factor(name, size)
    return name, arguments.check_number(name, size, 0, 1, closed=True)


def check_factor(name: str, size: object) -> float:
    """Validate the size of a density ratio class."""
    return arguments.check_number(name, size, 1, _MAX_K, closed=True)


class CredalSet:
    def __init__(self, posterior: Posterior, name: str, size: float) -> None:
        self.name, self.size = name, size
        self.is_exact = posterior.error == 0
        self.accuracy = 1e-12 if self.is_exact else posterior.tol / 10
        self._refinements: dict[Posterior, CredalSet] = {}
        self.posterior = posterior
        self._evidence_probability = 1.0 if self.name == "k" else _compute_evidence_probability(posterior)
        self.neighbourhood = build_neighbourhood(self.name, self.size, self._evidence_probability)

    @property
    def note(self) -> str:
        """The reason why the bounds are vacuous, or an empty string."""
        if getattr(self.neighbourhood, "fraction", 0) < 1:
            return ""
        if self.size == 1:
            cause = "it lets the whole model be replaced"
        elif self.posterior.solution.has_density:
            cause = (
                "an exact value of a continuous node has probability 0, so any added mass outweighs it. "
                'Give that observation as a range, such as "1.4..1.6", or use k'
            )
        else:
            cause = (
                f"the evidence has probability {self._evidence_probability:.3g}, "
                "so the mass that may move outweighs it. Use a smaller size, or k"
            )
        return f"{self.name}={self.size:g} allows every possible answer: {cause}."

    def estimate_gain(self, shift: float) -> float:
        """Estimate the factor on the posterior's error in a bound that is `shift` from the point estimate."""
        return 1 + self.neighbourhood.error_amplification * shift

    def refine(self, gain: float, tail: float) -> CredalSet:
        """Return this class on a posterior that is accurate enough for `gain` and `tail`; possibly `self`."""
        refined = self.posterior
        if not self.is_exact and self.neighbourhood.error_amplification:
            refined = self.posterior.refine_for_bounds(gain, tail)
        if refined is not self.posterior and refined not in self._refinements:
            self._refinements[refined] = CredalSet(refined, self.name, self.size)
        return self._refinements.get(refined, self)

    def compute_feasible_values(self, variable: Variable) -> ValueSet:
        """Return the numbers that a node can take for any entries of the tables."""
        feasible, values = self._feasible_sets.compute(variable.name), get_state_values(variable)
        if values is None:
            return feasible
        states = np.flatnonzero(feasible.compute_distance(np.arange(len(values))) == 0)
        if variable.intervals:
            return ValueSet.from_ranges(variable.intervals[state] for state in states)
        return ValueSet.from_points(np.array(values)[states])

    def bound_probabilities(self, p: np.ndarray, complement: np.ndarray) -> np.ndarray:
        """Return (2, event_count): the lower and the upper probabilities."""
        return np.array(
            [self.neighbourhood.compute_lower(p, complement), self.neighbourhood.compute_upper(p, complement)]
        )

    def bound_states(self, variable: Variable) -> dict[str, tuple[float, float]]:
        states, (starts, all_pairs) = variable.states or (), self._state_bounds
        pairs = all_pairs[starts[variable.name] : starts[variable.name] + len(states)]
        if not self.neighbourhood.preserves_support:
            ends = np.array(pairs).T
            self._feasible_sets.compute(variable.name).apply_to_bounds(ends, np.arange(len(states)))
            pairs = list(zip(*ends.tolist(), strict=True))
        return dict(zip(states, pairs))  # noqa: B905  (the keyword doubles the cost)

    @cached_property
    def _feasible_sets(self) -> FeasibleSets:
        return FeasibleSets(self.posterior.build_engine_query())

    @cached_property
    def _state_bounds(self) -> tuple[dict[str, int], list[tuple[float, float]]]:
        """Each target's offset in a list of the bounds of all states, and that list."""
        starts, ends, gain = self._bound_all_states()
        if (refined := self.refine(gain, 1)) is not self:
            starts, ends, _ = refined._bound_all_states()
        return starts, list(zip(*ends.tolist(), strict=True))

    def _bound_all_states(self) -> tuple[dict[str, int], np.ndarray, float]:
        """Return the targets' offsets, the bounds (2, state_count) of all their states, and the gain."""
        results = self.posterior.solution.marginals
        tables = {name: result for name, result in results.items() if isinstance(result, np.ndarray)}
        sizes = list(map(len, tables.values()))
        starts = [0, *accumulate(sizes[:-1])]
        p = np.maximum(np.concatenate(list(tables.values())), 0.0)
        is_majority = p > 0.5
        others = np.add.reduceat(np.where(is_majority, 0.0, p), starts).repeat(sizes)
        ends = self.bound_probabilities(p, np.where(is_majority, others, 1 - p))
        gain = 1.0 if self.is_exact else self.estimate_gain(abs(ends - p).max())
        return dict(zip(tables, starts, strict=True)), ends, gain


def _compute_evidence_probability(posterior: Posterior) -> float:
    """Treat likelihood weights as the probabilities of one more observation, scaled to at most 1."""
    if posterior.solution.has_density:
        return 0.0
    query = posterior.query
    observations = [*query.evidence.values(), *(datum for v in query.variables.values() for datum in v.data)]
    excess = sum(
        math.log(max(1.0, *observation.weights))
        for observation in observations
        if isinstance(observation, Weighted)
    )
    return math.exp(min(posterior.log_evidence - excess, 0.0))
