"""An iteration for many rows of evidence. Its `masses` are those of the equal mixture of their posteriors."""

import math

import numpy as np

from finebayes.contraction import sweep
from finebayes.contraction.plan import build_plan
from finebayes.engines.mesh.program import ROW, Factor, Program
from finebayes.engines.mesh.refinement.iteration import MAX_ABSOLUTE_MASS, Iteration

_MIN_LOG_TOTAL = -350.0
"""The tables have one scale for all rows, so a row this far below the largest may have underflowed."""


class RowIteration(Iteration):
    """`run` also sets the attributes below, each with a leading axis for the rows. A failed row is NaN."""

    row_masses: dict[str, np.ndarray]
    row_log_evidence: np.ndarray
    row_leaks: np.ndarray
    row_factors: list[Factor]
    """The likelihoods that differ between rows."""

    def _contract(self, factors: list[Factor]) -> None:
        row, scopes = self._indices[ROW], self._scopes
        names = [name for name in self._requested if self._indices[name] != row]
        pairs = [(row, self._indices[name]) for name in names]
        ones = [np.ones((self._sizes[row], self._sizes[index])) for _, index in pairs]
        log_totals, joints = sweep.compute_adjoints(
            build_plan([*scopes, *pairs], self._sizes, (), kept=[row]), self._tables + ones, len(ones)
        )
        log_evidence, count = log_totals, self._count_informed_tables()
        if count < len(scopes):
            plan = build_plan(scopes[:count], self._sizes, (), kept=[row])
            log_evidence, _ = sweep.compute_adjoints(plan, self._tables[:count], 0)
        self.log_total = float(np.fmax.reduce(log_totals))
        is_valid = log_totals > self.log_total + _MIN_LOG_TOTAL
        self.row_factors = [factor for factor in factors if ROW in factor.scope and factor.logs is not None]
        self.row_leaks = np.abs(log_totals - log_evidence)
        log_scale = sum(factor.log_scale for factor in factors)
        self.row_log_evidence = np.where(is_valid, log_evidence + log_scale, math.nan)
        self.row_masses = {
            name: joint / joint.sum(axis=1, keepdims=True) for name, joint in zip(names, joints, strict=True)
        }
        self.row_masses |= {name: np.eye(self._sizes[row]) for name in self._requested if name not in names}
        # A row whose polynomials oscillate would add noise to the meshes of all.
        for masses in self.row_masses.values():
            is_valid &= np.abs(masses).sum(axis=1) < MAX_ABSOLUTE_MASS
        if not is_valid.any():
            self.log_total = -math.inf
        self.masses = {
            name: masses[is_valid].sum(axis=0) / is_valid.sum() for name, masses in self.row_masses.items()
        }
        self.log_evidence, self.leak = self.log_total, 0.0
        prior = max(index for index, scope in enumerate(scopes) if scope == (row,))
        self._tables[prior] = np.where(is_valid, np.exp(self.log_total - log_totals), 0.0)


def select_iteration_type(program: Program) -> type[Iteration]:
    return RowIteration if ROW in program.unknowns else Iteration
