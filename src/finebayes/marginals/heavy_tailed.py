"""Report the moments that a power tail makes infinite or undefined."""

import math

from finebayes.marginals.distribution import DelegatingDistribution, Distribution


def apply_tail_indices(distribution: Distribution, indices: tuple[float, float]) -> Distribution:
    """`indices` has the lowest order at which a moment diverges, for the lower and for the upper tail."""
    return distribution if min(indices) > 2 else _HeavyTailedDistribution(distribution, indices)


class _HeavyTailedDistribution(DelegatingDistribution):
    def __init__(self, base: Distribution, indices: tuple[float, float]) -> None:
        super().__init__(base)
        self.indices = indices

    def mean(self) -> float:
        below, above = (math.inf if index <= 1 else 0.0 for index in self.indices)
        return float(self.base.mean()) - below + above

    def var(self) -> float:
        return math.inf if math.isfinite(self.mean()) else math.nan
