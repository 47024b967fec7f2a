"""The support of each variable: its range, and where it may have point masses."""

from collections.abc import Iterable, Mapping
from typing import Self

from finebayes.analysis.point_masses import bound_atoms, find_sources, is_discrete
from finebayes.expressions.intervals import ANYTHING, Range, intersect_ranges
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Expr
from finebayes.ir.memo import memoize
from finebayes.ir.variable import Variable


class Supports:
    """Facts about named values, which are defined parents first."""

    def __init__(self) -> None:
        self.ranges: dict[str, Range] = {}
        self.atoms: dict[str, Range | None] = {}
        """Bounds on each name's point masses; None if it has none."""
        self._discrete: set[str] = set()
        self._sources: dict[str, int] = {}

    @staticmethod
    def from_discrete(names: Iterable[str]) -> Supports:
        """Names that may have any values, taken as given."""
        supports = Supports()
        for name in names:
            supports.define_discrete(name)
        return supports

    def define(self, name: str, formula: Expr, bounds: Range | None = None) -> None:
        """Add a name or redefine it. `bounds` replaces the range that the formula has."""
        bounds = bounds or compute_range(formula, self.ranges)
        if self.is_discrete(formula):
            self.define_discrete(name, bounds)
            return
        self._discrete.discard(name)
        atoms = self.bound_atoms(formula)
        self.atoms[name] = atoms and intersect_ranges(atoms, bounds)
        own_source = 1 << len(self._sources) if formula.is_random else 0
        self._sources[name] = find_sources(formula, self._sources) | own_source
        self.ranges[name] = bounds  # last, as other threads take it to mean that the name is complete

    def define_discrete(self, name: str, bounds: Range = ANYTHING) -> None:
        self._discrete.add(name)
        self.atoms[name], self._sources[name], self.ranges[name] = bounds, 0, bounds

    def bound(self, expr: Expr) -> Range:
        return compute_range(expr, self.ranges)

    def bound_atoms(self, expr: Expr, ranges: Mapping[str, Range] | None = None) -> Range | None:
        """`ranges` may be narrower than those of the names, as inside a branch."""
        return bound_atoms(expr, ranges or self.ranges, self.atoms, self._sources)

    def is_discrete(self, expr: Expr) -> bool:
        return is_discrete(expr, self._discrete)

    def may_take(self, expr: Expr, value: float) -> bool:
        """Whether a value may lie in a formula's support."""
        return intersect_ranges(self.bound(expr), Range(value, value)) is not None

    def may_have_atom(self, expr: Expr, value: float) -> bool:
        """Whether a formula may equal a value with positive probability."""
        atoms = self.bound_atoms(expr)
        return atoms is not None and intersect_ranges(atoms, Range(value, value)) is not None


class SupportAnalysis(Supports):
    """The prior supports of a graph's variables, each computed when it is first needed."""

    def __init__(self, variables: Mapping[str, Variable]) -> None:
        super().__init__()
        self._variables = variables

    def cover(self, *names: str) -> Self:
        """Define these variables and their ancestors."""
        pending = list(names)
        while pending:
            variable = self._variables[pending[-1]]
            formula = None if variable.states else variable.formula
            if missing := [name for name in (formula.names if formula else ()) if name not in self.ranges]:
                pending += missing
            elif (name := pending.pop()) in self.ranges:
                continue
            elif formula:
                self.define(name, formula)
            else:
                states = variable.states
                self.define_discrete(name, Range(0.0, len(states) - 1.0, True) if states else ANYTHING)
        return self


def get_supports(variables: Mapping[str, Variable]) -> SupportAnalysis:
    """The analysis that all queries on these variables share."""
    return memoize(variables, SupportAnalysis, lambda: SupportAnalysis(variables))
