"""Lower evidence and data to likelihoods, grouped so that one array operation evaluates many."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from finebayes.engines.mesh.compiler.curves import find_curves
from finebayes.engines.mesh.compiler.cuts import find_cuts
from finebayes.engines.mesh.compiler.decomposition import fits_in_table, reduce_to_one_input
from finebayes.engines.mesh.compiler.draws import DrawLowering, find_core, is_choice
from finebayes.engines.mesh.compiler.inputs import RowInputError
from finebayes.engines.mesh.program import COUNT, HIGH, LOW, ROW, Kind, Likelihood, has_kinks
from finebayes.expressions.algebra import ONE, ZERO, simplify
from finebayes.expressions.branches import Branch, combine_guards, split_branches
from finebayes.expressions.facts import get_kinks, get_support
from finebayes.expressions.functions import BOOLEAN
from finebayes.expressions.intervals import Range
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Call, Draw, Expr, Name, Number, call, substitute
from finebayes.ir.evidence import Between, Exactly, Observation, Weighted, build_likelihood, get_closed_bounds

_MAX_JOINT_INPUTS = 4
"""The most meshed inputs of one likelihood table."""
_MAX_KINKS = 64
"""With more data, only the extreme values give edges: the other kinks are each too small to matter."""


@dataclass(frozen=True, eq=False)
class Term:
    """Observations, all exact or all intervals, of independent draws of one mixture."""

    node: str
    branches: tuple[Branch, ...]
    evidence: tuple[Observation, ...] = (Exactly(0),)
    when: Expr = ONE
    mixed: bool = False
    row_bounds: np.ndarray | None = None
    """(2, row): the closed interval that replaces the single observation in each row of a batch."""


class ObservationLowering:
    def __init__(self, draw_lowering: DrawLowering) -> None:
        self.draw_lowering, self.builder = draw_lowering, draw_lowering.builder
        self.terms: list[Term] = []

    def observe_draws(self, formula: Expr, evidence: Sequence[Observation]) -> None:
        """Record observations, each of its own independent draw of a formula."""
        draw_lowering, before = self.draw_lowering, self.draw_lowering.drawn
        expr = draw_lowering.merge_formula(formula)
        options = draw_lowering.split_mixture(expr)
        plain = [outcome for _, outcome in options if not isinstance(outcome, Draw)]
        weighted = any(isinstance(observation, Weighted) for observation in evidence)
        if len(evidence) > 1 and (
            draw_lowering.drawn > before or weighted or self.builder.get_meshed_names(*plain)
        ):
            for observation in evidence:
                self.observe_draws(formula, [observation])
            return
        if self.builder.get_meshed_names(*plain):
            self._observe_formula(expr, options, evidence[0])
            return
        together: dict[type, list[Observation]] = {}
        for observation in evidence:
            if plain or weighted:
                self._add_terms(options, (observation,))
            else:
                together.setdefault(type(observation), []).append(observation)
        for alike in together.values():
            self._add_terms(options, tuple(alike))

    def observe_rows(self, name: str, formula: Expr, observation: Observation, bounds: np.ndarray) -> None:
        """Record an observation whose `bounds` differ between rows. `observation` gives only its type."""
        start = len(self.terms)
        self.observe_draws(formula, [observation])
        terms = self.terms[start:]
        outcomes = [outcome for term in terms for _, outcome in term.branches]
        if not terms or any(
            not isinstance(each, Draw) or self._list_moving_features(each) for each in outcomes
        ):
            raise RowInputError(name)
        self.terms[start:] = [replace(term, row_bounds=bounds) for term in terms]

    def observe_unknown(self, name: Name, observation: Observation) -> None:
        """Record an observation of an unknown that other formulas read, and narrow its range."""
        builder, unknown = self.builder, self.builder.unknowns[name.id]
        self.terms.append(Term(builder.node, (Branch(build_likelihood(name, observation), ONE),)))
        low, high, _ = get_closed_bounds(observation)
        if isinstance(observation, Between):  # a mesh ends at the limit itself, whether or not it is included
            low, high = observation.low, observation.high
        if unknown.kind is Kind.INTEGER:
            low, high = float(np.ceil(low)), float(np.floor(high))
        old = unknown.range
        new = Range(max(old.low, low), min(old.high, high), old.integer)
        if unknown.kind is not Kind.FINITE and new.low < new.high:
            unknown.range = builder.ranges[name.id] = new
            below, above = unknown.smooth_ends
            unknown.smooth_ends = (below or new.low > old.low, above or new.high < old.high)

    def _observe_formula(self, expr: Expr, options: list[Branch], observation: Observation) -> None:
        """Add an unknown with the observed value as its only state, so that its table is the likelihood."""
        builder, draw_lowering = self.builder, self.draw_lowering
        dirac_value: float | None
        outcomes = [outcome for _, outcome in options]
        if not fits_in_table(builder, *(part for option in options for part in option)) and is_choice(expr):
            options = [
                Branch(
                    ONE,
                    draw_lowering.lower_formula(
                        expr.with_args(tuple(map(draw_lowering.materialize_draws, expr.args)))
                    ),
                )
            ]
            outcomes = [options[0].outcome]
        if isinstance(observation, Exactly) and not all(
            compute_range(o, builder.ranges).integer for o in outcomes
        ):
            unknown = builder.build_unknown(
                [Branch(guard, draw_lowering.reduce_scope(outcome)) for guard, outcome in options]
            )
            observed = dirac_value = observation.value
            for name in builder.get_meshed_names(*outcomes) - builder.real:
                builder.unknowns[name].is_enumerated = True
        else:
            if any(outcome.is_random for outcome in outcomes):
                options = [Branch(ONE, draw_lowering.add_mixture(options))]
            conditions = [
                Branch(combine_guards(guard, simplify(build_likelihood(outcome, observation))), ONE)
                for guard, outcome in options
            ]
            unknown, observed, dirac_value = builder.build_unknown(conditions), 1.0, None
        builder.add_unknown(
            replace(
                unknown, kind=Kind.FINITE, values=np.array([observed]), observed=True, dirac_value=dirac_value
            )
        )

    def _add_terms(self, options: list[Branch], evidence: tuple[Observation, ...]) -> None:
        if isinstance(first := evidence[0], Weighted) and any(outcome.is_random for _, outcome in options):
            self.observe_unknown(self.draw_lowering.add_mixture(options), first)
            return
        pieces = [piece for option in options for piece in self._split_by_inputs(option)]
        real = [isinstance(outcome, Draw) and not outcome.family.integer for _, outcome in pieces]
        term = Term(self.builder.node, (), evidence, mixed=any(real) and not all(real))
        branches = [
            Branch(g, o)
            if o.is_random
            else Branch(combine_guards(g, simplify(build_likelihood(o, first))), ONE)
            for g, o in pieces
        ]
        scopes = {frozenset(self.builder.get_meshed_names(outcome)) for _, outcome in pieces}
        if len(scopes) > 1 and all(_is_condition(guard) for guard, _ in pieces):
            for (guard, _), branch in zip(pieces, branches, strict=True):
                self.terms.append(replace(term, branches=(branch,), when=guard))
        else:
            self.terms.append(replace(term, branches=tuple(branches)))

    def _split_by_inputs(self, option: Branch) -> list[Branch]:
        """Split a draw whose arguments select among meshed unknowns by a condition on one of them."""
        guard, draw = option
        meshed = self.builder.get_meshed_names(draw)
        if not isinstance(draw, Draw) or len(meshed) < 2 or not has_kinks(Call("of", draw.args)):
            return [option]
        pieces = split_branches(Call("of", draw.args), meshed)
        if any(len(self.builder.get_meshed_names(inner)) > 1 for inner, _ in pieces):
            return [option]
        return [
            Branch(combine_guards(guard, inner), Draw(draw.family, chosen.args)) for inner, chosen in pieces
        ]

    def build_likelihoods(self) -> list[Likelihood]:
        builder = self.builder
        cores: dict[frozenset[str], set[Expr]] = {}
        for term in self.terms:
            for arg in (arg for _, outcome in term.branches for arg in outcome.args):
                if len(inputs := frozenset(builder.get_meshed_names(arg))) > 1:
                    cores.setdefault(inputs, set()).add(find_core(arg))
        groups: dict[tuple[object, ...], list[tuple[Term, tuple[float, ...]]]] = {}
        for term in self.terms:
            builder.budget.check_deadline()
            builder.node = term.node
            reduced = [Branch(guard, self._reduce_scope(outcome, cores)) for guard, outcome in term.branches]
            shape, numbers = _split_constants((term.when, *[e for branch in reduced for e in branch]))
            key = (isinstance(term.evidence[0], Exactly), term.mixed, term.row_bounds is None, *shape)
            groups.setdefault(key, []).append((replace(term, branches=tuple(reduced)), numbers))
        return [self._build_likelihood(key[3:], members) for key, members in groups.items()]  # type: ignore[arg-type]

    def _reduce_scope(self, draw: Expr, cores: dict[frozenset[str], set[Expr]]) -> Expr:
        """Materialise an argument of several meshed inputs, unless the observations identify those inputs.

        Fewer distinct arguments than inputs leave a ridge, which may be too thin for the inputs' points.
        """
        builder = self.builder

        def reduce_argument(arg: Expr) -> Expr:
            inputs = frozenset(builder.get_meshed_names(arg))
            if len(inputs) <= 1:
                return self.draw_lowering.lower_formula(arg)
            is_identified = len(inputs) <= min(len(cores[inputs]), _MAX_JOINT_INPUTS) and not has_kinks(arg)
            return (
                arg if is_identified else reduce_to_one_input(builder, self.draw_lowering.lower_formula(arg))
            )

        return Draw(draw.family, tuple(map(reduce_argument, draw.args))) if isinstance(draw, Draw) else draw

    def _build_likelihood(
        self, shape: tuple[Expr, ...], members: list[tuple[Term, tuple[float, ...]]]
    ) -> Likelihood:
        builder, first = self.builder, members[0][0]
        columns, numbers = _tabulate_data(members)
        constants: dict[str, Expr] = {}
        for index, column in enumerate(numbers):
            if (column == column[0]).all():
                constants[f"#{index}"] = Number(column[0])
            else:
                columns[f"#{index}"] = column
        when, *parts = (substitute(expr, constants) for expr in shape)
        exprs = [first.when, *(expr for branch in first.branches for expr in branch)]
        builder.enumerate_rough_inputs(*exprs)
        edges = dict.fromkeys(edge for term, _ in members for edge in self._list_boundaries(term))
        return Likelihood(
            first.node,
            (
                *[ROW] * (first.row_bounds is not None),
                *sorted({name for expr in exprs for name in expr.names}),
            ),
            when,
            tuple(map(Branch, parts[::2], parts[1::2], strict=False)),
            isinstance(first.evidence[0], Exactly),
            first.mixed,
            columns,
            find_cuts(edges, builder.meshed, builder.ranges, builder.budget),
            find_curves(
                (expr for term, _ in members for branch in term.branches for expr in branch),
                builder.meshed,
                builder.ranges,
                builder.budget,
            ),
        )

    def _list_boundaries(self, term: Term) -> list[Expr]:
        """List formulas that are smooth wherever the likelihood is."""
        exprs = [term.when]
        for guard, draw in term.branches:
            exprs += [guard, *(arg for arg in draw.args if has_kinks(arg) or len(arg.names) == 1)]
            if isinstance(draw, Draw):
                moving = self._list_moving_features(draw)
                observed = (
                    sorted({x for f in term.evidence for x in get_closed_bounds(f)[:2] if math.isfinite(x)})
                    if moving
                    else []
                )
                observed = observed if len(observed) <= _MAX_KINKS else [observed[0], observed[-1]]
                exprs += [call("lt", end, x) for end in moving for x in observed]
        return exprs

    def _list_moving_features(self, draw: Draw) -> list[Expr]:
        """List the ends of the support, and the kinks of the density, that depend on meshed unknowns."""
        return [
            each for each in (*get_support(draw), *get_kinks(draw)) if self.builder.get_meshed_names(each)
        ]


def _tabulate_data(members: list[tuple[Term, tuple[float, ...]]]) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the columns `LOW`, `HIGH` and `COUNT`, and one column for each constant of the formula."""
    if bounds := [term.row_bounds for term, _ in members if term.row_bounds is not None]:
        low, high = np.stack(bounds, axis=1)
        return {LOW: low, HIGH: high, COUNT: np.ones(len(low))}, np.array(
            [numbers for _, numbers in members]
        ).T
    rows = Counter((*get_closed_bounds(x)[:2], *numbers) for term, numbers in members for x in term.evidence)
    table = np.array(list(rows)).T
    return {LOW: table[0], HIGH: table[1], COUNT: np.array(list(rows.values()), float)}, table[2:]


def _is_condition(guard: Expr) -> bool:
    if isinstance(guard, Call) and guard.op in ("if", "mul"):
        return all(map(_is_condition, guard.args))
    return guard in (ZERO, ONE) or (isinstance(guard, Call) and guard.op in BOOLEAN)


@lru_cache(maxsize=4096)
def _split_constants(exprs: tuple[Expr, ...]) -> tuple[tuple[Expr, ...], tuple[float, ...]]:
    """Return the formulas with a name for each number, and those numbers."""
    numbers: list[float] = []
    return tuple([_extract_constants(expr, numbers) for expr in exprs]), tuple(numbers)


def _extract_constants(expr: Expr, numbers: list[float]) -> Expr:
    """Replace each number in the formula by a name, and append the number to `numbers`."""
    if isinstance(expr, Number):
        numbers.append(expr.value)
        return Name(f"#{len(numbers) - 1}")
    if isinstance(expr, Call) and expr.op == "bin":
        return expr.with_args((_extract_constants(expr.args[0], numbers), *expr.args[1:]))
    return expr.with_args(tuple(_extract_constants(arg, numbers) for arg in expr.args)) if expr.args else expr
