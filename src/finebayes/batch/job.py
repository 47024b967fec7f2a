"""Evaluate one query for many rows of evidence."""

import math
import pickle
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from finebayes.batch.columns import Block
from finebayes.engines.exact.row_solver import EvidenceColumn, RowSolver, is_always_exact
from finebayes.errors import FinebayesError, UnsuitedError
from finebayes.frontend.build import build_model
from finebayes.frontend.evidence import parse_evidence
from finebayes.frontend.model import Model
from finebayes.ir.evidence import Observation
from finebayes.ir.graph import select_ancestors
from finebayes.marginals.states import compute_state_moments
from finebayes.queries.infer import build_query, infer
lazy from finebayes.inference.rows import solve_rows

type Row = Mapping[str, Any] | str
"""Either evidence, or the error message of a malformed row."""

NOT_CONVERGED_PREFIX = "Not converged: "
_MAX_VECTORIZED_OPERATIONS = 3e8
"""Above this many operations per row, planning for each row's own evidence is likely to be faster."""


class Results(NamedTuple):
    """The results of consecutive rows."""

    values: np.ndarray
    """Shape (header_count, row_count). A row that failed is NaN."""
    problems: dict[int, str]
    """The message of each row that failed or did not converge, by row index."""

    @property
    def row_count(self) -> int:
        return self.values.shape[1]


class ParsedBlock(NamedTuple):
    """A block whose cells have been parsed into observations."""

    row_count: int
    columns: dict[str, EvidenceColumn]
    """The observations of each node, with the scenario's observation in empty cells."""
    problems: dict[int, str]
    """The error message of each row that has an invalid cell, by row index."""


class Job:
    """A model and the `options` of `Network.infer`. A worker process builds a pickled job's model once."""

    def __init__(self, model: Model, options: Mapping[str, Any]) -> None:
        self.base_model = model
        self.model, self.query = build_query(model, None, **options)
        self.options = {**options, "targets": self.query.targets}
        self.headers = [header for name in self.query.targets for header in self._list_headers(name)]
        self.headers.append("log_evidence")
        self._cached_solver: tuple[object, RowSolver | None] = None, None

    def __reduce__(self) -> tuple[Any, ...]:
        return _deserialize_job, (self._serialized,)

    @cached_property
    def _serialized(self) -> bytes:
        return pickle.dumps((self.base_model.spec, self.options))

    def _list_headers(self, name: str) -> list[str]:
        variable = self.model.variables[name]
        moments = [f"{name}.mean", f"{name}.sd"] if variable.states is None or variable.values else []
        return [f"{name}={state}" for state in variable.states or ()] + moments

    def prepare_vectorized(self, block: Block) -> ParsedBlock | None:
        """Parse `block` for `solve_vectorized`, or return None if its rows must be solved separately."""
        variables, names = self.model.variables, (*block.columns, *self.query.targets)
        if self.options.get("method") == "sample" or any(variables[name].table is None for name in names):
            return None
        parsed = self._parse_block(block)
        return parsed if self._get_solver(parsed.columns, block.row_count) else None

    def solve_vectorized(self, parsed: ParsedBlock) -> Results:
        """Solve all rows in one pass of the exact engine."""
        row_count, columns, problems = parsed
        solver = self._get_solver(columns, row_count)
        assert solver is not None
        log_evidence, marginals, conflicts = solver.solve(columns, row_count)
        values = self._stack_values(marginals, log_evidence)
        problems = {row: message for message, rows in conflicts.items() for row in rows.tolist()} | problems
        if problems:
            values[:, list(problems)] = math.nan
        return Results(values, problems)

    def _parse_block(self, block: Block) -> ParsedBlock:
        defaults = self.query.evidence
        problems = dict(block.row_errors)
        columns = {
            name: EvidenceColumn([defaults[name]], np.zeros(block.row_count, np.intp)) for name in defaults
        }
        for name, (values, codes) in block.columns.items():
            observations: list[Observation | None] = [defaults.get(name)] * len(values)
            errors = {}
            for code, value in enumerate(values):
                try:
                    if value is not None:
                        observations[code] = parse_evidence(self.model, {name: value})[name]
                except FinebayesError as error:
                    errors[code] = str(error)
            if errors:
                for row in np.isin(codes, list(errors)).nonzero()[0].tolist():
                    problems.setdefault(row, errors[codes[row]])
            # With far more distinct cells than states, many cells parse to the same observation.
            if len(observations) > 2 * len(self.model.variables[name].states or ()) + 1:
                new_codes = {observation: i for i, observation in enumerate(dict.fromkeys(observations))}
                codes = np.array([new_codes[observation] for observation in observations])[codes]
                observations = list(new_codes)
            if any(observations):
                columns[name] = EvidenceColumn(observations, codes)
        return ParsedBlock(block.row_count, columns, problems)

    def _get_solver(self, columns: Mapping[str, EvidenceColumn], row_count: int) -> RowSolver | None:
        key = tuple(columns), tuple(name for name, column in columns.items() if is_always_exact(column))
        cached_key, solver = self._cached_solver
        if key != cached_key:
            variables, targets = self.model.variables, self.query.targets
            relevant = select_ancestors(
                variables, [*targets, *columns, *(n for n, v in variables.items() if v.data)]
            )
            try:
                solver = RowSolver(relevant, targets, *key, self.query.budget.memory, row_count)
            except UnsuitedError:
                solver = None
            if solver and solver.circuit.plan.operations > _MAX_VECTORIZED_OPERATIONS:
                solver = None
            self._cached_solver = key, solver
        return solver

    def solve_shared(self, rows: Sequence[Row]) -> tuple[np.ndarray, np.ndarray]:
        """Solve the rows that can share meshes. Returns all rows' values, and a mask of the solved ones."""
        values, is_solved = np.full((len(self.headers), len(rows)), math.nan), np.zeros(len(rows), bool)
        if self.options.get("method", "auto") in ("auto", "mesh") and not self.model.linked:
            for indices, statistics in solve_rows(self.query, list(map(self._parse_row, rows))):
                values[:, indices], is_solved[indices] = self._stack_values(*statistics), True
        return values, is_solved

    def solve_separately(self, rows: Sequence[Row]) -> tuple[Results, float]:
        """Solve each row by itself, and return the results and the elapsed seconds."""
        start_time = time.perf_counter()
        values, problems = np.full((len(self.headers), len(rows)), math.nan), {}
        for index, row in enumerate(rows):
            if problem := row if isinstance(row, str) else self._solve_row(row, values[:, index]):
                problems[index] = problem
        return Results(values, problems), time.perf_counter() - start_time

    def _parse_row(self, row: Row) -> Mapping[str, Observation]:
        """An invalid row is left empty here. Solving it separately gives its error message."""
        with suppress(FinebayesError):
            if not isinstance(row, str):
                return parse_evidence(self.model, row, self.options.get("scenario"))
        return {}

    def _solve_row(self, evidence: Mapping[str, Any], values: np.ndarray) -> str:
        """Write one row's results to `values`, and return its problem, if any."""
        try:
            posterior = infer(self.base_model, evidence, **self.options)
            statistics: list[float] = []
            for marginal in posterior.values():
                if marginal.states is not None:
                    statistics += marginal.probs.values()
                if marginal.states is None or marginal.variable.values:
                    statistics += marginal.mean(), marginal.std()
            values[:] = [*statistics, posterior.log_evidence]
        except FinebayesError as error:
            return str(error)
        except Exception as error:  # an internal error in one row must not abort the other rows
            return f"finebayes failed on this row: {type(error).__name__}: {error}"
        return "" if posterior.converged else NOT_CONVERGED_PREFIX + posterior.report.advice

    def _stack_values(self, marginals: Mapping[str, np.ndarray], log_evidence: np.ndarray) -> np.ndarray:
        """Arrange the probabilities, or the mean and the sd, of each target in the order of `headers`."""
        parts = []
        for name in self.query.targets:
            parts.append(marginals[name])
            if (variable := self.model.variables[name]).values:
                mean, variance = compute_state_moments(variable, marginals[name])
                parts.append(np.array([mean, np.sqrt(variance)]))
        return np.concatenate([*parts, log_evidence[np.newaxis]])


@lru_cache(maxsize=2)
def _deserialize_job(serialized: bytes) -> Job:
    spec, options = pickle.loads(serialized)
    return Job(build_model(spec), options)
