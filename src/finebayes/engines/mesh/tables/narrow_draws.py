"""Rows of a draw that is narrow or has a moving edge, whose density is integrated instead of sampled."""

import numpy as np

from finebayes.distributions.family import Values
from finebayes.distributions.real_line import LocationScale
from finebayes.engines.mesh.grid.gauss import build_gauss_rule
from finebayes.engines.mesh.grid.mesh import Mesh
from finebayes.engines.mesh.grid.pieces import (
    Axis,
    Cut,
    Pieces,
    find_crossings,
    index_groups,
    split_pieces,
    take_rows,
)
from finebayes.engines.mesh.tables.options import TabulationOptions
from finebayes.engines.mesh.tables.projection import CELL, sum_by_key
from finebayes.expressions.algebra import build_product, build_sum
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.facts import get_kinks, get_support
from finebayes.expressions.tree import Draw, Expr, Name

_INNER_SCORES = np.array([-38.0, -14, -8.5, -5.2, -2.5, 0, 2.5, 5.2, 8.5, 14, 38])
"""The normal scores between which one Gauss rule integrates a density over the child."""
_OUTER_SCORES = np.array([-6.0, -2.5, 0, 2.5, 6])
"""The normal scores whose crossings of the child's edges split a parent's cell."""
_SCORE, _BLOCK, SHIFT = "#score", "#block", "#shift"
_SHIFT_PER_STEP, _MAX_STEPS = 0.55, 8
"""The shift, in spreads, that one Gauss rule integrates; and the step count above which crossings are
cheaper.
"""
_MAX_LEVELS = 40
"""The limit on the child's levels at which a parent's cell is split."""
_PIECES_PER_BATCH = 128


class _Quantile(Expr):
    """A draw's approximate quantile at the normal score `_SCORE`, as a formula."""

    def __init__(self, draw: Draw) -> None:
        self._build(draw.family, (Name(_SCORE), *draw.args))
        self.compiled = lambda values: draw.family.approximate_quantile(
            *(evaluate(arg, values) for arg in self.args)
        )


def average_rows(
    draw: Draw, name: str, mesh: Mesh, blocks: Pieces, child: Mesh, options: TabulationOptions
) -> np.ndarray:
    """Average the draw over some cells of one parent, giving shape (block, parent's point, child's state).

    The columns of `blocks` hold the other parents' values, the `CELL`, and the draw's largest `SHIFT` in it.
    """
    averages = np.zeros((len(blocks.low), mesh.order, child.size))
    count = max(mesh.order, 2)
    blocks.columns[_BLOCK] = np.arange(len(averages))
    cut = _cut_at_crossings(draw, name, mesh, blocks, child)
    for start in range(0, len(cut.low), _PIECES_PER_BATCH):
        options.budget.check_deadline()
        low, high, columns = cut.take(slice(start, start + _PIECES_PER_BATCH))
        x, t, share = mesh.build_quadrature(columns[CELL], low, high, count)
        at = {key: columns[key].repeat(count) for key in draw.names - {name}} | {name: x.ravel()}
        parameters = [evaluate(arg, at) + np.zeros(x.size) for arg in draw.args]
        rows = np.zeros((x.size, child.size))
        if child.cells:
            rows[:, len(child.atoms) :] = integrate_rows(draw, parameters, child)
        if len(child.atoms) and (draw.family.integer or child.dirac_states is not None):
            logs = draw.family.logpdf(child.atoms, *(parameter[:, None] for parameter in parameters))
            scale = (
                1.0
                if child.dirac_states is None or draw.family.integer
                else child.dirac_states * options.dirac_width
            )
            rows[:, : len(child.atoms)] = np.nan_to_num(np.exp(logs), posinf=0) * scale
        spread = mesh.evaluate_basis(columns[CELL], t, share, dual=True)
        first, sums = sum_by_key(
            columns[_BLOCK], spread.transpose(0, 2, 1) @ rows.reshape(*x.shape, child.size)
        )
        averages[columns[_BLOCK][first]] += sums
    return averages


def _cut_at_crossings(draw: Draw, name: str, mesh: Mesh, blocks: Pieces, child: Mesh) -> Pieces:
    """Split where a quantile of the draw, or an edge of its support, crosses from one cell of the child to
    the next.

    A draw that shifts by only a few of its own spreads needs only a few equal steps.
    """
    axis = Axis(name, mesh.coordinate, mesh.integer)
    levels = child.compute_cut_levels([mesh]) if child.cells or child.integer else np.empty(0)
    if child.dirac_states is not None:
        levels = np.union1d(levels, child.atoms[child.dirac_states])
    steps = np.nan_to_num(blocks.columns[SHIFT] / _SHIFT_PER_STEP, nan=np.inf)
    is_slow = steps < _MAX_STEPS
    counts = np.where(is_slow, steps, 0).astype(int)
    owner, rank = index_groups(counts)
    start = mesh.coordinate.to_u(blocks.low[owner])
    step = mesh.width[blocks.columns[CELL][owner]] / (counts[owner] + 1)
    splits = [(owner, mesh.coordinate.to_x(start + step * (rank + 1)))]
    if not is_slow.all():
        owner = np.flatnonzero(~is_slow).repeat(len(_OUTER_SCORES))
        copies, scores = blocks.take(owner), _OUTER_SCORES
        quantile: Expr = _Quantile(draw)
        if isinstance(draw.family, LocationScale) and len(draw.args) == 2:
            quantile = build_sum(draw.args[0], build_product(Name(_SCORE), draw.args[1]))
            scores = draw.family.approximate_standard_quantile(scores)
        copies.columns[_SCORE] = np.resize(scores, len(owner))
        thinned = levels[:: 1 + len(levels) // _MAX_LEVELS] if child.integer else levels
        if len(thinned) > _MAX_LEVELS and not child.integer:
            thinned = np.union1d(child.boundaries, child.atoms)
        which, roots, _ = find_crossings(copies, axis, Cut(quantile, thinned))
        splits.append((owner[which], roots))
    for edge in (*get_support(draw), *get_kinks(draw)):
        if name in edge.names:
            splits.append(find_crossings(blocks, axis, Cut(edge, levels))[:2])
    owner, roots = map(np.concatenate, zip(*splits, strict=True))
    order = np.lexsort((roots, owner))
    return split_pieces(blocks, owner[order], roots[order], integer=mesh.integer)


def integrate_rows(draw: Draw, parameters: list[np.ndarray], child: Mesh) -> np.ndarray:
    """Return ∫ l_i(y) f(y) dy with shape (row, state in the child's cells), for parameters of shape
    (row,).
    """
    family, rows = draw.family, len(parameters[0])
    marks, centre = _compute_breakpoints(draw, parameters)
    marks = np.fmin(np.fmax(marks, child.low[0]), child.high[-1])
    row, step = (marks[:, 1:] > marks[:, :-1]).nonzero()
    pieces = Pieces(marks[row, step], marks[row, step + 1], {_BLOCK: row})
    levels = child.boundaries
    begin = levels.searchsorted(pieces.low, side="right")
    owner, rank = index_groups(levels.searchsorted(pieces.high) - begin)
    low, high, columns = split_pieces(pieces, owner, levels[begin[owner] + rank])
    cell, within = child.find_cells(low / 2 + high / 2)
    if not within.all():
        low, high, cell, columns = low[within], high[within], cell[within], take_rows(columns, within)
    row = columns[_BLOCK]
    y, t, share = child.build_quadrature(cell, low, high, max(child.order, 2))
    own = [parameter[row] for parameter in parameters]
    masses = np.exp(family.logpdf(y, *(parameter[:, None] for parameter in own)))
    masses = np.fmax(masses * share * child.coordinate.compute_slope(y), 0)
    if family.integer:
        masses *= child.width[cell, None]
    else:  # each piece gets its exact mass, however singular or narrow the density
        totals = masses.sum(axis=1, keepdims=True)
        shapes = np.where(
            (totals > 0) & (totals < np.inf), masses / totals, build_gauss_rule(y.shape[1]).weights
        )
        masses = shapes * _compute_interval_masses(draw, low, high, low >= centre[row], own)[:, None]
    projected = (masses[:, None, :] @ child.evaluate_basis(cell, np.fmin(np.fmax(t, -1), 1)))[:, 0]
    indices = ((row * child.cells + cell) * child.order)[:, None] + np.arange(child.order)
    return np.bincount(indices.ravel(), projected.ravel(), rows * child.cells * child.order).reshape(rows, -1)


def _compute_breakpoints(draw: Draw, parameters: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return increasing values (row, mark) between which the density is smooth and varies little, and its
    median.
    """
    family = draw.family
    marks = family.approximate_quantile(_INNER_SCORES, *(parameter[:, None] for parameter in parameters))
    centre = marks[:, len(_INNER_SCORES) // 2]
    named = Draw(family, tuple(Name(str(index)) for index in range(len(parameters))))
    values = {str(index): parameter for index, parameter in enumerate(parameters)}
    low, high = (evaluate(end, values) + np.zeros(len(centre)) for end in get_support(named))
    if family.integer:
        marks = np.floor(marks + np.sign(_INNER_SCORES) * (1 + np.abs(_INNER_SCORES))) + 0.5
        low, high = low - 0.5, high + 0.5
    else:
        marks = marks + 1e-15 * np.sign(_INNER_SCORES) * np.abs(marks)
    inner = [(evaluate(kink, values) + np.zeros(len(centre)))[:, None] for kink in get_kinks(named)]
    if inner:
        marks = np.sort(np.concatenate([marks, *inner], axis=1), axis=1)
    return np.minimum(np.maximum(marks, low[:, None]), high[:, None]), centre


def _compute_interval_masses(
    draw: Draw, low: np.ndarray, high: np.ndarray, upper: np.ndarray, parameters: list[Values]
) -> np.ndarray:
    """Return the probability of each interval, from the nearer tail."""
    masses = np.empty(len(low))
    for side, tail, ends in ((upper, draw.family.sf, (low, high)), (~upper, draw.family.cdf, (high, low))):
        near, far = tail(
            np.stack([end[side] for end in ends]), *(parameter[side] for parameter in parameters)
        )
        masses[side] = near - far
    return np.fmax(masses, 0)
