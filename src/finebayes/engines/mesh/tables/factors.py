"""Tabulate the factors of a program on given meshes."""

from collections.abc import Mapping

import numpy as np

from finebayes.engines.mesh.grid.mesh import Mesh
from finebayes.engines.mesh.program import Factor, Part, Program, Unknown, is_plain_root
from finebayes.engines.mesh.tables.draws import (
    build_open_grid,
    compute_state_lengths,
    tabulate_draw,
    tabulate_log_density,
)
from finebayes.engines.mesh.tables.formulas import tabulate_formula
from finebayes.engines.mesh.tables.likelihoods import tabulate_log_likelihood
from finebayes.engines.mesh.tables.options import TabulationOptions
from finebayes.engines.mesh.tables.tempering import Tempering
from finebayes.expressions.algebra import ONE
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.tree import Draw, Expr

# Freeing one large block raises glibc's dynamic mmap and trim thresholds (see mallopt(3)). Otherwise each
# large temporary is returned to the kernel and page-faulted in again. No page of this block is touched.
np.empty(30 << 20, np.uint8)


def list_scopes(program: Program) -> list[tuple[str, ...]]:
    """List the scopes of the factors in the order of `tabulate_factors`: those above the evidence first."""
    ancestors = [unknown for unknown in program.unknowns.values() if unknown.is_evidence_ancestor]
    logged = [
        *(each.scope for each in program.likelihoods),
        *((u.name,) for u in ancestors if is_plain_root(u)),
    ]
    return [
        *dict.fromkeys(logged),
        *(factor.scope for factor in program.factors),
        *(
            (*u.parents, u.name)
            for u in program.unknowns.values()
            if not (u.is_evidence_ancestor and is_plain_root(u))
        ),
    ]


def tabulate_factors(
    program: Program,
    meshes: Mapping[str, Mesh],
    options: TabulationOptions,
    tempering: Tempering | None = None,
) -> list[Factor]:
    logs: dict[tuple[str, ...], np.ndarray] = {}
    for likelihood in program.likelihoods:
        logs[likelihood.scope] = logs.get(likelihood.scope, 0.0) + tabulate_log_likelihood(
            likelihood, meshes, options
        )
    if tempering is not None:
        logs = {scope: tempering.temper_likelihood(scope, table, meshes) for scope, table in logs.items()}
    conditionals = []
    tables: dict[str, np.ndarray] = {}
    for name, unknown in program.unknowns.items():
        options.budget.check_deadline()
        if unknown.defining_formula is not None:
            table = compute_state_lengths(meshes[name], 0.0, options.dirac_width) / options.dirac_width
        elif not is_plain_root(unknown):
            original = unknown.shared_with or name
            if original not in tables:
                tables[original] = _tabulate_conditional(program.unknowns[original], meshes, options)
            table = tables[original]
        else:
            draw = unknown.parts[0].outcome
            assert isinstance(draw, Draw)
            table = tabulate_log_density(
                draw, [evaluate(arg, {}) for arg in draw.args], meshes[name], options
            )
            if (
                unknown.is_evidence_ancestor
            ):  # a prior and a likelihood that conflict would underflow separately
                logs[name,] = logs.get((name,), 0.0) + table
                continue
            table = np.exp(table)
        conditionals.append(Factor((*unknown.parents, name), table))
    return [
        *(_build_scaled_factor(scope, table) for scope, table in logs.items()),
        *program.factors,
        *conditionals,
    ]


def _build_scaled_factor(scope: tuple[str, ...], logs: np.ndarray) -> Factor:
    peak = max(float(logs.max()), -1e300)
    return Factor(scope, np.exp(logs - peak), peak, logs)


def _tabulate_conditional(
    unknown: Unknown, meshes: Mapping[str, Mesh], options: TabulationOptions
) -> np.ndarray:
    """Return a table of shape (*parents' states, own state)."""
    if unknown.table is not None:
        return unknown.table
    child, parents = meshes[unknown.name], {name: meshes[name] for name in unknown.parents}

    def select_parents(*exprs: Expr) -> dict[str, Mesh]:
        return {name: mesh for name, mesh in parents.items() if any(name in expr.names for expr in exprs)}

    shape = (*(mesh.size for mesh in parents.values()), child.size)
    table = None if len(unknown.parts) == 1 else np.zeros(shape)
    for part in unknown.parts:
        options.budget.check_deadline()
        guard, outcome = part.guard, part.outcome
        if isinstance(outcome, Draw):
            read = select_parents(outcome)
            block = tabulate_draw(outcome, read, child, options)
        elif any(mesh.cells for mesh in select_parents(guard).values()):
            read, guard = select_parents(guard, outcome), ONE
            block = tabulate_formula(part, read, child, options)
        else:
            read = select_parents(outcome)
            cuts = tuple(cut for cut in part.cuts if cut.expr.names <= read.keys())
            block = tabulate_formula(Part(ONE, outcome, cuts), read, child, options)
        if len(read) < len(parents):
            block = np.expand_dims(block, tuple(i for i, name in enumerate(parents) if name not in read))
        if guard != ONE:
            block = block * np.fmax(evaluate(guard, build_open_grid(parents, 1)), 0)
        if table is None:
            return np.broadcast_to(block, shape) if block.shape != shape else block
        table += block
    assert table is not None
    return table
