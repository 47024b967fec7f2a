"""Log likelihoods at the points of meshes."""

import math
from collections.abc import Iterator, Mapping
from functools import reduce
from types import EllipsisType

import numpy as np

from finebayes.distributions.family import Values
from finebayes.distributions.tails import compute_log_mass
from finebayes.engines.mesh.grid.mesh import Mesh
from finebayes.engines.mesh.program import COUNT, HIGH, LOW, ROW, Likelihood
from finebayes.engines.mesh.tables.draws import build_open_grid
from finebayes.engines.mesh.tables.options import TabulationOptions
from finebayes.expressions.algebra import ONE
from finebayes.expressions.branches import Branch
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.tree import Draw

_ENTRIES_PER_BATCH = 1 << 16
"""Small enough to stay in the cache."""
_ENTRIES_PER_SLAB = 1 << 19
"""It bounds the time between checks of the deadline to about 0.05 seconds."""
THINNED_ROW_COUNT = 300
"""The rows to which a large data set is thinned while the posterior is located."""
_MAX_LOG_DENSITY = 600.0
"""It replaces an infinite log density, and its exponential is finite."""


def tabulate_log_likelihood(
    likelihood: Likelihood, meshes: Mapping[str, Mesh], options: TabulationOptions
) -> np.ndarray:
    """Return a table with one axis for each name in the likelihood's scope."""
    scope = {name: meshes[name] for name in likelihood.scope}
    shape = [mesh.size for mesh in scope.values()]
    grid, table = build_open_grid(scope), np.zeros(shape)
    rows = _thin_data(likelihood.columns) if options.widens_draws else likelihood.columns
    row_step = max(1, _ENTRIES_PER_BATCH // table.size)
    for slab, points in _split_grid(grid, shape):
        for start in range(0, len(rows[COUNT]), row_step):
            options.budget.check_deadline()
            at = points | select_data(rows, slice(start, start + row_step), points)
            table[slab] += (compute_data_logs(likelihood, at, options.dirac_width) * at[COUNT]).sum(axis=0)
    return table


def compute_data_logs(likelihood: Likelihood, at: Mapping[str, Values], dirac_width: float) -> Values:
    """Return the log likelihood of each datum. `at` holds the columns as well as the unknowns."""
    terms = (compute_branch_logs(each, likelihood, at, dirac_width) for each in likelihood.branches)
    logs = reduce(np.logaddexp, terms)
    return logs if likelihood.when == ONE else np.where(evaluate(likelihood.when, at), logs, 0.0)


def _split_grid(
    grid: dict[str, np.ndarray], shape: list[int]
) -> Iterator[tuple[slice | EllipsisType, dict[str, np.ndarray]]]:
    """Yield slabs of a large table along its first axis, each with its part of the open grid."""
    if math.prod(shape) <= _ENTRIES_PER_SLAB:
        yield ..., grid
        return
    name, step = next(iter(grid)), max(1, _ENTRIES_PER_SLAB // math.prod(shape[1:]))
    for start in range(0, shape[0], step):
        slab = slice(start, start + step)
        yield slab, grid | {name: grid[name][slab]}


def select_data(
    columns: Mapping[str, np.ndarray], data: slice, grid: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return a slice of the columns, along a first axis that broadcasts with `grid`."""
    return {
        key: column[data, grid[ROW].astype(int)]
        if column.ndim > 1
        else column[data].reshape(-1, *[1] * len(grid))
        for key, column in columns.items()
    }


def _thin_data(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Replace each run of sorted data by its median and its count. Runs are shorter in the tails."""
    count = len(columns[COUNT])
    if count < 2 * THINNED_ROW_COUNT or columns.keys() != {LOW, HIGH, COUNT} or columns[LOW].ndim > 1:
        return columns
    order = np.lexsort((columns[HIGH], columns[LOW]))
    starts = np.unique((count * (1 - np.cos(np.linspace(0, np.pi, THINNED_ROW_COUNT))) / 2).astype(int))
    middles = order[(starts[:-1] + starts[1:] - 1) // 2]
    counts = np.add.reduceat(columns[COUNT][order], starts[:-1])
    return {LOW: columns[LOW][middles], HIGH: columns[HIGH][middles], COUNT: counts}


def compute_branch_logs(
    branch: Branch, likelihood: Likelihood, at: Mapping[str, Values], dirac_width: float
) -> Values:
    """Return the log of one branch's probability times its likelihood, at the values `at`."""
    guard, draw = branch
    logs = 0.0
    if isinstance(draw, Draw):
        family, parameters = draw.family, [evaluate(arg, at) for arg in draw.args]
        if not likelihood.exact:
            logs = compute_log_mass(family, at[LOW], at[HIGH], *parameters)
        elif family.integer:
            logs = family.logpdf(at[LOW], *parameters) + np.log(at[LOW] == np.floor(at[LOW]))
        else:
            logs = np.minimum(family.logpdf(at[LOW], *parameters), _MAX_LOG_DENSITY)
            logs = logs + math.log(dirac_width) if likelihood.mixed else logs
    if guard != ONE:
        logs = logs + np.log(evaluate(guard, at))
    return np.fmax(logs, -np.inf)
