"""Lower a query's model and evidence to a program of draws and likelihood factors."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from finebayes.analysis.likelihood import (
    INFINITY,
    MINUS_INFINITY,
    Interval,
    NoClosedFormError,
    build_log_density,
    build_log_indicator,
    build_log_probability,
    build_log_sum,
    build_reachability,
    build_truncation,
)
from finebayes.engines.exact.layout import compute_data_log_likelihood
from finebayes.engines.sampling import change_of_variables
from finebayes.engines.sampling.custom_draw import CustomDraw
from finebayes.engines.sampling.program import Factor, Program
from finebayes.engines.sampling.quantiles import TableDraw, TableLookup
from finebayes.expressions.algebra import ZERO, build_sum, is_call, join_operands, simplify
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.fold import fold_apply
from finebayes.expressions.intervals import Range, is_below
from finebayes.expressions.tree import Expr, Name, Number, substitute
from finebayes.ir.evidence import (
    Between,
    Exactly,
    Observation,
    Weighted,
    compute_state_likelihood,
    get_closed_bounds,
)
from finebayes.ir.variable import Variable

_LOW, _HIGH = " low", " high"


@dataclass
class ObservationMeasure:
    """How exact observations count: with a probability at a possible point mass, else with a density."""

    as_density: Set[str] = frozenset()
    """Nodes whose values count with their density regardless, as their point masses were never found."""
    ambiguous: list[str] = field(default_factory=list)
    """Nodes that were taken to be at a point mass, but have a density too."""
    densities: set[tuple[str, float]] = field(default_factory=set)
    """The observed values that counted with their density, each with its node."""

    @property
    def has_density(self) -> bool:
        return bool(self.densities)


def lower_query(
    variables: Mapping[str, Variable],
    evidence: Mapping[str, Observation],
    targets: tuple[str, ...],
    measure: ObservationMeasure,
) -> Program:
    """Records in `measure` how each exact observation counted."""
    return _Lowering(variables, evidence, targets, measure).program


class _Lowering:
    def __init__(
        self,
        variables: Mapping[str, Variable],
        evidence: Mapping[str, Observation],
        targets: tuple[str, ...],
        measure: ObservationMeasure,
    ) -> None:
        self.program, self.measure = Program(), measure
        self.used = {*targets, *(parent for variable in variables.values() for parent in variable.parents)}
        known: dict[str, Expr] = {}
        for name, variable in variables.items():
            self.node, observation = name, evidence.get(name)
            if variable.table is not None:
                self._lower_table(
                    variable, tuple(known.get(p) or Name(p) for p in variable.parents), observation
                )
            else:
                assert variable.formula is not None
                expr = substitute(variable.formula, known)
                self.program.add(name, expr if expr is variable.formula else simplify(expr))
                self._lower_data(self.program.steps[name], variable.data)
                if observation is not None:
                    self._lower_observation(name, observation)
            if isinstance(self.program.steps[name], Number):
                known[name] = self.program.steps[name]

    def _lower_table(
        self, variable: Variable, parents: tuple[Expr, ...], observation: Observation | None
    ) -> None:
        program, table = self.program, variable.table
        assert table is not None
        fixed = tuple(int(p.value) if isinstance(p, Number) else slice(None) for p in parents)
        parents = tuple(parent for parent in parents if not isinstance(parent, Number))
        table, logs = table[fixed], []
        if variable.data:
            logs.append(compute_data_log_likelihood(variable)[fixed])
        if observation is not None:
            table = table * compute_state_likelihood(observation, table.shape[-1])
            logs.append(np.log(table.sum(axis=-1)))
        program.factors += [Factor(fold_apply(TableLookup(np.asarray(log)), *parents)) for log in logs]
        ends = [np.clip(program.ranges[name][:2], 0, 1e9).astype(int) for p in parents for name in p.names]
        reachable = table[tuple(slice(low, high + 1) for low, high in ends)]
        states = np.flatnonzero(reachable.reshape(-1, table.shape[-1]).any(axis=0))
        if not len(states):
            program.conditions.append(ZERO)
        if len(states) > 1:
            program.add(
                variable.name,
                CustomDraw(TableDraw(table), parents),
                Range(int(states[0]), int(states[-1]), True),
            )
        else:
            program.add(variable.name, Number(float(states.sum())))

    def _lower_observation(self, name: str, observation: Observation) -> None:
        program, expr = self.program, self.program.steps[name]
        if isinstance(observation, Weighted):
            kept = [pair for pair in zip(observation.values, observation.weights, strict=True) if pair[1]]
            if len(kept) != 1:
                self._lower_weights(name, kept)
                return
            program.factors.append(Factor(Number(np.log(kept[0][1]))))
            observation = Exactly(kept[0][0])
        if isinstance(observation, Exactly):
            self._lower_exact_value(name, expr, Number(observation.value))
            program.add(name, Number(observation.value))
            return
        interval = Interval.from_observation(observation)
        min_value, max_value, integer = program.ranges[name]
        try:
            log = build_log_probability(expr, interval) if expr.is_random else None
            drawn = build_truncation(expr, interval) if name in self.used else expr
        except NoClosedFormError:
            log = None
        if log is None:
            self._add_constraint(interval.build_condition(Name(name)))
            drawn = expr
        else:
            self._add_factor(log, build_reachability(expr, interval))
        low, high, _ = get_closed_bounds(observation)
        min_value, max_value = max(min_value, low), min(max_value, high)
        if integer:
            min_value, max_value = np.ceil(min_value), np.floor(max_value)
        if is_below(max_value, min_value):
            program.conditions.append(ZERO)
        # The range is narrowed only where every draw obeys it, as conditions are judged by the ranges.
        program.add(
            name,
            drawn,
            program.ranges[name] if drawn is expr else Range(min(min_value, max_value), max_value, integer),
        )

    def _lower_exact_value(self, owner: str, expr: Expr, value: Number) -> None:
        program, measure, point = self.program, self.measure, Interval.from_point(value)
        if program.is_discrete(expr):
            try:
                self._add_factor(build_log_probability(expr, point), build_reachability(expr, point))
            except NoClosedFormError:
                self._add_constraint(point.build_condition(program.add_helper(expr, owner)))
            return
        with suppress(NoClosedFormError):
            log = build_log_density(expr, value, program)
            if self._counts_as_point_mass(expr, value.value):
                log = build_log_probability(expr, point)
            self._add_factor(log, build_reachability(expr, point))
            return
        pieces = change_of_variables.split_pieces(
            program, simplify(program.hoist_draws(expr, owner)), self.node
        )
        condition = change_of_variables.build_point_mass_condition(program, pieces, value)
        if condition is None or self.node in measure.as_density:
            measure.densities.add((self.node, value.value))
            change_of_variables.apply_change_of_variables(program, pieces, value, self.node)
        else:
            measure.ambiguous.append(self.node)
            self._add_constraint(condition)

    def _counts_as_point_mass(self, expr: Expr, value: float) -> bool:
        """For a formula whose density has a closed form. Records the outcome in the measure."""

        def may_equal_atom(expr: Expr) -> bool:
            if self.program.is_discrete(expr):
                return self.program.may_take(expr, value)
            choice = is_call(expr, "if", "choose")
            return (choice or is_call(expr, "min", "max")) and any(map(may_equal_atom, expr.args[choice:]))

        if self.program.is_discrete(expr):
            return True
        if self.node not in self.measure.as_density and may_equal_atom(expr):
            self.measure.ambiguous.append(self.node)
            return True
        self.measure.densities.add((self.node, value))
        return False

    def _lower_weights(self, name: str, kept: list[tuple[float, float]]) -> None:
        points = [(Interval.from_point(Number(value)), Number(np.log(weight))) for value, weight in kept]
        expr = Name(name) if name in self.used else self.program.steps[name]
        try:
            logs = [build_sum(build_log_probability(expr, x), log) for x, log in points]
        except NoClosedFormError:
            logs = [build_sum(build_log_probability(Name(name), x), log) for x, log in points]
            expr = Name(name)
        self._add_factor(
            build_log_sum(logs),
            join_operands("or", [build_reachability(expr, x) for x, _ in points] or [ZERO]),
        )

    def _lower_data(self, expr: Expr, data: tuple[Observation, ...]) -> None:
        """Data of one kind share a factor where there is a closed form; else each is a node of its own."""
        kinds: dict[object, list[tuple[Observation, int]]] = defaultdict(list)
        for datum, count in Counter(data).items():
            if isinstance(datum, Exactly):
                kind: object = "point" if self._counts_as_point_mass(expr, datum.value) else "density"
            else:
                kind = _get_interval_kind(datum) if isinstance(datum, Between) else None
            kinds[kind].append((datum, count))
        for kind, group in kinds.items():
            try:
                self._lower_data_group(expr, kind, group)
            except NoClosedFormError:
                for datum in (datum for datum, count in group for _ in range(count)):
                    self._lower_observation(self.program.add_helper(expr, self.node).id, datum)

    def _lower_data_group(self, expr: Expr, kind: object, group: list[tuple[Observation, int]]) -> None:
        if kind is None:
            raise NoClosedFormError
        intervals = [Interval.from_observation(datum) for datum, _ in group]  # type: ignore[arg-type]
        lows, highs = np.array([(evaluate(low, {}), evaluate(high, {})) for low, high, *_ in intervals]).T
        if isinstance(kind, tuple):
            low = Name(_LOW) if np.isfinite(lows[0]) else MINUS_INFINITY
            high = Name(_HIGH) if np.isfinite(highs[0]) else INFINITY
            log = build_log_probability(expr, intervals[0]._replace(low=low, high=high))
        elif kind == "point":
            log = build_log_probability(expr, Interval.from_point(Name(_LOW)))
        else:
            log = build_log_density(expr, Name(_LOW), self.program)
        counts = np.array([count for _, count in group], float)
        self.program.factors.append(Factor(log, {_LOW: lows, _HIGH: highs}, counts))
        self.program.conditions.append(build_reachability(expr, Interval(low=Number(lows.max()))))
        self.program.conditions.append(build_reachability(expr, Interval(high=Number(highs.min()))))

    def _add_constraint(self, condition: Expr) -> None:
        self._add_factor(build_log_indicator(condition), condition)

    def _add_factor(self, log: Expr, condition: Expr) -> None:
        self.program.factors.append(Factor(log))
        self.program.conditions.append(condition)


def _get_interval_kind(datum: Between) -> tuple[bool, ...]:
    """Data of one shape share a formula."""
    return math.isfinite(datum.low), math.isfinite(datum.high), datum.includes_low, datum.includes_high
