"""Create the unknowns of a program, and record the static facts about each."""

import math
from collections.abc import Iterable

import numpy as np

from finebayes.engines.mesh.compiler.curves import find_curves
from finebayes.engines.mesh.compiler.cuts import find_cuts
from finebayes.engines.mesh.program import Kind, Part, Unknown
from finebayes.errors import UnsuitedError
from finebayes.expressions.algebra import ONE, ZERO, build_linear, build_sum, is_call, negate, split_linear
from finebayes.expressions.branches import Branch, combine_guards, split_branches
from finebayes.expressions.calculus import differentiate
from finebayes.expressions.functions import COMPARISONS, MIRRORED, OPPOSITE
from finebayes.expressions.intervals import Range, compute_hull
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Call, Draw, Expr, Name, Number, call, walk
from finebayes.ir.query import Budget

MAX_FINITE_INTEGERS = 64
"""An integer with no more values than this always has a state for each."""
ROUNDINGS = ("floor", "ceil", "round")
_TYPICAL_VALUE_COUNT = 100
"""The number of values assumed for a meshed integer that is later enumerated."""


class ProgramBuilder:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.unknowns: dict[str, Unknown] = {}
        self.ranges: dict[str, Range] = {}
        self.meshed: set[str] = set()
        self.real: set[str] = set()
        self.with_atoms: set[str] = set()
        """The real unknowns that may have point masses."""
        self.sizes: dict[str, float] = {}
        """The approximate number of values of each finite unknown."""
        self.formulas: dict[str, Expr] = {}
        """The formula of each deterministic unknown."""
        self.copies: dict[str, set[str]] = {}
        """For each real unknown: those of which it may be a univariate function on some branch."""
        self.named: dict[Expr, Name] = {}
        self.truncation_events: list[str] = []
        self.node = ""
        """The user's node that is being compiled."""

    def get_meshed_names(self, *exprs: Expr) -> set[str]:
        return {name for expr in exprs for name in expr.names if name in self.meshed}

    def create_name(self) -> str:
        return f"{self.node}#{len(self.unknowns)}"

    def add_unknown(self, unknown: Unknown) -> Name:
        self.budget.check_deadline()
        name = unknown.name
        self.unknowns[name], self.ranges[name] = unknown, unknown.range
        if unknown.kind is Kind.FINITE:
            inherited = math.prod(self.sizes.get(parent, _TYPICAL_VALUE_COUNT) for parent in unknown.parents)
            self.sizes[name] = min(inherited, 1e9) if unknown.values is None else len(unknown.values)
        else:
            self.meshed.add(name)
        if unknown.kind is Kind.REAL:
            self.real.add(name)
            sole = (
                x
                for part in unknown.parts
                if not unknown.shared_with
                for x in self._list_sole_inputs(part.outcome)
            )
            self.copies[name] = {name}.union(*(self.copies[parent] for parent in sole))
            if not all(self.is_diffuse(part.outcome) for part in unknown.parts):
                self.with_atoms.add(name)
        return Name(name)

    def materialize_formula(self, expr: Expr, states: int | None = None) -> Name:
        """Return the unknown that equals a formula of few inputs. Equal formulas share one."""
        name = expr if isinstance(expr, Name) else self.named.get(expr)
        if name is None or (states is not None and not self._has_states(name.id, states)):
            name = self.named[expr] = self.add_unknown(self.build_unknown([Branch(ONE, expr)], states))
            self.formulas[name.id] = expr
        return name

    def build_unknown(
        self,
        options: list[Branch],
        states: int | None = None,
        name: str | None = None,
        *,
        may_tie: bool = False,
    ) -> Unknown:
        """Build an unknown that takes each outcome, a draw or a formula, with the probability of its
        guard.
        """
        span = compute_hull(compute_range(outcome, self.ranges) for _, outcome in options)
        if states is not None:
            span = Range(0.0, states - 1.0, True)
        elif span.low == span.high:
            options = [Branch(guard, Number(span.low)) for guard, _ in options]
        is_small = span.integer and span.high - span.low < max(MAX_FINITE_INTEGERS, states or 0)
        options = [piece for option in options for piece in self._split_smooth_pieces(option, is_small)]
        if len(self.get_meshed_names(*(expr for option in options for expr in option)) - self.real) > 1:
            options = [Branch(*map(self._shift_comparisons, option)) for option in options]
        if not span.integer:
            options = [Branch(guard, self._materialize_integer_draw(outcome)) for guard, outcome in options]
        outcomes = [outcome for _, outcome in options]
        if is_small:
            kind = Kind.FINITE
        elif span.integer:
            kind = Kind.INTEGER if any(map(self._fills_integers, outcomes)) else Kind.FINITE
        else:
            kind = Kind.REAL if any(map(self._is_real, outcomes)) else Kind.FINITE
        for guard, outcome in options:
            self.enumerate_rough_inputs(guard, outcome)
            if not may_tie:
                self._reject_ties(guard, *(() if isinstance(outcome, Draw) else (outcome,)))
            if not isinstance(outcome, Draw):
                self._enumerate_lattice_inputs(outcome, lands_on_integers=is_small or kind is Kind.INTEGER)
        real = [outcome for outcome in outcomes if self._is_real(outcome)]
        singular = [
            compute_range(outcome, self.ranges) for outcome in real if not self._has_smooth_ends(outcome)
        ]
        return Unknown(
            name or self.create_name(),
            self.node,
            kind,
            span,
            tuple(sorted({parent for option in options for expr in option for parent in expr.names})),
            tuple(self._build_part(*option) for option in options),
            values=np.arange(span.low, span.high + 1) if is_small else None,
            smooth_ends=(
                all(own.low != span.low for own in singular),
                all(own.high != span.high for own in singular),
            ),
        )

    def fold_saturated(self, expr: Expr) -> Expr:
        """Decide each comparison of a continuous formula with an end of its range, as in logistic(x) < 1.

        The formula reaches that end with probability 0, but its value in float64 may saturate there.
        """
        if expr.names.isdisjoint(self.real) or not expr.args:
            return expr
        match expr:
            case Call(op, (Number() as limit, Call() as value)) if op in COMPARISONS:
                return self.fold_saturated(Call(MIRRORED[op], (value, limit)))
            case Call(op, (Call() as value, Number(limit))) if op in COMPARISONS and math.isfinite(limit):
                low, high, _ = compute_range(value, self.ranges)
                if low < high and limit in (low, high) and self.is_diffuse(value):
                    return Number(float(op in ("ne", *(("gt", "ge") if limit == low else ("lt", "le")))))
        return expr.with_args(tuple(map(self.fold_saturated, expr.args)))

    def enumerate_rough_inputs(self, *exprs: Expr) -> None:
        """Give a state to each value of an integer that a rounding or periodic function reads."""
        if not self.get_meshed_names(*exprs) <= self.real:
            rough = (
                part
                for e in exprs
                for part in walk(e)
                if is_call(part, *ROUNDINGS, "mod", "sin", "cos", "tan")
            )
            self._enumerate_integers(
                name for part in rough if part.names.isdisjoint(self.real) for name in part.names
            )

    def _shift_comparisons(self, expr: Expr) -> Expr:
        """Move comparisons of two meshed integers to half-integers, where their cells end."""
        if not isinstance(expr, Call) or len(meshed := self.get_meshed_names(expr)) < 2:
            return expr
        if expr.op not in COMPARISONS or meshed & self.real:
            return expr.with_args(tuple(map(self._shift_comparisons, expr.args)))
        constant, terms = split_linear(build_sum(expr.args[0], negate(expr.args[1])))
        gap = build_linear(0, terms)
        if not (self.is_unit_sum(gap) and compute_range(gap, self.ranges).integer):
            self._enumerate_integers(meshed)
            return expr
        below, above = (
            call("lt", gap, math.ceil(-constant) - 0.5),
            call("gt", gap, math.floor(-constant) + 0.5),
        )
        strict = {"lt": below, "gt": above, "ne": call("or", below, above)}
        return strict.get(expr.op) or call("not", strict[OPPOSITE[expr.op]])

    def _enumerate_integers(self, names: Iterable[str]) -> None:
        for name in names:
            self.unknowns[name].is_enumerated = self.unknowns[name].kind is Kind.INTEGER

    def _enumerate_lattice_inputs(self, outcome: Expr, *, lands_on_integers: bool) -> None:
        """Enumerate integer inputs, unless the formula maps ranges onto ranges or adds continuous noise."""
        moving = [name for name in self.get_meshed_names(outcome) if differentiate(outcome, name) != ZERO]
        if not (self.is_diffuse(outcome) or (lands_on_integers and self.is_unit_sum(outcome))):
            self._enumerate_integers(moving)

    def _list_sole_inputs(self, outcome: Expr) -> list[str]:
        """List the real inputs that may be the only one to vary, while every other is at a point mass."""
        real = set() if isinstance(outcome, Draw) else self.real & outcome.names
        return [name for name in real if real - {name} <= self.with_atoms]

    def _reject_ties(self, *exprs: Expr) -> None:
        """Two functions of one ancestor have mass on a curve, which a product of meshes cannot represent."""
        for expr in exprs:
            real = [self.copies[name] for name in expr.names if name in self.real]
            if len(real) == 2 and real[0] & real[1]:
                raise UnsuitedError(
                    f"Node {self.node!r} combines values that may be tied through a shared cause, "
                    "which a mesh cannot represent. Use method='sample'."
                )

    def _has_states(self, name: str, count: int) -> bool:
        values = self.unknowns[name].values
        return values is not None and len(values) == count and values[0] == 0

    def _split_smooth_pieces(self, option: Branch, is_small: bool) -> list[Branch]:
        guard, outcome = option
        meshed = self.get_meshed_names(outcome)
        if isinstance(outcome, Draw) or not meshed:
            return [option]
        if (
            is_small
            and not is_call(outcome, *ROUNDINGS)
            and all(differentiate(outcome, n) == ZERO for n in meshed)
        ):
            return [option]
        return [
            Branch(combine_guards(guard, inner), piece) for inner, piece in split_branches(outcome, meshed)
        ]

    def _materialize_integer_draw(self, outcome: Expr) -> Expr:
        if isinstance(outcome, Draw) and outcome.family.integer:
            return self.add_unknown(self.build_unknown([Branch(ONE, outcome)]))
        return outcome

    def _build_part(self, guard: Expr, outcome: Expr) -> Part:
        is_drawn_or_rounded = isinstance(outcome, Draw) or is_call(outcome, *ROUNDINGS)
        exprs = (guard, *outcome.args) if is_drawn_or_rounded else (guard, outcome)
        if not self.get_meshed_names(*exprs):
            return Part(guard, outcome, ())
        cuts = find_cuts(exprs, self.meshed, self.ranges, self.budget)
        return Part(guard, outcome, cuts, find_curves(exprs, self.meshed, self.ranges, self.budget))

    def _is_real(self, outcome: Expr) -> bool:
        if isinstance(outcome, Draw):
            return not outcome.family.integer
        return any(differentiate(outcome, name) != ZERO for name in outcome.names if name in self.real)

    def is_diffuse(self, outcome: Expr) -> bool:
        """Whether the outcome provably has no point mass."""
        if isinstance(outcome, Draw) or not self._is_real(outcome):
            return self._is_real(outcome)
        return all(self._has_diffuse_input(piece) for _, piece in split_branches(outcome, self.meshed))

    def _has_diffuse_input(self, smooth: Expr) -> bool:
        """Whether it varies with an unknown that has no point mass, whatever values the others take."""
        plain = self.real.intersection(smooth.names) - self.with_atoms
        for slope in (differentiate(smooth, name) for name in plain):
            low, high, _ = compute_range(slope, self.ranges)
            if low > 0 or high < 0 or (slope != ZERO and slope.names <= plain):
                return True
        return False

    def is_unit_sum(self, outcome: Expr) -> bool:
        terms = split_linear(outcome)[1]
        return all(
            isinstance(term, Name) and abs(scale) == 1 for term, scale in terms if self.get_meshed_names(term)
        )

    def _fills_integers(self, outcome: Expr) -> bool:
        if isinstance(outcome, Draw) or not outcome.names.isdisjoint(self.real):
            return True
        return bool(self.get_meshed_names(outcome)) and self.is_unit_sum(outcome)

    def _has_smooth_ends(self, outcome: Expr) -> bool:
        if isinstance(outcome, Draw):
            constants = [arg.value if isinstance(arg, Number) else None for arg in outcome.args]
            return outcome.family.has_smooth_ends(*constants)
        for name in outcome.names & self.real:
            slope = compute_range(differentiate(outcome, name), self.ranges)
            steady = 0 < slope.low <= slope.high < math.inf or -math.inf < slope.low <= slope.high < 0
            ends = zip(self.unknowns[name].smooth_ends, self.ranges[name][:2], strict=True)
            if not (steady and all(smooth or math.isinf(end) for smooth, end in ends)):
                return False
        return True
