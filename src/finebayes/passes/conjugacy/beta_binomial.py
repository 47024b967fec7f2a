"""The beta-binomial distribution: the marginal of a binomial count whose probability has a beta prior."""

# ruff: noqa: RUF012
import numpy as np
from scipy import special

from finebayes.distributions.family import Values, get_instance
from finebayes.distributions.integer import IntegerFamily
from finebayes.distributions.numerics import as_positive, clip, mask_outside
from finebayes.distributions.registry import FAMILIES


def _compute_log_multichoose(shape: Values, count: Values) -> Values:
    """Return log(Γ(shape + count) / (Γ(shape) count!)), without cancellation for a huge shape."""
    return -np.log(shape + count) - special.betaln(shape, count + 1)


class BetaBinomial(IntegerFamily):
    name = "BetaBinomial"
    parameters = ("n", "a", "b")
    support = ("0", "n")
    constraints = {"a": "a > 0", "b": "b > 0"}

    def compute_support(self, n: Values, a: Values, b: Values) -> tuple[Values, Values]:
        return 0.0, n

    def logpdf(self, x: Values, n: Values, a: Values, b: Values) -> Values:
        a, b, k = as_positive(a), as_positive(b), clip(x, 0.0, n)
        return (
            mask_outside(0.0, (x < 0) | (x > n))
            + _compute_log_multichoose(a, k)
            + _compute_log_multichoose(b, n - k)
            - _compute_log_multichoose(a + b, n)
        )

    def cdf(self, x: Values, n: Values, a: Values, b: Values) -> Values:
        return sum(np.exp(self.logpdf(float(k), n, a, b)) * (k <= x) for k in range(int(np.max(n)) + 1))

    def sf(self, x: Values, n: Values, a: Values, b: Values) -> Values:
        return self.cdf(n - np.floor(x) - 1, n, b, a)

    def approximate_quantile(self, z: Values, n: Values, a: Values, b: Values) -> Values:
        # Split z between the beta and the binomial stage, in proportion to their variances.
        variance_fraction = n / (n + a + b)
        probability = FAMILIES["Beta"].approximate_quantile(z * np.sqrt(variance_fraction), a, b)
        return FAMILIES["Binomial"].approximate_quantile(z * np.sqrt(1 - variance_fraction), n, probability)


BETA_BINOMIAL = get_instance(BetaBinomial)
