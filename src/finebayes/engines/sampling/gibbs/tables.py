"""A discrete network and its evidence as one product of tables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from finebayes.contraction.ordering import Scope
from finebayes.engines.exact.layout import compute_data_log_likelihood, get_table
from finebayes.ir.evidence import Observation, compute_state_likelihood
from finebayes.ir.variable import Variable


@dataclass(frozen=True, eq=False)
class Tables:
    """The variables that are still free are numbered, parents first. Each scope is increasing."""

    indices: dict[str, int]
    fixed: dict[str, int]
    sizes: list[int]
    scopes: list[Scope]
    arrays: list[np.ndarray]
    log_constant: float

    @cached_property
    def incident_tables(self) -> list[list[int]]:
        """For each variable, the tables that hold it."""
        incident: list[list[int]] = [[] for _ in self.sizes]
        for table, scope in enumerate(self.scopes):
            for variable in scope:
                incident[variable].append(table)
        return incident

    @property
    def dtype(self) -> np.dtype:
        return np.min_scalar_type(max(self.sizes, default=1))

    def get_flat_index(
        self, scope: Sequence[int], states: Mapping[int, np.ndarray] | np.ndarray
    ) -> np.ndarray:
        """The flat index of the states of some variables."""
        row = states[scope[0]].astype(np.intp) if scope else np.zeros(1, np.intp)
        for variable in scope[1:]:
            row *= self.sizes[variable]
            row += states[variable]
        return row


def build_tables(variables: Mapping[str, Variable], evidence: Mapping[str, Observation]) -> Tables:
    likelihoods = {
        name: compute_state_likelihood(observation, get_table(variables[name]).shape[-1])
        for name, observation in evidence.items()
    }
    fixed = {name: int(row.argmax()) for name, row in likelihoods.items() if np.count_nonzero(row) == 1}
    indices = {name: index for index, name in enumerate(name for name in variables if name not in fixed)}
    scopes, arrays, log_constant = [], [], 0.0
    for name, variable in variables.items():
        names, logs = (*variable.parents, name), np.log(get_table(variable) * likelihoods.get(name, 1.0))
        if variable.data:
            logs = logs + compute_data_log_likelihood(variable)[..., np.newaxis]
        logs = logs[tuple(fixed.get(member, slice(None)) for member in names)]
        scope = [indices[member] for member in names if member not in fixed]
        log_constant += (peak := float(logs.max()))
        if scope and peak > -math.inf:
            scopes.append(tuple(sorted(scope)))
            arrays.append(np.exp(logs - peak).transpose(np.argsort(scope)))
    sizes = [get_table(variables[name]).shape[-1] for name in indices]
    return Tables(indices, fixed, sizes, scopes, arrays, log_constant)


def draw_categorical(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For weights (states, n), a state for each column."""
    if len(weights) == 2:
        return (weights[0] <= rng.random(weights.shape[1]) * (weights[0] + weights[1])).view(np.uint8)
    edges = weights.copy()
    for state in range(1, len(edges)):
        edges[state] += edges[state - 1]
    return (edges[:-1] <= rng.random(edges.shape[1]) * edges[-1]).sum(axis=0, dtype=np.uint16)
