"""The values that a node can take under the formulas and the evidence, for arbitrary probabilities.

A table then imposes no constraint, and a draw only its support, so the network splits into small
components. A component with few joint values is enumerated. Any other is bounded by interval arithmetic
with shaving, which can overestimate a range but never underestimates it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from finebayes.analysis.value_set import ValueSet
from finebayes.distributions.registry import FAMILIES
from finebayes.expressions.evaluate import evaluate_exact
from finebayes.expressions.facts import get_support
from finebayes.expressions.functions import FUNCTIONS
from finebayes.expressions.intervals import ANYTHING, Range, intersect_ranges
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Call, Draw, Expr, Name, Number
from finebayes.ir.evidence import Observation, compute_likelihood, get_closed_bounds
from finebayes.ir.graph import FactorGraph
from finebayes.ir.variable import Variable

_MAX_ROWS = 200_000
"""Keeps the enumeration of one component to a few milliseconds for each variable."""
_MAX_BOXES, _MAX_SHAVED_VARIABLES = 32, 24
"""Shaving one variable in one box takes up to 128 propagations through the component."""


@dataclass(frozen=True)
class Constraint:
    """The variable equals a possible value of `formula` that satisfies `observation`."""

    name: str
    formula: Expr
    observation: Observation | None


class _EnumerationLimitError(Exception):
    """A component has too many joint values to enumerate."""


class FeasibleSets:
    def __init__(self, graph: FactorGraph) -> None:
        self._constraints: dict[str, Constraint] = {}
        for name, variable in graph.select_relevant().items():
            self._constraints[name] = constraint = Constraint(
                name, _build_relaxed_formula(variable), graph.evidence.get(name)
            )
            if variable.data and constraint.formula.names:  # only the most extreme data can bind
                highest = max(variable.data, key=lambda datum: get_closed_bounds(datum)[0])
                lowest = min(variable.data, key=lambda datum: get_closed_bounds(datum)[1])
                for key, datum in ((f"{name}\0highest", highest), (f"{name}\0lowest", lowest)):
                    self._constraints[key] = replace(constraint, name=key, observation=datum)
        self._indices = {name: index for index, name in enumerate(self._constraints)}
        self._binding_children: dict[str, list[str]] = defaultdict(list)
        for name, constraint in reversed(self._constraints.items()):
            if constraint.observation is not None or name in self._binding_children:
                for parent in constraint.formula.names:
                    self._binding_children[parent].append(name)
        self._cache: dict[str, ValueSet] = {}

    def compute(self, name: str) -> ValueSet:
        if name not in self._cache:
            constraints = self._select_component(name)
            try:
                with np.errstate(all="ignore"):
                    self._cache[name] = ValueSet.from_points(_Enumeration(constraints).columns[name])
            except _EnumerationLimitError:
                self._cache[name] = ValueSet.from_ranges(_bound_target(constraints, name))
        return self._cache[name]

    def is_empty(self) -> bool:
        """Whether the constraints are proved to have no solution."""
        checked: set[str] = set()
        for name, constraint in self._constraints.items():
            if constraint.observation is not None and name not in checked:
                checked.update(member.name for member in self._select_component(name))
                if _is_empty(self._select_component(name)):
                    return True
        return False

    def _select_component(self, name: str) -> list[Constraint]:
        """Return the constraints that are connected to a variable, in topological order."""
        members, pending = {name}, [name]
        for member in pending:
            new_members = {
                *self._constraints[member].formula.names,
                *self._binding_children.get(member, ()),
            } - members
            members |= new_members
            pending += new_members
        return [self._constraints[member] for member in sorted(members, key=self._indices.__getitem__)]


def _is_empty(constraints: list[Constraint]) -> bool:
    try:
        return not len(_Enumeration(constraints).columns["\0row"])
    except _EnumerationLimitError:
        free = [constraint.name for constraint in constraints if constraint.formula.is_random]
        return (
            _shave_ranges(constraints, {}, free if len(constraints) <= _MAX_SHAVED_VARIABLES else []) is None
        )


def _relax_draws(expr: Expr) -> Expr:
    """Replace each draw by a uniform draw over its support."""
    if isinstance(expr, Draw):
        family = FAMILIES["DiscreteUniform" if expr.family.integer else "Uniform"]
        return Draw(family, tuple(map(_relax_draws, get_support(expr))))
    return expr.with_args(tuple(map(_relax_draws, expr.args))) if expr.is_random else expr


def _build_relaxed_formula(variable: Variable) -> Expr:
    if variable.formula is not None:
        return _relax_draws(variable.formula)
    return Draw(FAMILIES["DiscreteUniform"], (Number(0), Number(len(variable.states or ()) - 1)))


class _Enumeration:
    """Every joint value of some variables, one in each row of `columns`."""

    def __init__(self, constraints: list[Constraint]) -> None:
        self.columns: dict[str, np.ndarray] = {"\0row": np.zeros(1)}
        for constraint in constraints:
            values = self._evaluate_column(self._expand_draws(constraint.formula))
            kept = compute_likelihood(constraint.observation, values) > 0
            self.columns = {name: column[kept] for name, column in self.columns.items() if name[0] != "\0"}
            self.columns |= {constraint.name: values[kept], "\0row": values[kept]}

    def _evaluate_column(self, expr: Expr) -> np.ndarray:
        return np.broadcast_to(evaluate_exact(expr, self.columns), self.columns["\0row"].shape)

    def _expand_draws(self, expr: Expr) -> Expr:
        """The formula with a new column for each draw, whose values multiply the rows."""
        if not expr.is_random:
            return expr
        if (isinstance(expr, Draw) and not expr.family.integer) or (
            isinstance(expr, Call) and expr.op not in FUNCTIONS
        ):
            raise _EnumerationLimitError
        args = tuple(map(self._expand_draws, expr.args))
        if not isinstance(expr, Draw):
            return expr.with_args(args)
        low, high = np.ceil(self._evaluate_column(args[0])), np.floor(self._evaluate_column(args[1]))
        counts = np.where(high >= low, high - low + 1, 1)
        if not counts.sum() <= _MAX_ROWS:
            raise _EnumerationLimitError
        rows = np.arange(len(counts)).repeat(counts.astype(int))
        self.columns = {name: column[rows] for name, column in self.columns.items()}
        name = f"\0{len(self.columns)}"
        self.columns[name] = (
            np.where(high >= low, low, np.nan)[rows] + np.arange(len(rows)) - rows.searchsorted(rows)
        )
        return Name(name)


def _bound_target(constraints: list[Constraint], target: str) -> list[Range]:
    """The target's range for each joint value of the variables that have fewest values."""
    outer_ranges = _propagate_ranges(constraints, {})
    if outer_ranges is None:  # rounding lost the evidence
        return [Range(-math.inf, math.inf)]
    free = [
        constraint for constraint in constraints if constraint.formula.is_random or constraint.name == target
    ]
    choices: dict[str, list[Range]] = {}
    for constraint in sorted(free, key=lambda constraint: constraint.name != target):
        low, high, integer = outer_ranges[constraint.name]
        if integer and (high - low + 1) * math.prod(map(len, choices.values())) <= _MAX_BOXES:
            values = np.arange(low, high + 1)
            choices[constraint.name] = [
                Range(x, x, True)
                for x in values[compute_likelihood(constraint.observation, values) > 0].tolist()
            ]
    is_constrained = any(
        constraint.observation is not None and constraint.formula.names for constraint in constraints
    )
    shaved = [
        constraint.name
        for constraint in free
        if is_constrained and (len(constraints) <= _MAX_SHAVED_VARIABLES or constraint.name == target)
    ]
    boxes = (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
    target_ranges = [ranges[target] for box in boxes if (ranges := _shave_ranges(constraints, box, shaved))]
    return target_ranges or [outer_ranges[target]]


def _propagate_ranges(constraints: list[Constraint], box: Mapping[str, Range]) -> dict[str, Range] | None:
    """The range of each variable, inside a box; None if the box contradicts the evidence."""
    ranges: dict[str, Range] = {}
    for constraint in constraints:
        bounds: Range | None = compute_range(constraint.formula, ranges)
        for limits in (get_closed_bounds(constraint.observation), box.get(constraint.name, ANYTHING)):
            bounds = bounds and intersect_ranges(bounds, limits)
        if bounds is None:
            return None
        ranges[constraint.name] = bounds
    return ranges


def _shave_ranges(
    constraints: list[Constraint], box: dict[str, Range], names: list[str]
) -> dict[str, Range] | None:
    """Remove, from both ends of each variable in `names`, the values that contradict the evidence."""
    ranges = _propagate_ranges(constraints, box)
    for name in names:
        if ranges is None:
            break

        def is_feasible(a: float, b: float, name: str = name) -> bool:
            return _propagate_ranges(constraints, box | {name: Range(min(a, b), max(a, b))}) is not None

        low, high, _ = ranges[name]
        box[name] = Range(_find_boundary(is_feasible, low, high), _find_boundary(is_feasible, high, low))
        ranges = _propagate_ranges(constraints, box)
    return ranges


def _find_boundary(is_feasible: Callable[[float, float], bool], start: float, end: float) -> float:
    """Return the furthest x towards `end` such that [start, x] is infeasible; `start` if there is none."""
    if is_feasible(start, start):
        return start
    before, after = _convert_to_rank(start), _convert_to_rank(end)
    while abs(after - before) > 1:
        middle = (before + after) // 2
        before, after = (
            (before, middle) if is_feasible(start, _convert_from_rank(middle)) else (middle, after)
        )
    return _convert_from_rank(before)


def _convert_to_rank(x: float) -> int:
    """Return the index of `x` among all floats, so that 64 bisection steps find any of them."""
    return int(np.float64(abs(x)).view(np.int64)) * (1 if x > 0 else -1)


def _convert_from_rank(rank: int) -> float:
    return math.copysign(np.int64(abs(rank)).view(np.float64), rank)
