"""How an answer was reached."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from finebayes.engines.solution import Solution
from finebayes.errors import ConvergenceWarning

if TYPE_CHECKING:
    from finebayes.results.posterior import Posterior


@dataclass(frozen=True)
class Report:
    method: str
    error: float
    tol: float
    rounds: int
    states: Mapping[str, int]
    """The count of states that each node had in the last round."""
    draws: int
    limiting_node: str | None
    """The node that limits the accuracy."""
    advice: str
    """If the answer did not converge: where, why, and what to change. Otherwise empty."""
    seconds: float

    def __str__(self) -> str:
        parts = [f"method {self.method}"]
        if self.method != "exact":
            parts += [f"error {self.error:.2g} (tol {self.tol:g})", _format_count(self.rounds, "round")]
            if self.draws:
                parts.append(_format_count(self.draws, "draw"))
            elif self.states:
                parts.append(f"up to {_format_count(max(self.states.values()), 'state')} a node")
            if self.limiting_node:
                parts.append(f"limited by {self.limiting_node!r}")
        return ", ".join(parts) + (f"\n{self.advice}" if self.advice else "")


def format_advice(solution: Solution, tol: float, node: str | None) -> str:
    """What to tell a user whose answer did not converge."""
    location = f", at node {node!r}" if node else ""
    remedy = solution.obstacle or "Allow more seconds or memory, ask for fewer targets, or raise tol."
    return f"Not converged: the error is about {solution.error:.2g}, above tol={tol:g}{location}. {remedy}"


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def warn_if_unconverged(posterior: Posterior, stacklevel: int = 3) -> Posterior:
    """Warn of an answer that did not converge."""
    if not posterior.converged:
        warnings.warn(posterior.report.advice, ConvergenceWarning, stacklevel=stacklevel)
    return posterior
