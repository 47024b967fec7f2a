"""Sensitivity of a posterior mean to each table entry, with the rest of its row scaled in proportion.

The probability of the evidence, D, and N = E[payoff; evidence] are both linear in one entry (Castillo,
Gutierrez and Hadi 1997). So their gradients, from one reverse sweep each, give N / D at every value of
every entry.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from finebayes.contraction.circuit import Circuit
from finebayes.engines.exact.conflict import build_conflict_error
from finebayes.engines.exact.layout import build_layout, check_memory
from finebayes.engines.exact.solve import get_prepared
from finebayes.ir.evidence import compute_state_likelihood
from finebayes.ir.query import Query
from finebayes.ir.variable import Variable
from finebayes.robustness.neighbourhoods import Ratio

_MIN_RELATIVE_SWING = 1e-13
"""A smaller change, relative to the mean, is rounding error."""


@dataclass(frozen=True, eq=False)
class TableSensitivity:
    """Each array has one item for each entry of the relevant tables, concatenated."""

    baseline: float
    entry: np.ndarray
    slope: np.ndarray
    """The derivative of the mean by the entry."""
    low: np.ndarray
    """The lower bound on the entry within a density ratio of k."""
    high: np.ndarray
    at_low: np.ndarray
    """The mean when the entry is `low`."""
    at_high: np.ndarray
    has_bar: np.ndarray
    """Whether the entry changes the mean, and is not the second of a two-state row."""
    variables: Sequence[Variable]
    starts: np.ndarray
    """The index of each variable's first entry."""

    def rank_entries(self, top: int | None = None) -> np.ndarray:
        """Return the indices of the `top` entries that have a bar, longest first."""
        indices = self.has_bar.nonzero()[0]
        order = -np.abs(self.at_high[indices] - self.at_low[indices])
        if top is not None and top < len(order):
            longest = np.sort(np.argpartition(order, top)[:top])
            indices, order = indices[longest], order[longest]
        return indices[np.argsort(order, kind="stable")]

    def locate_entry(self, flat_index: int) -> tuple[Variable, tuple[int, ...]]:
        """The variable of an entry, and the entry's index in its table."""
        variable_index = int(np.searchsorted(self.starts, flat_index, side="right")) - 1
        variable = self.variables[variable_index]
        assert variable.table is not None
        return variable, tuple(
            map(int, np.unravel_index(flat_index - self.starts[variable_index], variable.table.shape))
        )


def compute_table_sensitivity(query: Query, target: str, payoff: ArrayLike, k: float) -> TableSensitivity:
    """The sensitivity of the mean of `payoff`, which has a number for each state of `target`."""
    prepared = get_prepared(_PreparedCircuit, replace(query, targets=(target,)))
    layout, circuit, rows = prepared.layout, prepared.circuit, prepared.rows
    payoff = np.asarray(payoff, float)
    min_payoff, span = payoff.min(), float(np.ptp(payoff)) or 1.0

    states, logs = layout.encode_evidence(query.evidence)
    evidence_logs = [*logs, np.zeros(len(payoff))]
    log_total, _ = circuit.run(states, evidence_logs)
    if log_total == -math.inf:
        raise build_conflict_error(query, query.budget.memory)
    with np.errstate(divide="ignore"):
        payoff_logs = [*logs, np.log((payoff - min_payoff) / span)]
    # From here on D is 1, and the payoff runs from 0 to 1.
    d_gradient, n_gradient = (
        circuit.compute_derivatives(states, all_logs, log_total) for all_logs in (evidence_logs, payoff_logs)
    )
    target_slice = prepared.get_slice(target)
    mean = float(n_gradient[target_slice] @ rows.entry[target_slice])

    slope_d, slope_n = rows.compute_slopes(d_gradient), rows.compute_slopes(n_gradient)
    slope = slope_n - mean * slope_d
    ratio = Ratio(k * k)
    ends = [
        np.asarray(end(rows.entry, rows.complement)) for end in (ratio.compute_lower, ratio.compute_upper)
    ]
    steps = [end - rows.entry for end in ends]
    changes = [slope * step / (1 + slope_d * step) for step in steps]
    for name in layout.with_data:
        part = prepared.get_slice(name)
        centred = n_gradient[part] - mean * d_gradient[part]
        slope[part], changes[0][part], changes[1][part] = _compute_changes_with_data(
            layout.variables[name], d_gradient[part], centred, [step[part] for step in steps]
        )
    baseline = float(min_payoff + span * mean)
    at_low, at_high = (baseline + span * compute_change for compute_change in changes)
    has_bar = (np.abs(changes[1] - changes[0]) > _MIN_RELATIVE_SWING * mean) & rows.is_shown
    variables = list(layout.variables.values())
    return TableSensitivity(
        baseline,
        rows.entry,
        span * slope,
        ends[0],
        ends[1],
        at_low,
        at_high,
        has_bar,
        variables,
        prepared.starts,
    )


class _PreparedCircuit:
    def __init__(self, query: Query) -> None:
        self.layout = layout = build_layout(query.select_relevant(), query.evidence)
        scopes = [*layout.scopes, *layout.list_likelihood_scopes(), (layout.indices[query.targets[0]],)]
        self.circuit = Circuit(
            scopes, layout.sizes, layout.tables, [layout.indices[n] for n in layout.fixed], ()
        )
        check_memory(2 * self.circuit.memory, query.budget.memory)  # every adjoint is needed
        counts = np.array([table.size for table in layout.tables])
        self.starts = np.concatenate([[0], np.cumsum(counts)])
        self.rows = _TableRows(self.circuit.entries, np.repeat(layout.sizes, counts // layout.sizes))

    def get_slice(self, name: str) -> slice:
        variable_index = self.layout.indices[name]
        return slice(*self.starts[variable_index : variable_index + 2])


class _TableRows:
    """Rows of probabilities, concatenated."""

    def __init__(self, entry: np.ndarray, lengths: np.ndarray) -> None:
        self.entry = entry
        self.row = np.repeat(np.arange(len(lengths)), lengths)
        self.starts = np.cumsum(lengths) - lengths
        self.is_minor = entry <= 0.5
        self.complement = self.sum_others(entry)
        self.is_shown = np.ones(len(entry), bool)
        self.is_shown[self.starts[lengths == 2] + 1] = False
        self.certain_indices = (self.complement == 0).nonzero()[0]
        self.divisor = self.complement.copy()
        self.divisor[self.certain_indices] = np.maximum(lengths[self.row[self.certain_indices]] - 1, 1)

    def sum_rows(self, x: np.ndarray) -> np.ndarray:
        return np.add.reduceat(x, self.starts)

    def sum_others(self, x: np.ndarray) -> np.ndarray:
        """Sum `x` over the rest of each entry's row, without cancellation for an entry near 1."""
        return np.where(
            self.is_minor, self.sum_rows(x)[self.row] - x, self.sum_rows(x * self.is_minor)[self.row]
        )

    def compute_slopes(self, gradient: np.ndarray) -> np.ndarray:
        """Differentiate along a transfer of mass from the rest of the row (uniform, if that is all zero)."""
        others = self.sum_others(gradient * self.entry)
        others[self.certain_indices] = (
            self.sum_rows(gradient)[self.row[self.certain_indices]] - gradient[self.certain_indices]
        )
        return gradient - others / self.divisor


@np.errstate(divide="ignore", invalid="ignore", under="ignore")
def _compute_changes_with_data(
    variable: Variable, d_gradient: np.ndarray, centred: np.ndarray, steps: list[np.ndarray]
) -> tuple[np.ndarray, ...]:
    """Return the slopes, and the changes at both bounds, for the table of a variable with `data`.

    An entry then also changes the data's likelihood, which weights the terms that use its row.
    """
    assert variable.table is not None
    size = variable.table.shape[-1]
    count = variable.table.size // size
    rows = _TableRows(variable.table.ravel(), np.full(count, size))
    mass = rows.sum_rows(d_gradient * rows.entry)
    excess, row_masses = rows.sum_rows(centred * rows.entry), _TableRows(mass, np.array([count]))
    other_mass, other_excess = row_masses.complement[rows.row], row_masses.sum_others(excess)[rows.row]
    mass, excess = mass[rows.row], excess[rows.row]

    relative_slopes = []  # of each datum's likelihood
    for datum, multiplicity in Counter(variable.data).items():
        state_likelihoods = np.tile(compute_state_likelihood(datum, size), count)
        likelihood = rows.sum_rows(state_likelihoods * rows.entry)[rows.row]
        relative_slopes.append(
            (multiplicity, np.where(likelihood > 0, rows.compute_slopes(state_likelihoods) / likelihood, 0.0))
        )
    slope_d, slope = rows.compute_slopes(d_gradient), rows.compute_slopes(centred)

    def compute_change(step: np.ndarray) -> np.ndarray:
        log_factor = sum(
            multiplicity * np.log1p(step * relative_slope) for multiplicity, relative_slope in relative_slopes
        )
        row_weight, other_weight = np.exp(np.minimum(log_factor, 0)), np.exp(-np.maximum(log_factor, 0))
        row_weight = np.where(other_mass > 0, row_weight, 1.0)
        other_weight = np.where(mass > 0, other_weight, 1.0)
        numerator = row_weight * (excess + slope * step) + other_weight * other_excess
        return numerator / (row_weight * (mass + slope_d * step) + other_weight * other_mass)

    return slope + excess * sum(
        multiplicity * relative_slope for multiplicity, relative_slope in relative_slopes
    ), *map(compute_change, steps)
