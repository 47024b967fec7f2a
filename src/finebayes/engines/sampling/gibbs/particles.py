"""Sequential Monte Carlo over the variables, guided by loopy belief propagation.

It gives the probability of the evidence, and states that agree with the evidence, spread over its modes.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from finebayes.contraction.ordering import Scope
from finebayes.contraction.product import build_broadcast
from finebayes.engines.sampling.context import Context, Task
from finebayes.engines.sampling.gibbs.tables import Tables, draw_categorical
from finebayes.engines.sampling.sobol import REPLICATES

_SWEEP_COUNT = 5
"""Few, as messages that circle a loop become overconfident."""
_MAX_PROPOSAL_SIZE = 1 << 12
"""Of the table that a variable is drawn from, unless its own is larger."""
_RESAMPLING_INTERVAL = 8


class _FilterStep(NamedTuple):
    given: Scope
    probabilities: np.ndarray
    """(own states, the states of `given`)."""
    log_increments: list[tuple[Scope, np.ndarray]]
    """Flat log weights, read once the variable is drawn."""


class Particles(NamedTuple):
    log_evidence: np.ndarray
    """(replicates,): the logs of unbiased estimates."""
    states: np.ndarray
    """(variables, replicates * kept), a replicate at a time."""


def propagate_beliefs(tables: Tables) -> list[dict[int, np.ndarray]]:
    """For each variable, the message from each of its tables. A zero in one proves a state impossible."""
    messages = [
        {table: np.ones(size) for table in table_indices}
        for table_indices, size in zip(tables.incident_tables, tables.sizes, strict=True)
    ]
    for sweep in range(_SWEEP_COUNT):
        for table in range(len(tables.scopes))[:: 1 if sweep % 2 else -1]:
            scope = tables.scopes[table]
            incoming = [
                _multiply_other_messages(messages[variable], table, tables.sizes[variable])
                for variable in scope
            ]
            for axis, variable in enumerate(scope):
                others = [x for other, row in enumerate(incoming) if other != axis for x in (row, [other])]
                messages[variable][table] = _normalize_message(
                    np.einsum(tables.arrays[table], range(len(scope)), *others, [axis])
                )
    return messages


def _multiply_other_messages(messages: dict[int, np.ndarray], table: int, size: int) -> np.ndarray:
    return reduce(
        lambda a, b: _normalize_message(a * b),
        (m for source, m in messages.items() if source != table),
        np.ones(size),
    )


def _normalize_message(row: np.ndarray) -> np.ndarray:
    """With a peak of 1, and safe from underflow."""
    return np.maximum(row / (row.max() or 1.0), 1e-30 * (row > 0))


class ParticleFilter:
    """Until all of a table's variables are drawn, it counts as its sum over the messages of the others."""

    def __init__(self, tables: Tables) -> None:
        self.tables, self.messages = tables, propagate_beliefs(tables)
        self.log_constant = tables.log_constant
        partial: list[list[np.ndarray]] = []  # of each table: with its first k variables drawn
        for table, scope in enumerate(tables.scopes):
            sums = [tables.arrays[table]]
            for variable in reversed(scope):
                sums.append(
                    sums[-1]
                    @ _multiply_other_messages(self.messages[variable], table, tables.sizes[variable])
                )
            partial.append(sums[::-1])
            self.log_constant += float(np.log(sums[-1]))
        self.steps = [self._build_step(variable, partial) for variable in range(len(tables.sizes))]
        self.last_read = list(range(len(self.steps)))
        for variable, step in enumerate(self.steps):
            for earlier in {*step.given, *(v for scope, _ in step.log_increments for v in scope)}:
                self.last_read[earlier] = variable

    def get_possible_states(self, variable: int) -> np.ndarray:
        return np.all(list(self.messages[variable].values()), axis=0)

    def _build_step(self, variable: int, partial: list[list[np.ndarray]]) -> _FilterStep:
        tables, sizes = self.tables, self.tables.sizes
        given: set[int] = set()
        parts: list[tuple[Scope, np.ndarray]] = []
        log_increments = []
        for table in tables.incident_tables[variable]:
            known = tables.scopes[table].index(variable)
            scope = tables.scopes[table][: known + 1]
            ratio = np.log(partial[table][known + 1]) - np.log(partial[table][known])[..., np.newaxis]
            if parts and math.prod(sizes[v] for v in given.union(scope)) > _MAX_PROPOSAL_SIZE:
                message = np.log(self.messages[variable][table])
                log_increments.append((scope, _mask_undefined(ratio - message).ravel()))
                scope, ratio = (variable,), message
            given.update(scope[:-1])
            parts.append((scope, _mask_undefined(ratio)))
        earlier = tuple(sorted(given))
        logs = sum(build_broadcast(scope, (variable, *earlier))(part) for scope, part in parts)
        logs = np.reshape(logs, (sizes[variable], -1))
        totals = np.logaddexp.reduce(logs, axis=0)
        return _FilterStep(
            earlier, np.exp(_mask_undefined(logs - totals)), [(earlier, totals), *log_increments]
        )

    def run(self, count: int, kept_count: int, context: Context) -> Task[Particles]:
        """With `count` particles in each replicate, of which `kept_count` are returned."""
        tables, n, rng = self.tables, count * REPLICATES, context.rng
        history = np.empty((len(self.steps), n if kept_count else 0), tables.dtype)
        active_states: dict[int, np.ndarray] = {}
        ancestors: dict[int, np.ndarray] = {}
        logs, log_evidence = np.zeros(n), np.full(REPLICATES, self.log_constant)
        for variable, (given, probabilities, log_increments) in enumerate(self.steps):
            row = np.broadcast_to(tables.get_flat_index(given, active_states), n)
            active_states[variable] = draw_categorical(probabilities.take(row, axis=1), rng)
            history[variable] = active_states[variable][: history.shape[1]]
            logs += log_increments[0][1].take(row)
            for scope, log_increment in log_increments[1:]:
                logs += log_increment.take(tables.get_flat_index(scope, active_states))
            if variable % _RESAMPLING_INTERVAL == 0:
                yield from context.spend(_RESAMPLING_INTERVAL * (2e4 + n * (15 + 8 * len(probabilities))))
                active_states = {
                    v: states for v, states in active_states.items() if self.last_read[v] > variable
                }
                weights, log_mean = _normalize_replicates(logs)
                if np.mean(weights * weights) > 1.5:
                    ancestors[variable] = chosen = _resample(weights, count, rng)
                    active_states = {v: states.take(chosen) for v, states in active_states.items()}
                    logs, log_evidence = np.zeros(n), log_evidence + log_mean
        weights, log_mean = _normalize_replicates(logs)
        chosen = _resample(weights, kept_count, rng)
        states = np.empty((len(self.steps), len(chosen)), tables.dtype)
        for variable in reversed(range(len(self.steps))):
            chosen = ancestors[variable].take(chosen) if variable in ancestors else chosen
            states[variable] = history[variable].take(chosen)
        return Particles(log_evidence + log_mean, states)


def _mask_undefined(logs: np.ndarray) -> np.ndarray:
    """What follows a step of probability 0 has no weight."""
    return np.where(logs < np.inf, logs, -np.inf)


def _normalize_replicates(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(replicates, count), with a mean of 1 in each row; and the log of each mean that was divided out."""
    logs = logs.reshape(REPLICATES, -1)
    peaks = logs.max(axis=1, keepdims=True)
    weights = np.where(peaks > -np.inf, np.exp(logs - peaks), 1.0)
    means = weights.mean(axis=1, keepdims=True)
    return weights / means, (peaks + np.log(means)).ravel()


def _resample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Systematic, within each replicate: the flat indices of `count` particles of each."""
    edges = weights.cumsum(axis=1)
    reached = np.floor(edges / edges[:, -1:] * count + rng.random((REPLICATES, 1))).clip(max=count)
    return np.repeat(np.arange(weights.size), np.diff(reached, axis=1, prepend=0).astype(np.intp).ravel())
