"""The table of a formula that holds no draw."""

import math
from collections.abc import Mapping
from itertools import product

import numpy as np

from finebayes.engines.mesh.grid.mesh import Mesh
from finebayes.engines.mesh.program import Part
from finebayes.engines.mesh.tables.atoms import AT_DIRAC, match_atoms
from finebayes.engines.mesh.tables.options import TabulationOptions
from finebayes.engines.mesh.tables.projection import Projection
from finebayes.errors import UnsuitedError
from finebayes.expressions.evaluate import evaluate, evaluate_exact


def tabulate_formula(
    part: Part, parents: Mapping[str, Mesh], child: Mesh, options: TabulationOptions
) -> np.ndarray:
    """Return a table (*parents' states, child's state), with a block for the atoms or the cells of each
    parent.
    """
    choices = [[True] * bool(mesh.cells) + [False] * bool(len(mesh.atoms)) for mesh in parents.values()]
    blocks = list(product(*choices))
    if len(blocks) == 1:
        return _tabulate_block(part, parents, blocks[0], child, options)
    table = np.zeros([*(mesh.size for mesh in parents.values()), child.size])
    for in_cells in blocks:
        where = tuple(
            slice(len(mesh.atoms), None) if cells else slice(len(mesh.atoms))
            for mesh, cells in zip(parents.values(), in_cells, strict=True)
        )
        table[where] = _tabulate_block(part, parents, in_cells, child, options)
    return table


def _tabulate_block(
    part: Part,
    parents: Mapping[str, Mesh],
    in_cells: tuple[bool, ...],
    child: Mesh,
    options: TabulationOptions,
) -> np.ndarray:
    axes = {name: mesh for (name, mesh), cells in zip(parents.items(), in_cells, strict=True) if cells}
    held = {name: mesh for name, mesh in parents.items() if name not in axes}
    shape = [len(mesh.atoms) for mesh in held.values()]
    rows = math.prod(shape)
    states = dict(zip(held, np.unravel_index(np.arange(rows), shape), strict=True)) if held else {}
    values = {name: mesh.atoms[states[name]] for name, mesh in held.items()}
    values |= {
        AT_DIRAC + n: mesh.dirac_states[states[n]]
        for n, mesh in held.items()
        if mesh.dirac_states is not None
    }
    if len(axes) > 2:
        raise UnsuitedError("A formula reads too many continuous nodes at once. Use method='sample'.")
    if axes:
        table = Projection(part.guard, part.outcome, part.cuts, axes, child, options).tabulate(values, rows)
    else:
        table = _tabulate_points(part, values, rows, child)
    order = [*held, *axes]
    return table.reshape(*shape, *table.shape[1:]).transpose(*map(order.index, parents), len(order))


def _tabulate_points(part: Part, values: dict[str, np.ndarray], rows: int, child: Mesh) -> np.ndarray:
    """Return a table (row, child's state), for parents that each have a single value in a row."""
    table = np.zeros((rows, child.size))
    y = evaluate_exact(part.outcome, values) + np.zeros(rows)
    weight = np.fmax(evaluate(part.guard, values), np.zeros(rows))
    is_unmatched = np.ones(rows, bool)
    if len(child.atoms):
        atom, hit, factor = match_atoms(part.outcome, values, y, child)
        table[hit, atom[hit]] = (weight * factor)[hit]
        is_unmatched = ~hit
    if child.end_states:
        atom, hit = child.match_end_states(y)
        table[hit & is_unmatched, atom[hit & is_unmatched]] = weight[hit & is_unmatched]
    if child.cells:
        cell, hit = child.find_cells(y)
        hit &= is_unmatched
        basis = child.evaluate_basis(cell[hit], child.to_local(cell[hit], y[hit, None]))[:, 0]
        child.view_cells(table)[hit, cell[hit]] = basis * weight[hit, None]
    return table
