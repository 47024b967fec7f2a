"""Compile a query to a program, one variable at a time."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice

import numpy as np

from finebayes.engines.mesh.compiler.builder import MAX_FINITE_INTEGERS, ProgramBuilder
from finebayes.engines.mesh.compiler.closed_forms import find_closed_forms
from finebayes.engines.mesh.compiler.decomposition import fits_in_table, reduce_to_one_input
from finebayes.engines.mesh.compiler.draws import DrawLowering, is_choice
from finebayes.engines.mesh.compiler.inputs import InputLowering
from finebayes.engines.mesh.compiler.observations import ObservationLowering
from finebayes.engines.mesh.program import ROW, Factor, Kind, Program, Unknown, has_kinks, list_ancestors
from finebayes.expressions.intervals import Range
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Call, Draw, Expr, Name, Number, substitute, walk
from finebayes.ir.evidence import Exactly, Observation, compute_state_likelihood
from finebayes.ir.query import Query
from finebayes.ir.variable import Variable
from finebayes.passes.center_regressions import center_regressions

_MAX_INLINED_SIZE = 60
"""A formula with more operations gets an unknown, so that inlining cannot grow exponentially."""


def compile_query(
    query: Query, *, closed_forms: bool = False, row_bounds: Mapping[str, np.ndarray] = frozendict()
) -> Program:
    """With `closed_forms`, a target that reduces to one parametric draw needs no mesh.

    `row_bounds` holds the observations that differ between the rows of a batch: closed intervals, (2, row).
    """
    variables = center_regressions(query, query.select_relevant())
    compiler = _Compiler(query, _count_uses(variables, query.targets), row_bounds)
    for variable in variables.values():
        query.budget.check_deadline()
        compiler.add_variable(variable)
    return compiler.build_program(variables, closed_forms)


def _count_uses(variables: dict[str, Variable], targets: tuple[str, ...]) -> Counter[str]:
    """Count the uses of each variable. A use that needs it as an unknown of its own counts twice."""
    uses = [*targets, *targets]
    for variable in variables.values():
        names = None if variable.formula is None or variable.data else _list_uses(variable.formula)
        uses += variable.parents * 2 if names is None else names
    return Counter(uses)


@lru_cache(maxsize=4096)
def _list_uses(formula: Expr) -> tuple[str, ...] | None:
    """List each occurrence of a name. Return None for a compound sum, which reads its names many times."""
    names = []
    for part in walk(formula):
        if isinstance(part, Name):
            names.append(part.id)
        elif isinstance(part, Call) and part.op == "compound":
            return None
    return tuple(names)


class _Compiler:
    def __init__(self, query: Query, readings: Counter[str], row_bounds: Mapping[str, np.ndarray]) -> None:
        self.query, self.readings, self.row_bounds = query, readings, row_bounds
        self.targets = set(query.targets)
        self.builder = ProgramBuilder(query.budget)
        self.draw_lowering = DrawLowering(self.builder)
        self.observation_lowering = ObservationLowering(self.draw_lowering)
        self.input_lowering = InputLowering(self.builder)
        for name, bounds in islice(row_bounds.items(), 1):
            self.input_lowering.add_input(name, np.arange(float(bounds.shape[1])), ROW)
        self.values: dict[str, Expr] = {}
        """The formula of each variable. Only that of a variable with a single use holds a draw."""
        self.factors: list[Factor] = []

    def add_variable(self, variable: Variable) -> None:
        name, observation = variable.name, self.query.evidence.get(variable.name)
        self.builder.node = variable.node
        is_used = self.readings[name] > 0 and not isinstance(observation, Exactly)
        if name in self.row_bounds and self.readings[name]:
            self.values[name] = self.input_lowering.add_input(name, self.row_bounds[name][0])
        elif isinstance(observation, Exactly):
            self.values[name] = Number(observation.value)
        leaf_evidence = [observation] if observation is not None and not is_used else []
        if variable.formula is None:
            self._add_table(variable, [*variable.data, *leaf_evidence], is_used)
        else:
            expr = self.input_lowering.fold_inputs(substitute(variable.formula, self.values))
            if name in self.row_bounds:
                self.observation_lowering.observe_rows(name, expr, leaf_evidence.pop(), self.row_bounds[name])
            if variable.data or leaf_evidence:
                self.observation_lowering.observe_draws(expr, [*variable.data, *leaf_evidence])
            if is_used:
                self.values[name] = self._lower_formula(
                    variable, expr, has_single_use=self.readings[name] == 1 and not observation
                )
        if is_used and observation is not None:
            self.values[name] = unknown = self._materialize_variable(variable)
            self.observation_lowering.observe_unknown(unknown, observation)

    def _lower_formula(self, variable: Variable, expr: Expr, *, has_single_use: bool) -> Expr:
        draw_lowering, builder = self.draw_lowering, self.builder
        expr, states = draw_lowering.merge_formula(expr), variable.states and len(variable.states)
        if isinstance(expr, Draw) and has_single_use:
            expr = draw_lowering.materialize_arguments(expr)
            draw_lowering.origins[id(expr)] = expr, variable.node
            return expr
        if states and (isinstance(expr, Draw) or is_choice(expr)):
            options = draw_lowering.split_mixture(expr)
            if len(options) == 1 or fits_in_table(builder, *(part for option in options for part in option)):
                return draw_lowering.add_mixture(options, states)
        expr = draw_lowering.lower_formula(expr)
        if not expr.names:
            return expr
        if states or next(islice(walk(expr), _MAX_INLINED_SIZE, None), None):
            return builder.materialize_formula(expr, states or None)
        if has_single_use or len(expr.names) == 1:
            return expr
        if variable.name not in self.targets:
            return reduce_to_one_input(builder, expr)
        return expr if self.readings[variable.name] == 2 else builder.materialize_formula(expr)

    def _needs_no_table(self, variable: Variable) -> bool:
        """Whether a target is a constant, or a formula that is evaluated on the joint table of discrete
        unknowns.
        """
        builder, value = self.builder, self.values[variable.name]
        if isinstance(value, Number | Name) or variable.states or not value.names.isdisjoint(builder.real):
            return isinstance(value, Number)
        span = compute_range(value, builder.ranges)
        if span.integer and (
            span.high - span.low < MAX_FINITE_INTEGERS
            or (builder.get_meshed_names(value) and builder.is_unit_sum(value))
        ):
            return False
        return not has_kinks(value) or not span.integer or not builder.get_meshed_names(value)

    def _materialize_variable(self, variable: Variable) -> Name:
        return self.builder.materialize_formula(
            self.values[variable.name], len(variable.states) if variable.states else None
        )

    def _add_table(self, variable: Variable, evidence: list[Observation], is_used: bool) -> None:
        assert variable.table is not None
        parents = [self.values[parent] for parent in variable.parents]
        table = variable.table[tuple(int(p.value) if isinstance(p, Number) else slice(None) for p in parents)]
        reads = [parent.id for parent in parents if isinstance(parent, Name)]
        scope = tuple(dict.fromkeys(reads))
        if len(scope) < len(reads):  # two parents are one unknown
            table = np.einsum(table, [*map(scope.index, reads), len(scope)], [*range(len(scope) + 1)])
        states = np.arange(float(table.shape[-1]))
        if evidence:
            logs = sum(
                count * np.log(table @ compute_state_likelihood(observation, len(states)))
                for observation, count in Counter(evidence).items()
            )
            peak = max(np.max(logs), -1e300)
            self.factors.append(Factor(scope, np.exp(logs - peak), peak))
        if is_used:
            span = Range(0.0, len(states) - 1.0, True)
            unknown = Unknown(
                self.builder.create_name(), variable.node, Kind.FINITE, span, scope, (), table, states
            )
            self.values[variable.name] = self.builder.add_unknown(unknown)

    def build_program(self, variables: dict[str, Variable], closed_forms: bool) -> Program:
        targets: dict[str, Expr] = {}
        for name in self.query.targets:
            self.builder.node, value = variables[name].node, self.values[name]
            targets[name] = (
                value
                if self._needs_no_table(variables[name])
                else self._materialize_variable(variables[name])
            )
        likelihoods = self.observation_lowering.build_likelihoods()
        unknowns, truncation_events = self.builder.unknowns, self.builder.truncation_events
        likelihoods = list(map(self.input_lowering.bind_likelihood, likelihoods))
        self.input_lowering.check_unknowns(unknowns)
        observed = [name for name, unknown in unknowns.items() if unknown.observed]
        observed += [name for factor in (*likelihoods, *self.factors) for name in factor.scope]  # type: ignore[attr-defined]
        ancestors = list_ancestors(unknowns, observed)
        for name in ancestors:
            unknowns[name].is_evidence_ancestor = True
        closed = find_closed_forms(unknowns, targets) if closed_forms else {}
        targets = {name: value for name, value in targets.items() if name not in closed}
        others = list_ancestors(
            unknowns,
            [*(name for value in targets.values() for name in sorted(value.names)), *truncation_events],
            ancestors,
        )
        return Program(
            {name: unknowns[name] for name in ancestors + others},
            likelihoods,
            self.factors,
            targets,
            truncation_events,
            closed,
        )
