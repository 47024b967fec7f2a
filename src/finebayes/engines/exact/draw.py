"""Exact joint draws from the posterior of a network of tables."""

import math

import numpy as np

from finebayes.contraction.draws import draw_categorical, draw_states
from finebayes.engines.exact.conflict import build_conflict_error
from finebayes.engines.exact.layout import build_layout, check_memory
from finebayes.ir.graph import select_ancestors
from finebayes.ir.query import Query


def draw_exactly(
    query: Query, size: int, seed: int | np.random.Generator | None = None
) -> dict[str, np.ndarray]:
    """`size` independent draws of the targets, as indices of states.

    Only the ancestors of the evidence are contracted. The others are drawn from their own tables.
    """
    rng = np.random.default_rng(seed)
    layout = build_layout(query.select_relevant(), query.evidence)
    circuit = layout.build_circuit((), select_ancestors(layout.variables, layout.list_observed()))
    check_memory(circuit.plan.memory, query.budget.memory)
    states, logs = layout.encode_evidence(query.evidence)
    log_total, drawn = draw_states(circuit.plan, circuit.build_log_inputs(states, logs), size, rng, logs=True)
    if log_total == -math.inf:
        raise build_conflict_error(query, query.budget.memory)
    for variable, state in zip(circuit.fixed, states, strict=True):
        drawn[variable] = np.broadcast_to(state, size)
    for (*parents, variable), table in zip(layout.scopes, layout.tables, strict=True):
        if variable not in drawn:
            rows = np.zeros(size, np.intp)
            for parent in parents:
                rows = rows * layout.sizes[parent] + drawn[parent]
            choices = draw_categorical(table.reshape(-1, table.shape[-1]), rows, rng)
            drawn[variable] = choices.astype(np.min_scalar_type(table.shape[-1]))
    return {name: drawn[layout.indices[name]].astype(np.intp) for name in query.targets}
