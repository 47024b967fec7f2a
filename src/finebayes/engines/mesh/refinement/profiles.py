"""Log likelihoods along one variable, with the other variables held at typical values."""

from collections.abc import Mapping

import numpy as np

from finebayes.engines.mesh.grid.mesh import Mesh
from finebayes.engines.mesh.program import COUNT, ROW, Likelihood, Part
from finebayes.engines.mesh.refinement.scan import LogProfile
from finebayes.engines.mesh.refinement.size_function import MeshSizeFunction
from finebayes.engines.mesh.tables.draws import build_open_grid
from finebayes.engines.mesh.tables.likelihoods import (
    compute_branch_logs,
    select_data,
    tabulate_log_likelihood,
)
from finebayes.engines.mesh.tables.options import TabulationOptions
from finebayes.expressions.branches import Branch
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.tree import Draw
from finebayes.ir.query import Budget

_MAX_HELD_ATOMS, _MAX_DATA_ROWS = 16, 256
"""Longer lists are subsampled."""
_ONE_SD = np.array([0.16, 0.5, 0.84])
"""The quantile levels of a normal's mean, and of one standard deviation to either side."""


def build_likelihood_profile(
    likelihood: Likelihood,
    name: str,
    size_functions: Mapping[str, MeshSizeFunction],
    atoms: Mapping[str, np.ndarray],
    budget: Budget,
) -> LogProfile:
    """Return the log likelihood along `name`, with a row for each value of the finite variables."""
    held = {other: _hold_variable(other, size_functions, atoms, _ONE_SD[1:2]) for other in likelihood.scope}
    options = TabulationOptions(accuracy=1.0, dirac_width=1.0, budget=budget, widens_draws=True, power=1.0)

    def compute_profile(x: np.ndarray) -> np.ndarray:
        logs = tabulate_log_likelihood(likelihood, held | {name: Mesh(x)}, options)
        return logs.swapaxes(likelihood.scope.index(name), -1).reshape(-1, len(x))

    return compute_profile


def build_component_profile(
    likelihood: Likelihood,
    component: Branch,
    name: str,
    size_functions: Mapping[str, MeshSizeFunction],
    atoms: Mapping[str, np.ndarray],
) -> LogProfile:
    """Return one mixture component's log likelihood along `name`, with a row for each datum.

    In the whole likelihood, a wide component hides a narrow one everywhere but at its peak.
    """
    held = {other: _hold_variable(other, size_functions, atoms, _ONE_SD[1:2]) for other in likelihood.scope}
    del held[name]
    stride = 1 + len(likelihood.columns[COUNT]) // _MAX_DATA_ROWS

    def compute_profile(x: np.ndarray) -> np.ndarray:
        grid = build_open_grid(held | {name: Mesh(x)})
        data = select_data(likelihood.columns, slice(None, None, stride), grid)
        logs = compute_branch_logs(component, likelihood, grid | data, 1.0)
        return np.asarray(logs).reshape(-1, len(x))

    return compute_profile


def build_child_profile(
    part: Part,
    child: MeshSizeFunction,
    name: str,
    size_functions: Mapping[str, MeshSizeFunction],
    atoms: Mapping[str, np.ndarray],
) -> LogProfile:
    """Return a normal approximation, along the parent `name`, of the evidence below a child.

    It compares the child's location with its posterior, allowing for its noise and its other parents.
    """
    outcome = part.outcome
    held = {
        other: _hold_variable(other, size_functions, atoms, _ONE_SD)
        for other in sorted(outcome.names - {name})
    }
    meshed_axes = tuple(axis for axis, other in enumerate(held, 1) if other in size_functions)
    low, median, high = child.compute_quantiles(_ONE_SD)

    def compute_profile(x: np.ndarray) -> np.ndarray:
        at = build_open_grid(held | {name: Mesh(x)})
        scores = np.array([-1.0, 1.0]).reshape(-1, *[1] * len(at))
        if isinstance(outcome, Draw):
            values = outcome.family.approximate_quantile(scores, *(evaluate(arg, at) for arg in outcome.args))
        else:
            values = evaluate(outcome, at) + 0 * scores
        lowest, highest = values.min(axis=(0, *meshed_axes)), values.max(axis=(0, *meshed_axes))
        distance = (lowest + highest - 2 * median) / np.hypot(highest - lowest, high - low)
        return np.asarray(-(distance**2) / 2).reshape(-1, len(x))

    return compute_profile


def _hold_variable(
    name: str,
    size_functions: Mapping[str, MeshSizeFunction],
    atoms: Mapping[str, np.ndarray],
    levels: np.ndarray,
) -> Mesh:
    if name in size_functions:
        return Mesh(size_functions[name].compute_quantiles(levels))
    if name == ROW:
        return Mesh(atoms[name])
    return Mesh(atoms[name][:: 1 + len(atoms[name]) // _MAX_HELD_ATOMS])
