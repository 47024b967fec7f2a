"""Replace a link to a solved source with a statistic of its posterior, or with a draw from that posterior."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from finebayes.distributions.family import Family, Values
from finebayes.engines.solution import Solution
from finebayes.errors import ModelError, UnsuitedError
from finebayes.expressions.signatures import CATEGORICAL
from finebayes.expressions.tree import Call, Draw, Expr, Number, call
from finebayes.ir.variable import Variable
from finebayes.marginals.distribution import Distribution
from finebayes.marginals.states import build_state_distribution, get_state_values

_MAX_POINT_MASSES = 2000
"""Each point mass becomes one branch of a formula."""
_MIN_PROBABILITY = 1e-12
"""The smallest probability that `tol` covers. Smaller point masses are dropped."""
_NORMAL_SCORES = np.linspace(-7, 7, 225)


def build_link_value(link: Call, source: Variable, solution: Solution) -> Expr:
    posterior = solution.marginals[source.name]
    argument = next((arg.value for arg in link.args if isinstance(arg, Number)), math.nan)
    if isinstance(posterior, np.ndarray):
        if link.op == "marginal":
            return _build_categorical(posterior)
        if link.op == "probability_of":
            return Number(posterior[int(argument)])
        if get_state_values(source) is None:
            raise ModelError(f"{link.op}({source.node!r}) requires numeric states. Set the node's `values`.")
        posterior = build_state_distribution(source, posterior)
    if link.op == "marginal":
        return _build_draw(posterior, source)
    if link.op == "mode_of" and solution.method == "sample" and not len(posterior.atoms()[0]):
        raise UnsuitedError(
            f"The sampler cannot estimate mode_of({source.node!r}). Use method='mesh', or median_of."
        )
    value = _compute_statistic(link.op, posterior, argument)
    if not math.isfinite(value):
        raise ModelError(
            f"A link reads {link.op}({source.node!r}), which is not finite. Use median_of instead."
        )
    return Number(value)


def _compute_statistic(op: str, distribution: Distribution, argument: float) -> float:
    if op == "mean_of":
        return distribution.mean()
    if op in ("variance_of", "sd_of"):
        return distribution.var() if op == "variance_of" else math.sqrt(distribution.var())
    if op == "mode_of":
        return _find_mode(distribution)
    if op == "probability_of":
        values, masses = distribution.atoms()
        return float(masses[values == argument].sum())
    return float(distribution.ppf(np.array([0.5 if op == "median_of" else argument]))[0])


def _find_mode(distribution: Distribution) -> float:
    """Return the largest point mass if there is one, else the maximizer of the density by grid search."""
    values, masses = distribution.atoms()
    if len(values):
        return float(values[masses.argmax()])
    points = distribution.ppf(special.ndtr(np.linspace(-5, 5, 1001)))
    for _ in range(3):
        peak = int(distribution.pdf(points).argmax())
        points = np.linspace(points[max(peak - 1, 0)], points[min(peak + 1, len(points) - 1)], 101)
    return float(points[50])


def _build_categorical(probabilities: np.ndarray) -> Expr:
    return Draw(CATEGORICAL, tuple(map(Number, probabilities / probabilities.sum())))


def _build_draw(distribution: Distribution, source: Variable) -> Expr:
    values, masses = distribution.atoms()
    values, masses = values[masses > _MIN_PROBABILITY], masses[masses > _MIN_PROBABILITY]
    if not len(values):
        return Draw(_ContinuousPart(distribution), ())
    if len(values) > _MAX_POINT_MASSES:
        raise ModelError(
            f"A link reads the marginal of {source.node!r}, which has more than {_MAX_POINT_MASSES} point "
            "masses and too large a network to copy. Make it continuous, or link a statistic of it."
        )
    options: list[Expr] = list(map(Number, values))
    if (continuous_mass := 1 - masses.sum()) > _MAX_POINT_MASSES * _MIN_PROBABILITY:
        options, masses = (
            [*options, Draw(_ContinuousPart(distribution), ())],
            np.append(masses, continuous_mass),
        )
    return call("choose", _build_categorical(masses), *options)


class _ContinuousPart(Family):
    """The continuous part of a posterior distribution, normalized, as a family without parameters."""

    name = "marginal"
    parameters = ()

    def __init__(self, distribution: Distribution) -> None:
        self.distribution = distribution
        self.atoms, masses = distribution.atoms()
        self.cumulative_masses = np.append(0.0, masses.cumsum())
        """The total probability of the first 0, 1, 2, ... point masses."""
        self.total_mass = 1 - self.cumulative_masses[-1]
        self.cdf_at_atoms = self.cdf(self.atoms)
        low, high = self.ppf(np.array([0.0, 1.0])).tolist()
        self.quantiles = np.maximum.accumulate(self.ppf(special.ndtr(_NORMAL_SCORES)))
        self.support = (repr(low), repr(high))

    def logpdf(self, x: Values, *parameters: Values) -> Values:
        return np.log(np.maximum(_apply_elementwise(self.distribution.pdf, x), 0.0) / self.total_mass)

    def cdf(self, x: Values, *parameters: Values) -> Values:
        atom_mass = self.cumulative_masses[self.atoms.searchsorted(x, side="right")]
        return np.clip((_apply_elementwise(self.distribution.cdf, x) - atom_mass) / self.total_mass, 0.0, 1.0)

    def sf(self, x: Values, *parameters: Values) -> Values:
        atom_mass = (
            self.cumulative_masses[-1] - self.cumulative_masses[self.atoms.searchsorted(x, side="right")]
        )
        return np.clip((_apply_elementwise(self.distribution.sf, x) - atom_mass) / self.total_mass, 0.0, 1.0)

    def ppf(self, q: Values, *parameters: Values) -> Values:
        return _apply_elementwise(
            self.distribution.ppf,
            np.minimum(q * self.total_mass + self.cumulative_masses[self.cdf_at_atoms.searchsorted(q)], 1.0),
        )

    def isf(self, q: Values, *parameters: Values) -> Values:
        return self.ppf(1 - np.maximum(q, 1e-15))

    def approximate_quantile(self, z: Values, *parameters: Values) -> Values:
        return np.interp(z, _NORMAL_SCORES, self.quantiles)


def _apply_elementwise(method: Callable[[np.ndarray], np.ndarray], x: Values) -> Values:
    return method(np.ravel(x).astype(float)).reshape(np.shape(x))
