"""The posterior of one node."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from finebayes import arguments
from finebayes.analysis.support import get_supports
from finebayes.errors import QueryError
from finebayes.ir.variable import Variable
from finebayes.marginals.distribution import Distribution
from finebayes.marginals.parametric import ParametricDistribution
from finebayes.marginals.states import build_state_distribution, get_state_values
from finebayes.results.display import build_marginal_table, format_headline
from finebayes.results.lookup import ValueMap
from finebayes.spelling import format_names
lazy from finebayes.plots.marginal import plot_marginal
lazy from finebayes.results.bounds import Bounds, compute_breakdown
lazy from finebayes.results.serialization import serialize_marginal

if TYPE_CHECKING:
    from finebayes.results.posterior import Posterior

_REFINED_TAILS = (1e-4, 1e-6, 1e-8, 1e-10, 1e-12)
"""A query beyond `tail` is solved again at one of these. The fixed list makes it independent of others."""


class Marginal:
    """The posterior of one node. As in `scipy.stats`, a method takes a number or an array."""

    __slots__ = ("_distribution", "_refines_tails", "posterior", "result", "variable")
    _distribution: Distribution

    def __init__(
        self, posterior: Posterior, variable: Variable, result: Any, refines_tails: bool = True
    ) -> None:
        self.posterior = posterior
        self._refines_tails = refines_tails
        self.variable = variable
        self.result = result  # the probability of each state, or a Distribution

    def without_refinement(self) -> Marginal:
        """Return a view that never refines the posterior for a tail query, for plots and summaries."""
        return Marginal(self.posterior, self.variable, self.result, refines_tails=False)

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def label(self) -> str:
        """The name to display."""
        return self.posterior.model.spec.nodes[self.name].label or self.name

    @property
    def unit(self) -> str:
        return self.posterior.model.spec.nodes[self.name].unit

    @property
    def observed(self) -> bool:
        return self.name in self.posterior.query.evidence

    @property
    def states(self) -> tuple[str, ...] | None:
        return self.variable.states

    @property
    def numeric(self) -> bool:
        """Whether it has a mean and a CDF: it is a number, true or false, or has states with values."""
        return self.states is None or get_state_values(self.variable) is not None

    @property
    def kind(self) -> str:
        """One of "states", "integer", "points" (other point masses), "continuous" and "mixed"."""
        if self.states is not None:
            return "states"
        try:
            values, masses = self.atoms()
        except QueryError:  # too many to list
            return "integer"
        if masses.sum() < 1 - 1e-9:
            return "mixed" if len(values) else "continuous"
        return "integer" if np.isfinite(values).all() and (values == np.round(values)).all() else "points"

    @property
    def probs(self) -> dict[Any, float]:
        """The probability of each state, in order; or of each value of a discrete number."""
        if (states := self.variable.states) is not None:
            return dict(zip(states, self.result.tolist()))  # noqa: B905  (the keyword doubles the cost)
        if (kind := self.kind) in ("continuous", "mixed"):
            raise QueryError(
                f"Node {self.name!r} has a density, so it has no list of probabilities. "
                "Use cdf or sf for ranges, and atoms for point masses."
            )
        values, masses = self.atoms()
        keys = map(int, values.tolist()) if kind == "integer" else values.tolist()
        return ValueMap(zip(keys, masses.tolist(), strict=True), lambda _: 0.0)

    @property
    def distribution(self) -> Distribution:
        """Its distribution on the real line."""
        if self.variable.states is None:
            return self.result
        if not hasattr(self, "_distribution"):
            if get_state_values(self.variable) is None:
                has_intervals = self.posterior.model.spec.nodes[self.name].intervals
                remedy = "give its intervals finite ends" if has_intervals else "give the node `values`"
                raise QueryError(
                    f"Node {self.name!r} has states that are not numbers "
                    f"({format_names(self.variable.states)}). Use probs, or {remedy}."
                )
            self._distribution = build_state_distribution(self.variable, self.result)
        return self._distribution

    def mean(self) -> float:
        """NaN or infinite if it does not exist."""
        return float(self.distribution.mean())

    def var(self) -> float:
        """NaN or infinite if it does not exist."""
        return float(max(self.distribution.var(), 0.0))

    def std(self) -> float:
        return math.sqrt(self.var())

    def median(self) -> float:
        return self.ppf(0.5)

    def cdf(self, x: ArrayLike) -> Any:
        """P(X <= x)."""
        return arguments.apply_elementwise(partial(self._evaluate_tail, "cdf"), arguments.check_points(x))

    def sf(self, x: ArrayLike) -> Any:
        """P(X > x), accurate in the upper tail."""
        return arguments.apply_elementwise(partial(self._evaluate_tail, "sf"), arguments.check_points(x))

    def pdf(self, x: ArrayLike) -> Any:
        """The density, point masses left out."""
        return arguments.apply_elementwise(
            lambda points: np.maximum(self.distribution.pdf(points), 0.0), arguments.check_points(x)
        )

    def pmf(self, x: ArrayLike) -> Any:
        """P(X = x)."""
        values, masses = self.atoms()
        totals = np.append(masses, 0.0)

        def get_masses(points: np.ndarray) -> np.ndarray:
            first = values.searchsorted(points)
            return totals[first] * (values.searchsorted(points, side="right") > first)

        return arguments.apply_elementwise(get_masses, arguments.check_points(x))

    def ppf(self, q: ArrayLike) -> Any:
        """The smallest x with P(X <= x) >= q."""
        return arguments.apply_elementwise(
            partial(self._evaluate_tail, "ppf"), arguments.check_points(q, levels=True)
        )

    def interval(self, confidence: ArrayLike = 0.9) -> tuple[Any, Any]:
        """The range that holds this much probability, with equal tails."""
        level = arguments.check_points(confidence, levels=True)
        return self.ppf((1 - level) / 2), self.ppf((1 + level) / 2)

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        """The point masses: their values in increasing order, and their probabilities."""
        values, masses = self.distribution.atoms()
        return values.copy(), masses.copy()

    def edges(self) -> np.ndarray:
        """The edges of the mesh that it was computed on; empty if there was none."""
        return self.result.edges() if self.states is None else np.empty(0)

    def bounds(
        self,
        k: float | None = None,
        *,
        contamination: float | None = None,
        variation: float | None = None,
        bounded: float | None = None,
    ) -> Bounds:
        """The range of each result under model error. Name one class, unless the model file does.

        k: every probability of the joint distribution may be off by this factor, up to a common scale.
        contamination: this fraction of the joint distribution may be arbitrary.
        variation: the probability of every event may be off by this much.
        bounded: as k, with no common scale.
        """
        return self.posterior.build_bounds(self, (k, contamination, variation, bounded))

    def breakdown(
        self, threshold: float | None = None, *, state: object = None, quantile: float | None = None
    ) -> float:
        """The smallest k at which a conclusion can change.

        With `threshold`: the k at which the mean, the probability of `state`, or the `quantile` can reach
        it. Without: the k at which `state` (by default the mode) can tie with the most probable other
        state.
        """
        return compute_breakdown(self, threshold, state, quantile)

    def to_dict(self, bins: int = 24, **sizes: float | None) -> dict[str, Any]:
        """Plain data that strict JSON can hold, with bounds if a class is named or declared."""
        return serialize_marginal(
            self, arguments.check_count("bins", bins, 1, 10_000), self.posterior.build_credal_set(**sizes)
        )

    def plot(self, **options: Any) -> Any:
        """Draw it with Matplotlib."""
        return plot_marginal(self, **options)

    def _evaluate_tail(self, function: str, x: np.ndarray) -> np.ndarray:
        """`function` is "cdf", "sf" or "ppf". Entries beyond the posterior's `tail` come from a finer one."""
        posterior, is_quantile = self.posterior, function == "ppf"
        values = getattr(self.distribution, function)(x)
        values = values if is_quantile else values.clip(0.0, 1.0)
        is_exact = self.states is not None or isinstance(self.distribution, ParametricDistribution)
        if is_exact or not (self._refines_tails and posterior.converged and posterior.error):
            return values
        tail_probabilities = np.minimum(x, 1 - x) if is_quantile else values
        pending = tail_probabilities < posterior.resolved_tail
        if pending.any():
            low, high, _ = get_supports(posterior.query.variables).cover(self.name).ranges[self.name]
            pending &= tail_probabilities > 0 if is_quantile else (x < high) & (x >= low)
        for tail in _REFINED_TAILS:
            selected = pending & ((tail_probabilities >= tail) | (tail == _REFINED_TAILS[-1]))
            if tail < posterior.query.tail and selected.any():
                refined = posterior.refine(posterior.tol, tail, (self.name,))
                values[selected] = (
                    refined[self.name].without_refinement()._evaluate_tail(function, x[selected])
                )
                pending &= ~selected | (refined.converged & (tail_probabilities < refined.resolved_tail))
        return values

    def __repr__(self) -> str:
        return f"<{self.name}: {format_headline(self)}>"

    def _repr_html_(self) -> str:
        return build_marginal_table(self)._repr_html_()
