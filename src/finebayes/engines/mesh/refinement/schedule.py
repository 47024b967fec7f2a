"""The resolution of each iteration. Iterations differ in order, edges and range, so their errors do too."""

import math
from dataclasses import dataclass

from finebayes.engines.mesh.refinement.size_function import Resolution


@dataclass(frozen=True)
class ResolutionSchedule:
    tol: float
    unknowns: int
    flat: bool
    starts_finer: bool = True
    """Whether to start finer, which saves an iteration where interpreter overhead dominates the cost."""

    def get_resolution(self, level: int) -> Resolution:
        cutoff = 1e-4 * self.tol / (1 + self.unknowns / 50) / 10 ** min(level, 3)
        if self.flat:
            return Resolution(1, 16 if level == 0 else 6, self.tol, cutoff)
        digits = min(max(-math.log10(self.tol), 2), 8)
        order = round(digits + 3) + self.starts_finer + min(level, 2 + level % 2)
        cells = (digits + 3 + 1.5 * self.starts_finer) * 1.12**level
        accuracy = self.tol / 2**level
        if level < 2:
            return Resolution(order, cells, accuracy, cutoff)
        # The first two disagreed. Errors may accumulate along a chain, or decay more slowly than estimated.
        return Resolution(order, cells, accuracy / math.sqrt(self.unknowns), cutoff, kept=0.7)
