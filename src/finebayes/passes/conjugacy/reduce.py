"""Absorb observations into conjugate priors, in reverse topological order (Shachter's arc reversal)."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from finebayes.analysis.support import get_supports
from finebayes.expressions.tree import Expr, Number, call
from finebayes.ir.evidence import Exactly
from finebayes.ir.query import Query
from finebayes.ir.variable import Variable
from finebayes.passes.conjugacy.grouping import Grouping, ObservationGroup
from finebayes.passes.conjugacy.patterns import is_safe_scale
from finebayes.passes.conjugacy.pooling import ObservedDraw, Statistics, pool_observations
from finebayes.passes.conjugacy.reversal import Reversal, reverse_arcs

_MIN_POOLED_OBSERVATIONS = 16
"""A smaller group costs the engines no more than its sufficient statistics do."""
_MAX_CONTINUOUS_PARENTS = 2
"""A mesh table has one axis for each parent, so a posterior with more costs more than the reversal saves."""


def apply_conjugacy(query: Query) -> Query:
    """Return a query with the same joint posterior and fewer observations, or `query` if none exists."""
    if not any(query.variables[name].formula for name in query.list_observed()):
        return query
    grouping = Grouping(query.select_relevant(), query.evidence)
    return _Rewriter(query, grouping).rewrite_query() if grouping.groups else query


class _PendingObservation(NamedTuple):
    """An observation that its topologically last parent may absorb."""

    observation: ObservedDraw
    node: str
    origin: tuple[ObservationGroup, Statistics] | None = None
    """The group that it replaces, if that group is still in the query."""


class _Rewriter:
    def __init__(self, query: Query, grouping: Grouping) -> None:
        self.query, self.grouping = query, grouping
        self.supports = get_supports(query.variables)
        self.indices = {name: index for index, name in enumerate(grouping.variables)}
        self.queues: dict[str, list[_PendingObservation]] = defaultdict(list)
        self.with_evidence: set[str] = set()
        """The variables that keep an observation on themselves or on a descendant."""
        self.required = set(query.targets)
        """The targets and their ancestors in the rewritten graph."""
        self.replacements: dict[str, Variable] = {}
        self.evidence = dict(query.evidence)
        self.log_constants: list[float] = []
        self.has_density = False

    def rewrite_query(self) -> Query:
        variables, pooled_names = self.grouping.variables, set[str]()
        for draw, group in self.grouping.groups.items():
            if statistics := pool_observations(draw, group.observations):
                pooled_names.update(group.evidence)
                self._enqueue_observation(
                    _PendingObservation(statistics.primary, group.node, (group, statistics))
                )
        for name in reversed(self.indices):
            if name in self.evidence and name not in pooled_names:
                self.with_evidence.add(name)
            if name in self.queues:
                self._absorb_observations(name, self.queues.pop(name))
            if name in self.with_evidence and name not in pooled_names:
                self.with_evidence.update(variables[name].parents)
            if name in self.required and not isinstance(self.query.evidence.get(name), Exactly):
                self.required.update(self.replacements.get(name, variables[name]).parents)
        log_evidence = sum(self.log_constants)
        if not self.replacements or not math.isfinite(log_evidence):
            return self.query
        return replace(
            self.query,
            variables={**self.query.variables, **self.replacements},
            evidence=self.evidence,
            log_constant=self.query.log_constant + log_evidence,
            has_density=self.query.has_density or self.has_density,
        )

    def _enqueue_observation(self, pending: _PendingObservation) -> None:
        """Queue at the last parent: only that one can inherit the others as parents without a cycle."""
        if names := pending.observation.draw.names:
            self.queues[max(names, key=self.indices.__getitem__)].append(pending)
        else:
            self._keep_observation(pending)

    def _absorb_observations(self, name: str, pending: list[_PendingObservation]) -> None:
        variable, reversal = self.grouping.variables[name], None
        if (
            not variable.data
            and name not in self.grouping.censored
            and (prior := self.grouping.match_distribution(name))
        ):
            reversal = reverse_arcs(name, prior, [each.observation for each in pending], self._is_positive)
        if reversal and self._reduces_cost(name, reversal, len(pending)):
            self.replacements[name] = _replace_formula(variable, reversal.posterior)
            self.log_constants.append(reversal.log_constant)
            for index in reversal.absorbed:
                self._remove_origin(pending[index])
            if reversal.marginal:
                self._enqueue_observation(
                    _PendingObservation(reversal.marginal, pending[reversal.absorbed[0]].node)
                )
            absorbed = set(reversal.absorbed)
            pending = [each for index, each in enumerate(pending) if index not in absorbed]
        for each in pending:
            self._keep_observation(each)

    def _reduces_cost(self, name: str, reversal: Reversal, observation_count: int) -> bool:
        """Whether the posterior is as cheap as the prior, or the variable loses all downstream evidence."""
        variables, posterior = self.grouping.variables, reversal.posterior
        if variables[name].states:
            return False
        is_normal = posterior.family.name == "Normal"
        if is_normal and posterior.args[1].names and name in self.required:
            return False  # the posterior mean would depend on every parent, which makes its table large
        if not posterior.names or (is_normal and len(posterior.names) == 1 and not posterior.args[1].names):
            return True
        continuous_count = sum(not variables[parent].states for parent in posterior.names)
        loses_evidence = name not in self.with_evidence and len(reversal.absorbed) == observation_count
        return loses_evidence and continuous_count <= _MAX_CONTINUOUS_PARENTS

    def _is_positive(self, expr: Expr) -> bool:
        if isinstance(expr, Number):
            return is_safe_scale(expr.value)
        supports = self.supports.cover(*expr.names)
        return supports.bound(expr).low >= 0 and not supports.may_have_atom(expr, 0.0)

    def _keep_observation(self, pending: _PendingObservation) -> None:
        """Leave an observation to the engines, pooled if its group is large."""
        self.with_evidence.update(pending.observation.draw.names)
        if pending.origin is None or len(pending.origin[0].observations) >= _MIN_POOLED_OBSERVATIONS:
            self._remove_origin(pending)
            self._add_observation(pending.observation, pending.node)

    def _add_observation(self, observation: ObservedDraw, node: str) -> None:
        name = self._create_hidden_name()
        self.replacements[name] = _replace_formula(Variable(name, node, ()), observation.draw)
        self.evidence[name] = observation.observation
        self.with_evidence.update(observation.draw.names)

    def _create_hidden_name(self) -> str:
        name = f"\0pooled {len(self.replacements)}"
        while name in self.query.variables:
            name += "'"
        return name

    def _remove_origin(self, pending: _PendingObservation) -> None:
        """Remove from the query the evidence and data that `pending` replaces."""
        if pending.origin is None:
            return
        (group, statistics), variables = pending.origin, self.grouping.variables
        self.log_constants.append(statistics.log_constant)
        self.has_density |= not (statistics.primary.draw.family.integer or statistics.primary.is_censored)
        if statistics.sum_of_squares:
            self._add_observation(statistics.sum_of_squares, group.node)
        for name, data in group.remaining_data.items():
            if data:
                hidden = self._create_hidden_name()
                self.replacements[hidden] = replace(variables[name], name=hidden, data=data)
            if variables[name].data:
                self.replacements[name] = replace(variables[name], data=())
        for name, observation in group.evidence.items():
            del self.evidence[name]
            if isinstance(observation, Exactly):
                self.replacements[name] = _build_point_mass(variables[name], observation.value)
        for name, time in group.censoring_times.items():  # the exponential distribution is memoryless
            self.replacements[name] = _replace_formula(
                variables[name], call("add", time, self.grouping.inline_parents(name))
            )


def _replace_formula(variable: Variable, formula: Expr) -> Variable:
    return replace(variable.with_formula(formula), data=())


def _build_point_mass(variable: Variable, value: float) -> Variable:
    if not variable.states:
        return _replace_formula(variable, Number(value))
    table = (np.arange(len(variable.states)) == value).astype(float)
    return replace(variable, parents=(), table=table, formula=None, data=())
