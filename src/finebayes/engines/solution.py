"""What every engine returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from finebayes.marginals.distribution import Distribution


@dataclass(slots=True, eq=False)
class Solution:
    marginals: Mapping[str, np.ndarray | Distribution]
    """For each target: the probability of each state if it has states, else its distribution."""
    log_evidence: float
    error: float
    """The estimated error, in units where `tol` is the limit: converged means error <= tol."""
    method: str
    has_density: bool = False
    """Whether some observation or datum counted with its density, so that P(evidence) is 0."""
    rounds: int = 1
    states: Mapping[str, int] = field(default_factory=dict)
    """The number of states that each node had in the last round."""
    draws: int = 0
    limiting_node: str | None = None
    """The node that limits the accuracy."""
    obstacle: str = ""
    """If it did not converge: why, and what to change."""


def merge_solutions(solutions: Sequence[Solution], log_evidence: float) -> Solution:
    """One solution with the targets of all. The least accurate gives its error, method and advice."""
    methods = {solution.method for solution in solutions}
    return replace(
        max(solutions, key=lambda solution: solution.error),
        marginals={**solution.marginals for solution in solutions},
        log_evidence=log_evidence,
        method=next(method for method in ("sample", "flat", "mesh", "exact") if method in methods),
        has_density=any(solution.has_density for solution in solutions),
        rounds=max(solution.rounds for solution in solutions),
        states={**solution.states for solution in solutions},
        draws=sum(solution.draws for solution in solutions),
    )
