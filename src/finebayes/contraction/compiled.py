"""Encode a plan as integer arrays for the Numba kernel, and decide when to load that kernel."""

import math
import threading
from collections.abc import Callable, Sequence

import numpy as np

from finebayes.contraction.ordering import Scope
from finebayes.contraction.plan import Plan
lazy from finebayes.contraction.kernel import run_sweep

_MIN_LOADING_WORK = 2e8
"""Operations of NumPy sweeps that take about half as long as importing Numba. A process that has repeated
this much work is likely to continue."""
_WORK_PER_INPUT = 1000
"""NumPy's call overhead for each input table, in operations."""
_MAX_RETAINED_ENTRIES = 8_000_000
"""Limits the workspace that each thread retains to 64 MB."""


class KernelLoader:
    """Imports the kernel after enough repeated sweeps. Its results are bit-identical to NumPy's."""

    def __init__(self) -> None:
        self.kernel: Callable[..., float] | None = None
        self.work = 0.0

    def record_sweep(self, plan: Plan) -> None:
        self.work += plan.operations + _WORK_PER_INPUT * plan.schedule.tree.input_count
        if self.work > _MIN_LOADING_WORK:
            try:
                self.kernel = run_sweep
            except ImportError, RuntimeError:  # Numba does not support this NumPy, or has no cache directory
                self.work = -math.inf


class _Workspace(threading.local):
    """A buffer that one thread's sweeps reuse, since page faults cost more than the arithmetic."""

    buffer = np.empty(0)

    def get_buffer(self, length: int) -> np.ndarray:
        if length > _MAX_RETAINED_ENTRIES:
            return np.empty(length)
        if length > len(self.buffer):
            self.buffer = np.empty(length)
        return self.buffer


KERNEL_LOADER, _WORKSPACE = KernelLoader(), _Workspace()


class CompiledSweep:
    """The arguments of `kernel.run_sweep`, which documents them, for one circuit.

    `scopes` has those of the inputs, including their `fixed` variables.
    """

    def __init__(
        self, plan: Plan, scopes: Sequence[Scope], fixed: Sequence[int], entries: np.ndarray
    ) -> None:
        tree, sizes = plan.schedule.tree, plan.sizes
        state_indices = {variable: index for index, variable in enumerate(fixed)}
        layouts = [sorted(scope, key=tree.ranks.__getitem__) for scope in tree.scopes]
        fixed_axes: list[int] = []
        input_strides: list[int] = []
        origins, origin = [], 0
        for table, scope in enumerate(scopes):
            stride, strides = 1, {}
            for variable in reversed(scope):
                if variable in state_indices:
                    fixed_axes += table, state_indices[variable], stride
                strides[variable] = stride
                stride *= sizes[variable]
            input_strides += map(strides.__getitem__, layouts[table])
            origins.append(origin)
            origin += stride

        tables = np.full((len(layouts) + 1, 6), -1)
        tables[:, 0] = np.cumsum([0, *plan.entry_counts])
        tables[:, 1] = np.cumsum([0, *map(len, layouts)])
        tables[tree.leaf_count : -1, 2:4] = _build_matrix(tree.steps, 2)
        tables[: tree.input_count, 4] = origins
        tables[:-1, 5] = tree.needs_adjoint
        axes = np.zeros((tables[-1, 1], 3), np.int64)
        axes[:, 0] = [variable for scope in layouts for variable in scope]
        axes[:, 1] = np.take(sizes, axes[:, 0])
        axes[: len(input_strides), 2] = input_strides
        readers = []
        for variable, table in zip(plan.schedule.targets, tree.readers, strict=True):
            inner_axes = layouts[table][layouts[table].index(variable) + 1 :]
            readers.append((table, sizes[variable], math.prod(map(sizes.__getitem__, inner_axes))))
        self._arguments = tables, axes, _build_matrix(fixed_axes, 3), _build_matrix(readers, 3), entries
        self._workspace_length = 2 * (sum(plan.entry_counts) + max(plan.entry_counts))

    def run(
        self,
        states: Sequence[int],
        likelihoods: list[np.ndarray],
        derivatives: np.ndarray,
        marginals: np.ndarray,
    ) -> float:
        """Return the total, and fill `derivatives` if it is not empty, else `marginals`."""
        assert KERNEL_LOADER.kernel
        return KERNEL_LOADER.kernel(
            *self._arguments,
            np.concatenate(likelihoods, axis=None) if likelihoods else np.empty(0),
            np.array(states, np.int64),
            _WORKSPACE.get_buffer(self._workspace_length),
            derivatives,
            marginals,
        )


def _build_matrix(values: Sequence[object], column_count: int) -> np.ndarray:
    return np.array(values, np.int64).reshape(-1, column_count)
