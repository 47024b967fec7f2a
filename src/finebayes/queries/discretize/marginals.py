"""The prior and posterior marginals of a network's numeric nodes."""

from dataclasses import dataclass, replace

import numpy as np

from finebayes.analysis.support import SupportAnalysis
from finebayes.expressions.intervals import Range
from finebayes.marginals.distribution import DelegatingDistribution, Distribution
from finebayes.results.posterior import Posterior

_MAX_LISTED_VALUES = 20_000
"""An integer node with a wider range is discretised as a density, to keep its cells few."""
_CENTRAL_LEVELS = np.array([1e-3, 1 - 1e-3])
_MIN_TAIL = 1e-20
"""Limits the cost of resolving the prior where the posterior's central range lies."""


@dataclass(frozen=True, eq=False)
class NodeMarginals:
    prior: Distribution
    posterior: Distribution
    support: Range


def compute_node_marginals(posterior: Posterior) -> dict[str, NodeMarginals]:
    """Return the marginals of each target of `posterior`."""
    query, prior = posterior.query, posterior
    if query.evidence or any(variable.data for variable in query.variables.values()):
        without_data = {name: replace(variable, data=()) for name, variable in query.variables.items()}
        prior = posterior.solve_variant(variables=without_data, evidence={})
        # Improbable evidence moves the states into the prior's tails, which must then be accurate.
        central_ranges = {name: posterior[name].distribution.ppf(_CENTRAL_LEVELS) for name in posterior}
        priors = {name: prior[name].without_refinement() for name in posterior}
        tails = [
            min(priors[name].cdf(high), priors[name].sf(low)) for name, (low, high) in central_ranges.items()
        ]
        if min(tails, default=1) < query.tail / 100 and prior.method == "mesh":
            refined = prior.solve_variant(tail=max(min(tails) / 1e4, _MIN_TAIL))
            prior = refined if refined.converged else prior
    supports, marginals = SupportAnalysis(query.variables).cover(*posterior).ranges, {}
    for name in posterior:
        pair = [prior[name].distribution, posterior[name].distribution]
        if supports[name].integer and any(
            np.ptp(distribution.ppf(np.array([0.0, 1.0]))) > _MAX_LISTED_VALUES for distribution in pair
        ):
            pair = list(map(_IntegerDensity, pair))
        marginals[name] = NodeMarginals(pair[0], pair[1], supports[name])
    return marginals


def is_discrete(distribution: Distribution) -> bool:
    return bool(distribution.atoms()[1].sum() > 1 - 1e-9)


class _IntegerDensity(DelegatingDistribution):
    """An integer distribution, presented as a density that is uniform around each value."""

    def atoms(self) -> tuple[np.ndarray, np.ndarray]:
        return np.empty(0), np.empty(0)

    def pdf(self, x: np.ndarray) -> np.ndarray:
        return self.cdf(x + 0.5) - self.cdf(x - 0.5)
