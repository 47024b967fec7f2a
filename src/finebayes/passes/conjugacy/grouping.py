"""Group the observations and data that are independent draws from the same distribution."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from finebayes.expressions.fold import fold_constants
from finebayes.expressions.tree import Draw, Expr, Name, Number, substitute
from finebayes.ir.evidence import Between, Exactly, Observation
from finebayes.ir.variable import Variable
from finebayes.passes.conjugacy.patterns import combine_linear, match_affine, match_draw, match_lower_bound
from finebayes.passes.conjugacy.pooling import can_pool


@dataclass
class ObservationGroup:
    """Observations of one distribution, and the edits that remove them from the graph."""

    node: str
    observations: list[Observation] = field(default_factory=list)
    evidence: dict[str, Observation] = field(default_factory=dict)
    """The entries of the query's evidence that `observations` replace."""
    censoring_times: dict[str, float] = field(default_factory=dict)
    """The lower bound that an observation puts on each right-censored exponential variable."""
    remaining_data: dict[str, tuple[Observation, ...]] = field(default_factory=dict)
    """For each variable that contributed to the group, its data that cannot be pooled."""


class Grouping:
    """The observation groups of a graph, keyed by distribution."""

    def __init__(self, variables: Mapping[str, Variable], evidence: Mapping[str, Observation]) -> None:
        self.variables, self.evidence = variables, evidence
        self.groups: dict[Draw, ObservationGroup] = {}
        self.censored: set[str] = set()
        self._substitutions: dict[str, Expr] = {}
        """The variables that are constant, or affine in one other variable."""
        for name, variable in variables.items():
            observation = evidence.get(name)
            if variable.formula is not None and not variable.sources:
                if observation is not None or variable.data:
                    self._add_variable(variable, observation)
                if not variable.formula.is_random and not variable.states:
                    self._record_substitution(name)
            if isinstance(observation, Exactly):
                self._substitutions[name] = Number(observation.value)

    def inline_parents(self, name: str) -> Expr:
        """Return a variable's formula with its constant, observed and affine parents substituted."""
        formula = self.variables[name].formula
        assert formula is not None
        inlined = substitute(formula, self._substitutions)
        return formula if inlined is formula else fold_constants(inlined)

    def match_distribution(self, name: str) -> Draw | None:
        variable = self.variables[name]
        return None if variable.formula is None or variable.sources else match_draw(self.inline_parents(name))

    def _record_substitution(self, name: str) -> None:
        formula = self.inline_parents(name)
        if isinstance(formula, Number):
            self._substitutions[name] = formula
        elif len(formula.names) == 1 and match_affine(formula, *formula.names):
            self._substitutions[name] = combine_linear((1, formula))

    def _add_variable(self, variable: Variable, observation: Observation | None) -> None:
        name = variable.name
        if (draw := self.match_distribution(name)) is None:
            if isinstance(observation, Exactly):
                self._add_comparison(variable, observation)
            return
        poolable: list[Observation] = []
        remaining: list[Observation] = []
        for datum in variable.data:
            (poolable if can_pool(draw, datum) else remaining).append(datum)
        if observation is not None and can_pool(draw, observation):
            group = self._add_observations(draw, variable, [observation, *poolable])
            group.evidence[name] = observation
            if isinstance(observation, Between):
                group.censoring_times[name] = observation.low
                self.censored.add(name)
        elif poolable:
            group = self._add_observations(draw, variable, poolable)
        else:
            return
        group.remaining_data[name] = tuple(remaining)

    def _add_comparison(self, variable: Variable, observation: Exactly) -> None:
        """Treat an observed comparison such as `lifetime > 200` as a right-censored observation."""
        if variable.data or not (
            bound := match_lower_bound(self.inline_parents(variable.name), observation.value)
        ):
            return
        lifetime, time = bound
        if isinstance(lifetime, Name) and (lifetime.id in self.evidence or lifetime.id in self.censored):
            return
        draw = self.match_distribution(lifetime.id) if isinstance(lifetime, Name) else match_draw(lifetime)
        if draw is None or not can_pool(draw, censoring := Between(time, math.inf)):
            return
        group = self._add_observations(draw, variable, [censoring])
        group.evidence[variable.name] = observation
        if isinstance(lifetime, Name):
            group.censoring_times[lifetime.id] = time
            group.remaining_data.setdefault(lifetime.id, self.variables[lifetime.id].data)
            self.censored.add(lifetime.id)

    def _add_observations(
        self, draw: Draw, variable: Variable, observations: list[Observation]
    ) -> ObservationGroup:
        group = self.groups.get(draw) or self.groups.setdefault(draw, ObservationGroup(variable.node))
        group.observations += observations
        return group
