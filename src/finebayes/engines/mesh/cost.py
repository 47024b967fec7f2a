"""A cost model for one iteration, from the sizes of its meshes alone."""

import math
from collections.abc import Iterable, Mapping

from finebayes.contraction.plan import Plan
from finebayes.engines.mesh.grid.mesh import Mesh
from finebayes.engines.mesh.program import COUNT, ROW, Program
from finebayes.engines.mesh.tables.likelihoods import THINNED_ROW_COUNT

_WORK_PER_MULTIPLICATION, _WORK_PER_ENTRY, _WORK_PER_TABLE = 0.15, 8.0, 2e5
"""Operations for a multiplication in the contraction, for a table entry, and for the overhead of a table."""
_ENTRIES_PER_PROJECTED_ROW = 20
"""Projecting one row of a formula of two meshed parents costs as much as this many density evaluations."""
_ROW_PASSES = 2
"""The cost of checking an entry of a batch, in density evaluations."""
_WORKING_COPIES = 3
"""Temporary arrays as large as the largest table."""


def estimate_cost(
    program: Program, meshes: Mapping[str, Mesh], plan: Plan, *, is_flat: bool
) -> tuple[float, float]:
    """Return the peak memory in bytes, and the work in operations."""

    def count_entries(names: Iterable[str]) -> int:
        return math.prod(meshes[name].size for name in names)

    own = [unknown for unknown in program.unknowns.values() if not unknown.shared_with]
    tables = [count_entries((*unknown.parents, unknown.name)) for unknown in own]
    work = sum(tables) + plan.memory / 32
    for likelihood in program.likelihoods:
        tables.append(count_entries(likelihood.scope))
        count = len(likelihood.columns[COUNT])
        work += tables[-1] * (min(count, 2 * THINNED_ROW_COUNT) if is_flat else count)
    for part in (part for unknown in own for part in unknown.parts if not part.outcome.is_random):
        names = part.outcome.names
        if any(meshes[name].cells for name in part.guard.names):
            names |= part.guard.names
        if sum(meshes[name].cells > 0 for name in names) > 1:
            work += _ENTRIES_PER_PROJECTED_ROW * (1 + len(part.cuts)) * count_entries(names)
    if ROW in meshes:  # each row's likelihoods are searched for peaks, and its marginals are checked
        scopes = [
            *(each.scope for each in program.likelihoods if ROW in each.scope),
            *((ROW, u.name) for u in program.list_meshed()),
        ]
        work += _ROW_PASSES * sum(map(count_entries, scopes))
    memory = 8.0 * (sum(tables) + _WORKING_COPIES * max(tables, default=0)) + plan.memory
    operations = plan.operations * _WORK_PER_MULTIPLICATION + work * _WORK_PER_ENTRY
    return memory, operations + len(program.unknowns) * _WORK_PER_TABLE
