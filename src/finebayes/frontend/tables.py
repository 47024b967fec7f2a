"""Check and rescale tables of probabilities."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from finebayes.distributions.finite import ROW_SLACK
from finebayes.errors import ModelError
from finebayes.frontend.states import as_text, describe_unknown_state, find_state

type Axis = tuple[str, tuple[str, ...]]
"""A node and its states."""


def format_condition(choices: Iterable[tuple[str, str]]) -> str:
    """Describe the parents' states that select a row or a case, for an error message."""
    text = ", ".join(f"{parent} = {state}" for parent, state in choices)
    return f" for {text}" if text else ""


def normalize_table(table: np.ndarray, axes: Sequence[Axis], condition: str = "") -> np.ndarray:
    """Validate `table` and normalise its rows. `axes` has the parents, then the node itself."""
    shape = tuple([len(states) for _, states in axes])
    if table.shape != shape:
        raise ModelError(
            f"Its table has the shape {table.shape}, but needs {shape}: one level of lists for each of "
            f"{', '.join(name for name, _ in axes)}, in that order."
        )
    sums = np.add.reduce(table, -1, keepdims=True)
    if table.min() >= 0 and abs(sums - 1).max() <= ROW_SLACK:
        return table / sums
    is_valid = (abs(sums[..., 0] - 1) <= ROW_SLACK) & (table >= 0).all(-1)
    index = np.unravel_index(np.argmin(is_valid), is_valid.shape)
    condition = condition or format_condition(
        (name, states[i]) for (name, states), i in zip(axes, index, strict=False)
    )
    row = table[index]
    if not (row >= 0).all():
        raise ModelError(f"The row{condition} has {row[~(row >= 0)][0]:g}. Give probabilities from 0 to 1.")
    raise ModelError(f"The row{condition} sums to {row.sum():.6g}. Make it sum to 1, within 0.01.")


def list_by_state(level: Any, axis: Axis, condition: str) -> Sequence[Any]:
    """One entry for each state, from a list in their order or a mapping by their names."""
    node, states = axis
    if isinstance(level, list):
        if len(level) != len(states):
            raise ModelError(
                f"The list{condition} has {len(level)} entries, but {node!r} has {len(states)} states. "
                "Give one for each state. Inside [] or {} in YAML, quote a formula with a comma."
            )
        return level
    if not isinstance(level, Mapping):
        raise ModelError(f"A single value is given{condition}. Give one for each state of {node!r}.")
    indices = {state: index for index, state in enumerate(states)}
    entries: dict[int, Any] = {}
    for key, entry in level.items():
        index = indices[key] if key in indices else find_state(states, key)
        if index is None:
            raise ModelError(describe_unknown_state(node, states, key))
        if index in entries:
            raise ModelError(f"{node} = {as_text(key)} is given twice{condition}. Keep one.")
        entries[index] = entry
    for index, state in enumerate(states):
        if index not in entries:
            raise ModelError(
                f"Nothing is given for {node} = {state}{condition.replace(' for', ' with', 1)}. Add it."
            )
    return [entries[index] for index in range(len(states))]


def build_noisy_max_table(effect: np.ndarray) -> np.ndarray:
    """Return the table of min(previous state, a draw from `effect`), over state indices.

    `effect` is (cause_count, state_count), and the result (state_count, cause_count, state_count).
    """
    index = np.arange(effect.shape[-1])
    upper_sums = np.cumsum(effect[:, ::-1], axis=1)[:, ::-1]
    previous = index[:, np.newaxis, np.newaxis]
    return np.where(index < previous, effect, np.where(index == previous, upper_sums, 0.0))
