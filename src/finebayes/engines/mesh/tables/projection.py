"""The Galerkin projection of a formula of at most two meshed parents: T[j, i] = ∫ l_j(x) l_i(g(x)) dx / w_j.

The parents' cells are split wherever the integrand has a jump or a kink, so Gauss rules keep their order.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from finebayes.distributions.numerics import broadcast, replace_nan
from finebayes.engines.mesh.grid.coordinates import step_inside
from finebayes.engines.mesh.grid.mesh import Mesh
from finebayes.engines.mesh.grid.pieces import (
    Axis,
    Cut,
    Pieces,
    apply_cuts,
    find_crossings,
    index_groups,
    split_pieces,
    take_rows,
)
from finebayes.engines.mesh.tables.atoms import match_atoms
from finebayes.engines.mesh.tables.options import TabulationOptions
from finebayes.expressions.algebra import ONE, ZERO, build_sum
from finebayes.expressions.calculus import differentiate
from finebayes.expressions.evaluate import evaluate, evaluate_exact
from finebayes.expressions.tree import Call, Expr, Number

ROW, CELL = "#row", "#cell"
_LOW, _HIGH, _INNER_CELL, _LINE = "#low", "#high", "#inner cell", "#line"
_BOXES_PER_BATCH, _SIMPLE_BOXES_PER_BATCH = 256, 2048
"""They bound the size of the temporary arrays, and the time between checks of the deadline. The second
applies if at most one level curve crosses a box."""
_MAX_PADDING = 1000
"""Padding a matrix product with this many rows costs about as much as a second product."""
_WORK_PER_POINT = 400
"""The operations for one quadrature point, including the search for the roots that bound its piece."""
_NEAR_ENDS = np.array([[1e-6], [1e-2], [1 - 1e-6], [1 - 1e-2]])
"""Two positions near each end of a piece, at which slopes are compared."""
_TO_NEAREST = {"floor": -0.5, "ceil": 0.5, "round": 0.0}


def remove_rounding_call(outcome: Expr) -> Expr:
    """For a rounded formula, return a smooth one whose nearest integer is the same."""
    if isinstance(outcome, Call) and outcome.op in _TO_NEAREST:
        return build_sum(outcome.args[0], Number(_TO_NEAREST[outcome.op]))
    return outcome


class Contribution(NamedTuple):
    """The entries that some pieces add to a table."""

    columns: dict[str, np.ndarray]
    slot: np.ndarray
    """The child's point mass or cell."""
    block: np.ndarray
    """(piece, parent's point, child's point)."""
    to_atoms: bool


@dataclass(frozen=True, eq=False)
class Projection:
    guard: Expr
    formula: Expr
    cuts: Sequence[Cut]
    """Between them the guard is constant, and the outcome is smooth and monotonic."""
    axes: dict[str, Mesh]
    child: Mesh
    options: TabulationOptions

    @cached_property
    def outcome(self) -> Expr:
        """The formula, without an outermost rounding of a value that varies along the axes."""
        return (
            self.formula if self.formula.names.isdisjoint(self.axes) else remove_rounding_call(self.formula)
        )

    def tabulate(self, held: dict[str, np.ndarray], rows: int) -> np.ndarray:
        """Return a table (row, *states in each axis's cells, child's state), with the other parents at
        `held`.
        """
        table = np.zeros((rows, *(mesh.cells * mesh.order for mesh in self.axes.values()), self.child.size))
        cuts = list(self.cuts)
        shifts = any(differentiate(self.outcome, name) != ZERO for name in self.axes)
        if shifts and (self.child.cells or self.child.integer):
            cuts.append(Cut(self.outcome, self.child.compute_cut_levels(self.axes.values())))
        joint = [cut for cut in cuts if len(cut.expr.names & self.axes.keys()) > 1]
        single = [cut for cut in cuts if cut not in joint]
        sides = [
            self._grade_pieces(
                name, apply_cuts(_list_cells(mesh, held, rows), self._get_axis(name), single), joint
            )
            for name, mesh in self.axes.items()
        ]
        if len(sides) == 1:
            (name, mesh), *_ = self.axes.items()
            for columns, slot, block, to_atoms in self._evaluate_dirac_states(
                name, sides[0]
            ) + self._integrate_pieces(name, sides[0]):
                view = self._view_blocks(table, to_atoms)
                first, sums = sum_by_key(
                    (columns[ROW] * mesh.cells + columns[CELL]) * self.child.size + slot, block
                )
                view[columns[ROW][first], columns[CELL][first], :, slot[first]] += sums
            return table
        counts = [np.bincount(side.columns[ROW], minlength=rows) for side in sides]
        row, rank = index_groups(counts[0] * counts[1])
        ranks = np.divmod(rank, counts[1][row])
        picks = [pick + (count.cumsum() - count)[row] for pick, count in zip(ranks, counts, strict=True)]
        level_count = sum(np.inf if cut.period or cut.scan else len(cut.levels) for cut in joint)
        level_count += 0 if self.child.dirac_states is None else self.child.dirac_states.sum()
        step = _BOXES_PER_BATCH if level_count > 1 else _SIMPLE_BOXES_PER_BATCH
        for start in range(0, len(row), step):
            part = slice(start, start + step)
            self._add_boxes(table, sides[0].take(picks[0][part]), sides[1].take(picks[1][part]), joint)
        return table

    def _grade_pieces(self, name: str, pieces: Pieces, joint: list[Cut]) -> Pieces:
        """Grade geometrically towards each end at which a slope vanishes or diverges, as for x^2 or 1/x
        at 0.
        """
        mesh = self.axes[name]
        moving = (
            [self.outcome, *(cut.expr for cut in joint)]
            if self.child.cells or joint or len(self.axes) > 1
            else []
        )
        slopes = [
            slope for expr in dict.fromkeys(moving) if name in (slope := differentiate(expr, name)).names
        ]
        if not slopes or mesh.integer or mesh.order < 4:
            return pieces
        at = {
            other: each.grid.flat[each.grid.size // 2] for other, each in self.axes.items()
        } | pieces.columns
        width = pieces.high - pieces.low
        at[name] = pieces.low + width * _NEAR_ENDS
        changes = (
            np.abs(np.log(np.abs(s[::2] / s[1::2]))) for slope in slopes for s in [evaluate(slope, at)]
        )
        near_low, near_high = reduce(np.fmax, changes) > 0.7
        if mesh.coordinate.min_density:  # its cells are already graded towards the ends of its range
            cell = pieces.columns[CELL]
            near_low &= (pieces.low > mesh.low[cell]) | (mesh.width[cell] < 2)
            near_high &= (pieces.high < mesh.high[cell]) | (mesh.width[cell] < 2)
        steps = 0.25 ** np.arange(mesh.order - 2, 0, -1)
        owner, step = np.stack([near_low, near_high], axis=1).repeat(len(steps), axis=1).nonzero()
        return split_pieces(
            pieces, owner, pieces.low[owner] + width[owner] * np.append(steps, 1 - steps[::-1])[step]
        )

    def _get_axis(self, name: str) -> Axis:
        return Axis(name, self.axes[name].coordinate, self.axes[name].integer)

    def _view_blocks(self, table: np.ndarray, to_atoms: bool) -> np.ndarray:
        """Return a view of shape (row, cell, point, [cell, point,] child's slot, child's point)."""
        part = table[..., : len(self.child.atoms), None] if to_atoms else self.child.view_cells(table)
        split = (size for mesh in self.axes.values() for size in (mesh.cells, mesh.order))
        return part.reshape(len(table), *split, *part.shape[-2:])

    def _add_boxes(self, table: np.ndarray, first: Pieces, second: Pieces, cuts: list[Cut]) -> None:
        """Integrate each box first along the axis on which the formula varies more."""
        a, b = self.axes
        along_a = np.full(len(first.low), self.axes[b].integer)
        main = cuts[-1].expr if cuts else None
        if self.child.dirac_states is not None and {a, b} <= self.outcome.names:
            main = self.outcome
        if main is not None and self.axes[a].integer == self.axes[b].integer:
            at = {
                **first.columns,
                a: first.low + (first.high - first.low) * np.array([[0.01], [0.99], [0.5], [0.5]]),
                b: second.low + (second.high - second.low) * np.array([[0.5], [0.5], [0.01], [0.99]]),
            }
            values = evaluate(main, at)
            along_a = np.abs(values[1] - values[0]) > np.abs(values[3] - values[2])
        for chosen, outer, inner in ((~along_a, (a, first), (b, second)), (along_a, (b, second), (a, first))):
            if len(chosen := chosen.nonzero()[0]):
                self._integrate_strips(
                    table, outer[0], outer[1].take(chosen), inner[0], inner[1].take(chosen), cuts
                )

    def _integrate_strips(
        self, table: np.ndarray, outer: str, strips: Pieces, inner: str, across: Pieces, cuts: list[Cut]
    ) -> None:
        self.options.budget.check_deadline()
        mesh = self.axes[outer]
        strips.columns.update({_LOW: across.low, _HIGH: across.high, _INNER_CELL: across.columns[CELL]})
        corners = cuts
        if self.child.dirac_states is not None:
            corners = [*cuts, Cut(self.outcome, self.child.atoms[self.child.dirac_states])]
        for end, direction in ((_LOW, 1), (_HIGH, -1)):
            strips.columns[inner] = step_inside(strips.columns[end], direction)
            strips = apply_cuts(strips, self._get_axis(outer), corners)
        del strips.columns[inner]
        count = max(mesh.order, 2)
        cell, row, inner_cell = strips.columns[CELL], strips.columns[ROW], strips.columns[_INNER_CELL]
        x, t, share = mesh.build_quadrature(cell, strips.low, strips.high, count)
        spread = mesh.evaluate_basis(cell, t, share, dual=True).reshape(x.size, mesh.order)
        lines = {
            key: column.repeat(count) for key, column in strips.columns.items() if key not in (ROW, CELL)
        }
        lines.update({outer: x.ravel(), CELL: lines.pop(_INNER_CELL), _LINE: np.arange(x.size)})
        # An integer's Gauss point is not whole, so the other variable's sums end between integers too.
        axis = self._get_axis(inner)._replace(integer=False)
        pieces = Pieces(lines.pop(_LOW), lines.pop(_HIGH), lines)
        pieces = apply_cuts(pieces, axis, [cut for cut in cuts if cut in self.cuts])
        contributions = self._evaluate_dirac_states(
            inner, pieces
        )  # first, since a Dirac state may lie on an edge
        contributions += self._integrate_pieces(
            inner, apply_cuts(pieces, axis, [cut for cut in cuts if cut not in self.cuts])
        )
        box = (row * mesh.cells + cell) * self.axes[inner].cells + inner_cell
        for columns, slot, block, to_atoms in contributions:
            view = self._view_blocks(table, to_atoms)
            if outer != next(iter(self.axes)):
                view = view.transpose(0, 3, 4, 1, 2, 5, 6)
            line = columns[_LINE]
            strip = line // count
            first, sums = sum_by_key(box[strip] * self.child.size + slot, block, spread.take(line, axis=0))
            strip = strip[first]
            view[row[strip], cell[strip], :, inner_cell[strip], :, slot[first]] += sums

    def _integrate_pieces(self, name: str, pieces: Pieces) -> list[Contribution]:
        if self.options.meter:
            self.options.meter.charge(_WORK_PER_POINT * len(pieces.low) * self.axes[name].order)
        mesh, child = self.axes[name], self.child
        contributions: list[Contribution] = []
        if self.guard != ONE:
            middles = evaluate(self.guard, {**pieces.columns, name: pieces.low / 2 + pieces.high / 2})
            pieces = pieces.take(broadcast(middles > 0, pieces.low.shape).nonzero()[0])
        if not (child.cells or child.integer):
            pieces = pieces.take(self._is_constant(name, pieces))
        if not len(pieces.low):
            return contributions
        cell = pieces.columns[CELL]
        x, t, share = mesh.build_quadrature(cell, pieces.low, pieces.high, max(mesh.order, 2))
        at = {key: column[:, None] for key, column in pieces.columns.items()} | {name: x}
        y = broadcast(evaluate(self.outcome, at), x.shape)
        if self.outcome is not self.formula:  # a constant value may lie exactly on a step
            y = np.where(self._is_constant(name, pieces)[:, None], evaluate(self.formula, at), y)
        if self.guard != ONE:
            share = share * replace_nan(evaluate(self.guard, at))
        middle = (
            (y * (share > 0)).sum(axis=1) / (share > 0).sum(axis=1) if mesh.integer else y[:, y.shape[1] // 2]
        )
        is_unmatched = np.ones(len(x), bool)
        if len(child.atoms):
            start = pieces.columns | {name: x[:, 0]}
            if child.integer:
                atom, hit, factor = match_atoms(self.outcome, start, middle, child)
            else:
                exact = evaluate_exact(self.outcome, pieces.columns | {name: x[:, x.shape[1] // 2]})
                atom, hit, factor = match_atoms(self.outcome, start, exact + np.zeros(len(x)), child)
            if child.cells and not child.integer:
                hit &= self._is_constant(name, pieces)
            if child.end_states:
                end_state, is_beyond = child.match_end_states(middle)
                atom, hit = np.where(hit, atom, end_state), hit | is_beyond
            spread = mesh.evaluate_basis(cell[hit], t[hit], dual=True)
            block = ((share * factor[:, None])[hit, None, :] @ spread).transpose(0, 2, 1)
            contributions.append(Contribution(take_rows(pieces.columns, hit), atom[hit], block, True))
            is_unmatched = ~hit
        if child.cells:
            slot, hit = child.find_cells(middle)
            hit &= is_unmatched
            columns = pieces.columns
            if not hit.all():
                kept = hit.nonzero()[0]
                columns = take_rows(columns, kept)
                slot, t, y, share = (each.take(kept, axis=0) for each in (slot, t, y, share))
            spread = mesh.evaluate_basis(columns[CELL], t, dual=True)
            child_basis = child.evaluate_basis(
                slot, np.fmin(np.fmax(child.to_local(slot, y), -1), 1), share, rounding=not mesh.integer
            )
            contributions.append(Contribution(columns, slot, spread.transpose(0, 2, 1) @ child_basis, False))
        return [contribution for contribution in contributions if len(contribution.slot)]

    def _is_constant(self, name: str, pieces: Pieces) -> np.ndarray:
        """Whether the outcome is constant on each piece, which then gives a point mass."""
        is_constant = np.ones(len(pieces.low), bool)
        at = pieces.columns | {name: 0.6 * pieces.low + 0.4 * pieces.high}
        for axis in self.axes:
            if (slope := differentiate(self.outcome, axis)) != ZERO:
                is_constant &= ~(np.abs(evaluate(slope, at)) > 0)  # the slope of 0^x is NaN
        return is_constant

    def _include_low_ends(self, name: str, pieces: Pieces) -> Pieces:
        """Include each piece's low end if the outcome is continuous there: x * b is 0 on a cut, at x = 0."""
        below, above = step_inside(pieces.low, -1), step_inside(pieces.low, 1)
        slope = differentiate(self.outcome, name)
        before, after = (evaluate(self.outcome, pieces.columns | {name: x}) for x in (below, above))
        steep = np.abs(evaluate(slope, pieces.columns | {name: above}))
        rise = (after - before) * np.sign(evaluate(slope, pieces.columns | {name: below}))
        is_continuous = (
            (rise > 0) & (rise < 2 * steep * (above - below)) & (pieces.low > self.axes[name].low[0])
        )
        return Pieces(
            np.where(is_continuous, step_inside(below, -1), pieces.low), pieces.high, pieces.columns
        )

    def _evaluate_dirac_states(self, name: str, pieces: Pieces) -> list[Contribution]:
        """Return the outcome's density at the child's Dirac states, by the change of variables."""
        if self.child.dirac_states is None or name not in self.outcome.names:
            return []
        mesh, dirac_states = self.axes[name], np.flatnonzero(self.child.dirac_states)
        cut = Cut(self.outcome, self.child.atoms[dirac_states])
        owner, x, which = find_crossings(self._include_low_ends(name, pieces), self._get_axis(name), cut)
        if not len(owner):
            return []
        columns = take_rows(pieces.columns, owner)
        at, cell = {**columns, name: x}, columns[CELL]
        speed = (
            np.abs(evaluate(differentiate(self.outcome, name), at))
            * mesh.coordinate.compute_slope(x)
            * mesh.width[cell]
        )
        weight = self.options.dirac_width * evaluate(self.guard, at) / speed
        weight[~np.isfinite(weight)] = 0
        if mesh.dirac_states is not None:  # a root at a Dirac state of the parent is counted there
            weight[mesh.find_atoms(x)[1]] = 0
        spread = mesh.evaluate_basis(cell, mesh.to_local(cell, x[:, None]), dual=True)
        return [
            Contribution(
                columns, dirac_states[which], spread.transpose(0, 2, 1) * weight[:, None, None], True
            )
        ]


def _list_cells(mesh: Mesh, held: dict[str, np.ndarray], rows: int) -> Pieces:
    """Return every cell of a mesh, once for each row of held values."""
    row, cell = np.divmod(np.arange(rows * mesh.cells), mesh.cells)
    return Pieces(mesh.low[cell], mesh.high[cell], {**take_rows(held, row), ROW: row, CELL: cell})


def sum_by_key(
    key: np.ndarray, blocks: np.ndarray, factors: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Sum the blocks that share a key, each after an outer product with its row of `factors`.

    Return one member of each group, and the sums with shape (group, [factor,] *block's axes).
    """
    order = key.argsort(kind="stable")
    ordered = key[order]
    opens = np.ones(len(key), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=opens[1:])
    starts = opens.nonzero()[0]
    if factors is None:
        return order[starts], np.add.reduceat(blocks[order], starts)
    sizes = np.concatenate([starts[1:], [len(key)]]) - starts
    by_size = sizes.argsort(kind="stable")
    starts, sizes = starts[by_size], sizes[by_size]
    sums, begin = np.empty((len(starts), factors.shape[1], blocks[0].size)), 0
    while begin < len(starts):  # one matrix product for each class of similar sizes, padded to the largest
        end = sizes.searchsorted(2 * sizes[begin] + _MAX_PADDING // (len(starts) - begin), side="right")
        ranks = np.arange(sizes[end - 1])
        is_member = ranks < sizes[begin:end, None]
        members = order[starts[begin:end, None] + ranks * is_member]
        left = factors.take(members, axis=0) * is_member[..., None]
        np.matmul(left.mT, blocks.reshape(len(key), -1).take(members, axis=0), out=sums[begin:end])
        begin = end
    return order[starts], sums.reshape(len(starts), -1, *blocks.shape[1:])
