"""Build and validate conditional probability tables from flat lists of numbers."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from finebayes.errors import ModelError
from finebayes.frontend.definition import MAX_PARENTS
from finebayes.spelling import suggest_name

MAX_ENTRIES = 50_000_000
"""The limit on the total size of a file's tables, including rows that the file only implies."""


def parse_numbers(node: str, tokens: Sequence[str]) -> np.ndarray:
    try:
        return np.array(tokens, dtype=float)
    except ValueError as error:
        token = str(error).partition(": ")[2][:40]
        raise ModelError(
            f"The definition of node {node!r} contains {token}, which is not a number. "
            "Write numbers like 0.25."
        ) from None


def declare_node[T](declared: dict[str, T], node: str, value: T, problem: str = "is declared twice") -> None:
    """Set `declared[node]`. If it is already set, raise an error that states `problem`."""
    if node in declared:
        raise ModelError(f"Node {node!r} {problem}. Remove or rename one of the two.")
    declared[node] = value


def check_declared(node: str, parents: Sequence[str], declared: Mapping[str, object]) -> None:
    for name in (node, *parents):
        if name not in declared:
            raise ModelError(
                f"The definition of node {node!r} refers to {name!r}, which is not declared."
                + (suggest_name(name, declared) or " Declare it.")
            )


class TableBudget:
    """Enforces `MAX_ENTRIES` and `MAX_PARENTS` before a file's tables are allocated."""

    def __init__(self, states: Mapping[str, Sequence[str]]) -> None:
        self.states, self.entry_count = states, 0

    def reserve_shape(self, node: str, parents: Sequence[str]) -> tuple[int, ...]:
        """Count a table against the limits, and return its shape: (*parent state counts, state count)."""
        check_declared(node, parents, self.states)
        shape = tuple([len(self.states[name]) for name in (*parents, node)])
        if 0 in shape:
            raise ModelError(f"Node {(*parents, node)[shape.index(0)]!r} has no states. List them.")
        self.entry_count += math.prod(shape)
        if self.entry_count > MAX_ENTRIES or len(parents) > MAX_PARENTS:
            raise ModelError(
                f"The table of node {node!r} exceeds a limit: {MAX_PARENTS} parents per table, and "
                f"{MAX_ENTRIES:,} entries in all of a file's tables. Give the node fewer parents."
            )
        return shape


def reshape_table(node: str, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Reshape `values` in row-major order, with an error that names the node if the size is wrong."""
    if values.size != math.prod(shape):
        raise ModelError(
            f"The table of node {node!r} has {values.size} entries, but its states and its parents' "
            f"need {math.prod(shape)} ({' x '.join(map(str, shape))}). Correct the table or the states."
        )
    return values.reshape(shape)


def parse_table(node: str, tokens: Sequence[str], shape: tuple[int, ...]) -> np.ndarray:
    """Parse a flat table in row-major order."""
    return reshape_table(node, parse_numbers(node, tokens), shape)


def normalise_rows(weights: np.ndarray) -> np.ndarray:
    """Scale each row to sum to 1. A row without a positive finite sum is left for validation to reject."""
    with np.errstate(all="ignore"):
        totals = weights.sum(axis=-1, keepdims=True)
        return weights / np.where((totals > 0) & np.isfinite(totals), totals, 1.0)


def make_uniform_table(shape: tuple[int, ...]) -> np.ndarray:
    return np.broadcast_to(1 / shape[-1], shape)
