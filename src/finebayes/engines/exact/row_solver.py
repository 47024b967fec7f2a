"""Exact posteriors for many rows of evidence on the same nodes."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from finebayes.analysis.conflicts import describe_conflict
from finebayes.contraction.probabilities import MIN_SAFE_TOTAL
from finebayes.contraction.rows import (
    RowTable,
    Table,
    estimate_bytes_per_row,
    find_unique_keys,
    group_equal_rows,
    run_row_sweep,
)
from finebayes.engines.exact.conditioning import is_conditioning_useful, select_conditioning_variables
from finebayes.engines.exact.conflict import find_conflict
from finebayes.engines.exact.layout import Layout, check_memory
from finebayes.errors import UnsuitedError
from finebayes.ir.evidence import Exactly, Observation, compute_state_likelihood
from finebayes.ir.graph import FactorGraph
from finebayes.ir.variable import Variable

_MAX_CHUNK_BYTES = 3e8
"""Larger chunks of rows are no faster, since they no longer fit any cache."""
_ROWS_PER_SWEEP = 200
"""Rows share most of their work: this many cost about as much as one query."""


class EvidenceColumn(NamedTuple):
    """One node's evidence in every row."""

    options: Sequence[Observation | None]
    """None stands for unobserved."""
    which: np.ndarray
    """The option of each row."""


class RowSolver:
    """Solves rows of evidence on the `observed` nodes, of which the `fixed` have a state in every row."""

    def __init__(
        self,
        variables: Mapping[str, Variable],
        targets: Sequence[str],
        observed: Sequence[str],
        fixed: Sequence[str],
        memory: float,
        row_count: int,
    ) -> None:
        self.targets, self.memory = targets, memory
        self.layout = Layout(variables, fixed, [name for name in observed if name not in fixed])
        self.free_targets = [name for name in targets if name not in fixed]
        self.circuit = self.layout.build_circuit(
            self.free_targets, sweep_count=1 + row_count / _ROWS_PER_SWEEP
        )
        check_memory(self.circuit.plan.memory, memory)
        sliced_count = sum(self.circuit.plan.entry_counts[: len(self.circuit.scopes)]) if fixed else 0
        self.chunk_length = max(
            1,
            int(
                min(_MAX_CHUNK_BYTES, memory)
                // (estimate_bytes_per_row(self.circuit.plan) + 8 * sliced_count)
            ),
        )

    def solve(
        self, columns: Mapping[str, EvidenceColumn], row_count: int
    ) -> tuple[np.ndarray, dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Return each row's log evidence, each target's (state_count, row_count) marginals, and conflicts.

        The conflicts map a message to the rows with that impossible evidence, whose marginals are
        undefined.
        """
        if row_count <= self.chunk_length and row_count <= math.prod(
            len(column.options) for column in columns.values()
        ):
            outputs = self._solve_in_chunks(columns, row_count)
        else:  # unique rows only, sorted so that the rows of a chunk share many patterns
            first, group_indices = group_equal_rows(
                ((which, len(options)) for options, which in columns.values()), row_count
            )
            outputs = self._solve_in_chunks(_select_rows(columns, first), len(first)).take(
                group_indices, axis=1
            )
        offsets = accumulate(
            (self.layout.sizes[self.layout.indices[name]] for name in self.targets), initial=0
        )
        marginals = {name: outputs[a:b] for name, (a, b) in zip(self.targets, pairwise(offsets), strict=True)}
        return outputs[-1], marginals, self._group_conflicts(columns, (outputs[-1] == -math.inf).nonzero()[0])

    def _solve_in_chunks(self, columns: Mapping[str, EvidenceColumn], row_count: int) -> np.ndarray:
        """`_solve_chunk` within the memory budget, using a conditioned solver where that is cheaper."""
        if is_conditioning_useful(self.circuit.plan, row_count) and (
            conditioned := self._build_conditioned_solver(columns, row_count)
        ):
            solver, row_mask = conditioned
            outputs = solver._solve_in_chunks(_select_rows(columns, row_mask), int(row_mask.sum()))
            if row_mask.all():
                return outputs
            rest = self._solve_in_chunks(_select_rows(columns, ~row_mask), row_count - outputs.shape[1])
            return np.hstack([outputs, rest])[:, np.argsort(np.argsort(~row_mask, kind="stable"))]
        if row_count <= self.chunk_length:
            return self._solve_chunk(columns, row_count)
        chunks = np.array_split(np.arange(row_count), -(-row_count // self.chunk_length))
        return np.hstack([self._solve_chunk(_select_rows(columns, chunk), len(chunk)) for chunk in chunks])

    def _build_conditioned_solver(
        self, columns: Mapping[str, EvidenceColumn], row_count: int
    ) -> tuple[RowSolver, np.ndarray] | None:
        """Return a cheaper solver that has more nodes fixed, and the mask of the rows that it accepts."""
        layout, names = self.layout, list(self.layout.variables)
        is_observed = {
            layout.indices[name]: np.array([isinstance(o, Exactly) for o in columns[name].options])[
                columns[name].which
            ]
            for name in layout.weighted
        }
        conditioned_variables, row_mask = select_conditioning_variables(
            self.circuit.plan, is_observed, row_count
        )
        if not conditioned_variables:
            return None
        fixed = [*layout.fixed, *(names[variable] for variable in conditioned_variables)]
        try:
            solver = RowSolver(
                layout.variables, self.targets, list(columns), fixed, self.memory, int(row_mask.sum())
            )
        except UnsuitedError:
            return None
        return (solver, row_mask) if solver.circuit.plan.operations < self.circuit.plan.operations else None

    @np.errstate(divide="ignore")
    def _solve_chunk(self, columns: Mapping[str, EvidenceColumn], row_count: int) -> np.ndarray:
        """Return (total state count + 1, row_count): the targets' marginals, then the log evidence."""
        tables, log_scale = self._build_inputs(columns, logs=False)
        totals, marginals = run_row_sweep(self.circuit.plan, tables, row_count)
        log_evidence = np.log(totals) + log_scale
        log_evidence[np.abs(log_evidence) < 1e-14] = 0.0  # rounding error in a row with no evidence
        if len(low_rows := (totals <= MIN_SAFE_TOTAL).nonzero()[0]):
            tables, log_scale = self._build_inputs(_select_rows(columns, low_rows), logs=True)
            totals, low_marginals = run_row_sweep(self.circuit.plan, tables, len(low_rows), logs=True)
            log_evidence[low_rows] = totals + log_scale
            for marginal, low_marginal in zip(marginals, low_marginals, strict=True):
                marginal[:, low_rows] = low_marginal
        by_name = dict(zip(self.free_targets, marginals, strict=True))
        for name in set(self.targets).difference(by_name):
            size = self.layout.sizes[self.layout.indices[name]]
            by_name[name] = np.equal.outer(np.arange(size), _get_states(columns[name]))
        return np.concatenate([*map(by_name.__getitem__, self.targets), log_evidence[np.newaxis]])

    def _build_inputs(
        self, columns: Mapping[str, EvidenceColumn], *, logs: bool
    ) -> tuple[list[Table], np.ndarray | float]:
        """Return the plan's inputs, and the log of the factor that was divided out of each row."""
        layout = self.layout
        tables: list = [np.log(table) for table in layout.tables] if logs else list(layout.tables)
        log_scale: np.ndarray | float = 0.0
        for name in layout.weighted:
            size, which = layout.sizes[layout.indices[name]], columns[name].which
            options = np.array(
                [
                    np.ones(size) if o is None else compute_state_likelihood(o, size)
                    for o in columns[name].options
                ]
            ).T
            if not logs and options.max() > 1:
                maxima = np.maximum(options.max(axis=0), 1.0)
                options, log_scale = options / maxima, log_scale + np.log(maxima)[which]
            tables.append(RowTable(np.log(options) if logs else options, which))
        for log in layout.data_log_likelihoods:
            maximum = max(float(log.max()), -1e300)
            tables.append(log - maximum if logs else np.exp(log - maximum))
            log_scale = log_scale + maximum
        states = {layout.indices[name]: _get_states(columns[name]) for name in layout.fixed}
        for i, scope in enumerate(self.circuit.scopes if states else ()):
            if not states.keys().isdisjoint(scope):
                tables[i] = _slice_table(tables[i], [states.get(variable) for variable in scope])
        return tables, log_scale

    def _group_conflicts(
        self, columns: Mapping[str, EvidenceColumn], rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Group impossible rows by conflict. Each is searched for once, then matched in the other rows."""
        rows_by_reason: dict[str, np.ndarray] = {}
        while len(rows):
            row = {name: column.options[column.which[rows[0]]] for name, column in columns.items()}
            evidence = {name: observation for name, observation in row.items() if observation is not None}
            graph = FactorGraph(self.layout.variables, evidence, ())
            names = find_conflict(graph, self.memory)
            has_conflict = np.ones(len(rows), bool)
            for name in columns.keys() & names:
                has_conflict &= columns[name].which[rows] == columns[name].which[rows[0]]
            reason = describe_conflict(graph, names)
            rows_by_reason[reason] = np.concatenate(
                [rows_by_reason.get(reason, rows[:0]), rows[has_conflict]]
            )
            rows = rows[~has_conflict]
        return rows_by_reason


def is_always_exact(evidence: EvidenceColumn) -> bool:
    return all(isinstance(option, Exactly) for option in evidence.options)


def _select_rows(columns: Mapping[str, EvidenceColumn], rows: np.ndarray) -> dict[str, EvidenceColumn]:
    return {name: EvidenceColumn(options, which[rows]) for name, (options, which) in columns.items()}


def _get_states(evidence: EvidenceColumn) -> np.ndarray:
    """Return the state of each row of a column that `is_always_exact`."""
    return np.array([int(o.value) if isinstance(o, Exactly) else 0 for o in evidence.options])[evidence.which]


def _slice_table(table: np.ndarray, states: list[np.ndarray | None]) -> RowTable:
    """Index `table` by each row's state, on the axes whose item of `states` is not None."""
    axes = [axis for axis, state in enumerate(states) if state is not None]
    shape = [table.shape[axis] for axis in axes]
    keys = np.ravel_multi_index([state for state in states if state is not None], shape)
    patterns, which = find_unique_keys(keys, math.prod(shape))
    moved = np.moveaxis(table, axes, range(-len(axes), 0))
    return RowTable(moved.reshape(*moved.shape[: -len(axes)], -1).take(patterns, axis=-1), which)
