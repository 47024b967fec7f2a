"""Propagate point masses, jumps and kinks through the formulas, so that meshes get states and edges there.

A feature has an order: -1 for a point mass, 0 for a jump in the density, 1 for a kink, and so on. Adding or
multiplying two variables adds their orders and 1. Features propagate forward from supports to children, and
backward from evidence to parents. One of order -1 that propagates backward is a Dirac state.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

import numpy as np

from finebayes.engines.mesh.grid.mesh import ATOM_TOLERANCE, EMPTY
from finebayes.engines.mesh.grid.pieces import Axis, Cut, Pieces, apply_cuts, find_crossings
from finebayes.engines.mesh.program import Curve, Kind, Part, Program, Unknown
from finebayes.engines.mesh.refinement.end_states import compute_end_values
from finebayes.engines.mesh.refinement.profiles import (
    build_child_profile,
    build_component_profile,
    build_likelihood_profile,
)
from finebayes.engines.mesh.refinement.scan import Scan
from finebayes.engines.mesh.refinement.size_function import (
    MeshSizeFunction,
    get_mesh_limits,
    list_integer_values,
)
from finebayes.engines.mesh.tables.projection import remove_rounding_call
from finebayes.errors import UnsuitedError
from finebayes.expressions.evaluate import evaluate, evaluate_exact
from finebayes.expressions.facts import get_kinks, get_support
from finebayes.expressions.tree import Draw, Expr, Number
from finebayes.ir.query import Budget

_ORDER = "#order"
_MAX_ORDER = 2.0
"""A smoother feature costs less accuracy than an extra cell costs time."""
_MAX_MARKS, _MAX_COMBINATIONS, _MAX_ATOMS = 400, 4096, 4_000_000
"""Limits on the marks of one unknown, on the combinations of several, and on the point masses of a formula.
"""
_MAX_SCANNED = 40
"""The limit on rows times cuts for a search in short steps."""
_MAX_JUMPS, _MAX_KINKS = 160, 10
"""A mesh with more jumps or kinks than this leaves them to adaptive refinement."""
Marks = dict[float, float]
"""The order of the feature at each value."""


class Features:
    """The atoms, Dirac states and required edges of each unknown, within the given ranges.

    `parity` alternates between iterations, and selects the positions of the end states.
    """

    def __init__(
        self,
        program: Program,
        size_functions: Mapping[str, MeshSizeFunction],
        budget: Budget,
        parity: int = 0,
    ) -> None:
        self.unknowns, self.size_functions, self.budget = program.unknowns, dict(size_functions), budget
        self.atoms: dict[str, np.ndarray] = {}
        self.dirac_states: dict[str, np.ndarray] = {}
        self._marks: dict[str, Marks] = {name: {} for name in size_functions}
        self._backward_marks: dict[str, Marks] = {name: {} for name in self.unknowns}
        for name, unknown in self.unknowns.items():
            if unknown.shared_with and unknown.shared_with in size_functions:
                self.size_functions[name], self._marks[name] = (
                    size_functions[unknown.shared_with],
                    self._marks[unknown.shared_with],
                )
        self._searched: dict[str, tuple[float, float]] = {}
        self._done: set[tuple[object, ...]] = set()
        self.end_values = {
            name: compute_end_values(
                size_function, index / len(size_functions), parity, is_compared=name in program.compared_names
            )
            for index, (name, size_function) in enumerate(size_functions.items())
        }
        self._is_reusable = not any(self.end_values.values())
        self._propagate_forward()
        for likelihood in program.likelihoods:
            self._mark_cuts(likelihood.cuts, is_evidence_ancestor=True, turning_order=None)
        self._propagate_backward()
        if any(self._backward_marks.values()):
            self._propagate_forward()
            if (
                self.dirac_states.keys() & size_functions.keys()
            ):  # a Dirac state is a point mass for the other children too
                self._propagate_backward()
                self._propagate_forward()
        self.scans: dict[str, Scan] = {}
        """For each variable that a curve reads."""
        self._scan_curves(program)

    def get_required_edges(self, name: str) -> np.ndarray:
        """Return the edges that resolve the narrow features of the formulas that read a variable."""
        return self.scans[name].get_edges() if name in self.scans else EMPTY

    def list_unresolved(self) -> list[str]:
        """List the variables that have more narrow features than a mesh can resolve."""
        return [name for name, scan in self.scans.items() if not scan.is_complete]

    def check_resolved(self) -> None:
        for name in self.list_unresolved():
            raise UnsuitedError(
                f"A formula of node {self.unknowns[name].node!r} has more peaks or periods than a mesh can "
                "resolve. Narrow the node's range, or use method='sample'."
            )

    def _scan_curves(self, program: Program) -> None:
        for likelihood in program.likelihoods:
            for name in self._resolve_curves(likelihood.curves, oscillations=True):
                self.scans[name].resolve_peaks(
                    build_likelihood_profile(likelihood, name, self.size_functions, self.atoms, self.budget)
                )
            for component in likelihood.branches if len(likelihood.branches) > 1 else ():
                names = (
                    component.outcome.args[0].names & self.size_functions.keys()
                    if component.outcome.args
                    else ()
                )
                for name in names if len(names) == 1 else ():
                    self._get_scan(name).resolve_peaks(
                        build_component_profile(likelihood, component, name, self.size_functions, self.atoms)
                    )
                    self._is_reusable = False
        for child, unknown in self.unknowns.items():
            for part in unknown.parts if not unknown.shared_with else ():
                is_sampled = (
                    unknown.is_evidence_ancestor or part.outcome.is_random or unknown.kind is Kind.FINITE
                )
                for name in self._resolve_curves(part.curves, oscillations=is_sampled):
                    if (
                        unknown.is_evidence_ancestor
                        and child in self.size_functions
                        and name in part.outcome.names
                    ):
                        self.scans[name].resolve_peaks(
                            build_child_profile(
                                part, self.size_functions[child], name, self.size_functions, self.atoms
                            )
                        )

    def _get_scan(self, name: str) -> Scan:
        if name not in self.scans:
            self.scans[name] = Scan(
                name, self.size_functions[name], self._compute_search_steps(name, False), self.budget
            )
        return self.scans[name]

    def _resolve_curves(self, curves: Sequence[Curve], *, oscillations: bool) -> list[str]:
        """Scan the curves, and return the variables along which a likelihood may have hidden modes."""
        names: dict[str, None] = {}
        for curve in curves:
            name = curve.name
            scan = self._get_scan(name)
            scan.resolve_curve(curve, self.atoms, oscillations=oscillations)
            if curve.cuts or len(scan.required):
                self._is_reusable = self._is_reusable and not oscillations
                names[name] = None
        return [name for name in names if self.scans[name].is_complete]

    def is_valid_for(self, size_functions: Mapping[str, MeshSizeFunction]) -> bool:
        """Whether the features need no new search for these ranges."""
        if not self._is_reusable or any(
            compute_end_values(size_function, 0.0, 0) for size_function in size_functions.values()
        ):
            return False
        return all(
            low <= size_functions[name].x[0] and size_functions[name].x[-1] <= high
            for name, (low, high) in self._searched.items()
        )

    def select_breaks(self, name: str, size_function: MeshSizeFunction, negligible_mass: float) -> np.ndarray:
        """Return the edges that a mesh should have: every jump, and the kinks unless they are many."""
        low, high = size_function.x[0], size_function.x[-1]
        marks = {x: order for x, order in self._marks[name].items() if low < x < high}
        if len(marks) > _MAX_KINKS:  # a feature far in a tail does not justify a cell
            below, above = size_function.masses.cumsum(), size_function.masses[::-1].cumsum()[::-1]
            slices = size_function.x.searchsorted(list(marks))
            nearer = np.minimum(
                below[np.minimum(slices + 1, len(below) - 1)], above[np.maximum(slices - 3, 0)]
            )
            marks = {
                x: order
                for (x, order), mass in zip(marks.items(), nearer, strict=True)
                if mass > negligible_mass
            }
        for max_order, max_count in ((_MAX_ORDER, _MAX_KINKS), (1.0, _MAX_KINKS), (0.5, _MAX_JUMPS)):
            chosen = [x for x, order in marks.items() if order <= max_order]
            if len(chosen) <= max_count:
                return _merge_close_values(np.array(chosen)) if chosen else EMPTY
        return EMPTY

    def get_dirac_mask(self, name: str) -> np.ndarray | None:
        return np.isin(self.atoms[name], self.dirac_states[name]) if name in self.dirac_states else None

    def _propagate_forward(self) -> None:
        for name, unknown in self.unknowns.items():
            if unknown.shared_with:
                self.atoms[name] = self.atoms[unknown.shared_with]
                continue
            self.budget.check_deadline()
            self.atoms[name] = self._compute_atoms(unknown)
            for part in unknown.parts:
                turns = _MAX_ORDER if part.outcome.is_random or unknown.kind is Kind.FINITE else 0.0
                self._mark_cuts(
                    part.cuts, is_evidence_ancestor=unknown.is_evidence_ancestor, turning_order=turns
                )
                if unknown.kind is not Kind.FINITE:
                    for locus, order in _list_singular_loci(part, unknown):
                        self._mark_images(name, locus, order)

    def _propagate_backward(self) -> None:
        for name, unknown in reversed(self.unknowns.items()):
            if unknown.shared_with or not unknown.is_evidence_ancestor:
                continue
            marks = self._backward_marks[name]
            if unknown.dirac_value is not None:
                marks[unknown.dirac_value] = -1.0
                self.dirac_states[name] = np.array([unknown.dirac_value])
            for part in unknown.parts:
                own = (
                    marks | self._list_rounding_steps(unknown)
                    if remove_rounding_call(part.outcome) is not part.outcome
                    else marks
                )
                for locus, order in _list_singular_loci(part, unknown) if own else ():
                    levels = np.array(
                        sorted(x for x, own_order in own.items() if own_order + order + 1 <= _MAX_ORDER)
                    )
                    orders = np.array([own[level] for level in levels]) + order + 1
                    self._mark_roots(Cut(locus, levels), orders, part.cuts, is_evidence_ancestor=True)

    def _list_rounding_steps(self, unknown: Unknown) -> Marks:
        """Return the values at which a rounded value changes from one integer to the next."""
        values = self._get_features(unknown.name)[0]
        return dict.fromkeys([*(values - 0.5), *(values + 0.5)], 0.0)

    def _compute_atoms(self, unknown: Unknown) -> np.ndarray:
        if unknown.values is not None:
            return unknown.values
        if unknown.kind is Kind.INTEGER:
            self._is_reusable = False
            values = list_integer_values(unknown, self.size_functions[unknown.name])
            return EMPTY if values is None else values
        candidates = [
            self._compute_part_atoms(part) for part in unknown.parts if not isinstance(part.outcome, Draw)
        ]
        if end_values := self.end_values.get(unknown.name):
            candidates.append(np.array([*end_values.values()]))
        atoms = _merge_close_values(np.concatenate(candidates)) if candidates else EMPTY
        if unknown.name in self.dirac_states:
            dirac_states = self.dirac_states[unknown.name]
            atoms = np.union1d(
                atoms[~np.isclose(atoms[:, None], dirac_states, rtol=1e-11, atol=0).any(axis=1)], dirac_states
            )
        return atoms if len(atoms) or unknown.kind is Kind.REAL else np.zeros(1)

    def _compute_part_atoms(self, part: Part) -> np.ndarray:
        """Return the values that a formula takes with positive probability."""
        names = sorted(part.outcome.names)
        sets = [self.atoms[name] for name in names]
        if math.prod(map(len, sets)) > _MAX_ATOMS:
            raise UnsuitedError("A formula of discrete nodes takes too many values. Use method='sample'.")
        candidates = [EMPTY]
        if all(map(len, sets)):
            at = dict(zip(names, np.ix_(*sets), strict=True))
            values = evaluate_exact(part.outcome, at)
            if part.guard.names <= part.outcome.names:
                values = np.where(evaluate(part.guard, at) > 0, values, np.nan)
            candidates.append(np.ravel(values))
        real = [name for name in names if self.unknowns[name].kind is Kind.REAL]
        for moving in (*combinations(real, 1), *combinations(real, 2)):  # 0 * x is a point mass whatever x is
            held = [name for name in names if name not in moving]
            if all(len(self.atoms[name]) for name in held):
                tried = [_choose_test_points(self.size_functions[name].x) for name in moving]
                at = dict(zip([*moving, *held], np.ix_(*tried, *(self.atoms[n] for n in held)), strict=True))
                values = evaluate_exact(part.outcome, at).reshape(3 ** len(moving), -1)
                candidates.append(values[0][(values == values[0]).all(axis=0)])
        values = np.concatenate(candidates)
        return values[~np.isnan(values)]

    def _get_features(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and the orders of an unknown's features."""
        atoms, marks = self.atoms[name], self._marks.get(name, {})
        if self.unknowns[name].kind is Kind.INTEGER and len(atoms):
            marks = {}
        return np.concatenate([atoms, list(marks)]), np.concatenate(
            [np.full(len(atoms), -1.0), list(marks.values())]
        )

    def _combine_features(self, names: Iterable[str]) -> dict[str, np.ndarray] | None:
        """Return columns with a row for each choice of one feature of each name; None if there are too
        many.
        """
        columns = {_ORDER: np.zeros(1)}
        for name in sorted(names):
            values, orders = self._get_features(name)
            rows = len(columns[_ORDER])
            if rows * len(values) > _MAX_MARKS:
                values, orders = values[orders < 0], orders[orders < 0]
            if not 0 < rows * len(values) <= _MAX_COMBINATIONS:
                return None
            old, new = np.divmod(np.arange(rows * len(values)), len(values))
            columns = {key: column[old] for key, column in columns.items()} | {name: values[new]}
            columns[_ORDER] += orders[new] + 1
        return columns

    def _mark_images(self, name: str, locus: Expr, order: float) -> None:
        if isinstance(locus, Number):
            if order > -1:
                _add_marks(self._marks[name], [locus.value], [order])
        elif (at := self._combine_features(locus.names)) is not None:
            orders = at[_ORDER] + order
            spread = orders > -1
            _add_marks(
                self._marks[name],
                (evaluate(locus, at) + 0 * orders)[spread].tolist(),
                orders[spread].tolist(),
            )

    def _mark_cuts(
        self, cuts: Sequence[Cut], *, is_evidence_ancestor: bool, turning_order: float | None
    ) -> None:
        """`turning_order` is the order of a turning point, which is singular only in the density of the
        formula's value.
        """
        for index, cut in enumerate(cuts):
            order = turning_order if cut.is_smooth else 0.0
            rises = is_evidence_ancestor and not cut.is_smooth
            if order is not None and (
                rises or sum(name in self.size_functions for name in cut.expr.names) == 1
            ):
                self._mark_roots(
                    cut, np.full(len(cut.levels), order), cuts[:index], is_evidence_ancestor=rises
                )

    def _mark_roots(
        self, cut: Cut, orders: np.ndarray, before: Sequence[Cut], *, is_evidence_ancestor: bool
    ) -> None:
        """Mark where each meshed name brings a formula to its levels, with the other names at their
        features.
        """
        for name in sorted(cut.expr.names & self.size_functions.keys()):
            columns = (
                None if self.unknowns[name].shared_with else self._combine_features(cut.expr.names - {name})
            )
            if columns is None:
                continue
            earlier = [other for other in before if other.expr.names <= cut.expr.names]
            finely = any(other.scan or other.period for other in (cut, *earlier))
            search = (
                cut.expr,
                name,
                cut.levels.tobytes(),
                orders.tobytes(),
                len(columns[_ORDER]),
                is_evidence_ancestor,
            )
            if search in self._done or (finely and len(columns[_ORDER]) * len(earlier) > _MAX_SCANNED):
                continue
            self.budget.check_deadline()
            self._done.add(search)
            edges = self._compute_search_steps(name, finely)
            row, step = np.divmod(np.arange(len(columns[_ORDER]) * (len(edges) - 1)), len(edges) - 1)
            axis = Axis(name, self.size_functions[name].coordinate, False)
            pieces = Pieces(
                edges[step], edges[step + 1], {key: column[row] for key, column in columns.items()}
            )
            pieces = apply_cuts(pieces, axis, earlier)
            owner, roots, level = find_crossings(pieces, axis, cut)
            root_orders = pieces.columns[_ORDER][owner] + (orders[0] if cut.period else orders[level])
            if self.unknowns[name].kind is Kind.REAL and (root_orders <= -1).any():
                self._add_dirac_states(name, roots[root_orders <= -1])
            _add_marks(
                self._marks[name], roots[root_orders > -1].tolist(), root_orders[root_orders > -1].tolist()
            )
            if is_evidence_ancestor:
                _add_marks(self._backward_marks[name], roots.tolist(), root_orders.tolist())

    def _add_dirac_states(self, name: str, values: np.ndarray) -> None:
        taken = np.isclose(values[:, None], self.atoms[name], rtol=1e-11, atol=0).any(axis=1)
        if not taken.all():
            self.dirac_states[name] = _merge_close_values(
                np.concatenate([self.dirac_states.get(name, EMPTY), values[~taken]])
            )

    def _compute_search_steps(self, name: str, finely: bool) -> np.ndarray:
        """Return the edges of the steps in which to search for roots: beyond the current range, unless
        `finely`.
        """
        size_function = self.size_functions[name]
        if finely:
            self._is_reusable = False
            return size_function.x[
                np.linspace(0, len(size_function.x) - 1, min(len(size_function.x), 17)).astype(int)
            ]
        if name not in self._searched:
            start, end = size_function.coordinate.to_u(size_function.x[[0, -1]])
            wider = size_function.coordinate.to_x(
                np.array([start, end]) + np.array([-1, 1]) * min(end - start, 1e150)
            )
            low, high = get_mesh_limits(self.unknowns[name], size_function.coordinate)
            self._searched[name] = (
                min(np.fmax(wider[0], low), size_function.x[0]),
                max(np.fmin(wider[1], high), size_function.x[-1]),
            )
        return np.array(self._searched[name])


def _choose_test_points(edges: np.ndarray) -> np.ndarray:
    return np.interp(np.array([0.27, 0.48, 0.81]) * (len(edges) - 1), np.arange(len(edges)), edges)


def _list_singular_loci(part: Part, unknown: Unknown) -> list[tuple[Expr, float]]:
    """List the formulas at which the unknown's conditional distribution has features, with their orders."""
    draw = part.outcome
    if not isinstance(draw, Draw):
        return (
            [(remove_rounding_call(draw), -1.0)]
            if unknown.kind is not Kind.FINITE
            or unknown.dirac_value is not None
            or remove_rounding_call(draw) is not draw
            else []
        )
    ends = [
        (end, side)
        for end, side in zip(get_support(draw), (1, -1), strict=True)
        if not (isinstance(end, Number) and math.isinf(end.value))
    ]
    return [
        *((end, _estimate_end_order(draw, end, side)) for end, side in ends),
        *((kink, 1.0) for kink in get_kinks(draw)),
    ]


def _estimate_end_order(draw: Draw, end: Expr, side: int) -> float:
    """Return the power with which a fixed density vanishes at an end of its support, or 0."""
    if draw.names or draw.family.integer:
        return 0.0
    parameters, at = [evaluate(arg, {}) for arg in draw.args], evaluate(end, {})
    step = 1e-5 * abs(draw.family.approximate_quantile(0.0, *parameters) - at)
    near, far = draw.family.logpdf(at + side * step * np.array([1, math.e]), *parameters)
    return round(float(np.fmin(np.fmax(far - near, 0), 10)), 2) if far > -np.inf else 10.0


def _add_marks(marks: Marks, values: Iterable[float], orders: Iterable[float]) -> None:
    for value, order in zip(values, orders, strict=True):
        if (
            len(marks) < _MAX_MARKS
            and math.isfinite(value)
            and order <= min(marks.get(value, math.inf), _MAX_ORDER)
        ):
            marks[value] = order


def _merge_close_values(values: np.ndarray) -> np.ndarray:
    values = np.unique(values)
    apart = values[1:] - values[:-1] > ATOM_TOLERANCE * np.minimum(np.abs(values[1:]), 1e300)
    return values if apart.all() else values[np.concatenate([[True], apart])]
