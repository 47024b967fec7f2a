"""Answer queries on linked networks, in which a formula reads another node's posterior.

The node that a link reads is its source. Evidence does not propagate back to a source, and each
`marginal(node)` is an independent draw. A small source network is inlined as a copy, with its evidence,
which is exact and is covered by the engine's error estimate. Any other source is solved first, and the
link becomes a table, a distribution or a number.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from finebayes.engines.solution import Solution, merge_solutions
from finebayes.errors import ModelError
from finebayes.expressions.fold import fold_constants
from finebayes.expressions.signatures import CATEGORICAL, LINKS
from finebayes.expressions.tree import Call, Draw, Expr, Name, Number, substitute
from finebayes.inference.link_values import build_link_value
from finebayes.ir.evidence import Observation
from finebayes.ir.graph import find_components, select_ancestors
from finebayes.ir.query import Query
from finebayes.ir.variable import Variable

Solve = Callable[[Query], Solution]

_MAX_COPIED_VARIABLES = 200
"""A source network with more variables is solved instead of copied."""
_MAX_NESTED_COPIES = 8
"""A source network that contains more copies is solved, or copies would grow exponentially along a chain."""
_ERROR_AMPLIFICATION = 10
"""The assumed growth of a solved source's error downstream: a tail probability may be off by 10 `tol`."""
_SOURCE_TOL_FRACTION = 0.25
"""The fraction of `tol` that is allotted to the solved sources."""
_SOURCE_TAIL = 1e-4
"""Downstream evidence can select the tail of a `marginal`, so its source is solved to this `tail`."""


@dataclass
class _Subgraph:
    """Variables without links, parents first, with their evidence."""

    variables: dict[str, Variable] = field(default_factory=dict)
    evidence: dict[str, Observation] = field(default_factory=dict)
    evidence_counts: Counter[str] = field(default_factory=Counter)
    """For each network, the number of copies of its evidence in this subgraph."""
    copy_count: int = 0

    def should_copy(self) -> bool:
        """A network of tables is never copied, because solving it is exact."""
        is_small = len(self.variables) <= _MAX_COPIED_VARIABLES and self.copy_count <= _MAX_NESTED_COPIES
        return is_small and any(variable.table is None for variable in self.variables.values())


def resolve_links(query: Query, solve: Solve) -> Query:
    """Return a query without links that has the same posteriors.

    Its log evidence differs, because each copy of a source repeats the source's evidence.
    """
    if not any(variable.sources for variable in query.variables.values()):
        return query
    resolver = _LinkResolver(query, solve)
    subgraph = resolver.build_subgraph(query.select_relevant())
    return replace(query, variables=subgraph.variables, evidence=subgraph.evidence)


def solve_linked(query: Query, solve: Solve) -> Solution:
    """Solve each connected network that has targets or evidence separately, and merge the solutions."""
    resolver = _LinkResolver(query, solve)
    targets: dict[str, list[str]] = {network: [] for network in resolver.observed}
    for name in query.targets:
        targets.setdefault(resolver.network_of[name], []).append(name)
    if not targets:
        return solve(replace(query, variables={}))
    subgraphs = {
        network: resolver.build_subgraph(resolver.select_dependencies(network, names))
        for network, names in targets.items()
    }
    weights = _compute_evidence_weights(
        {network: subgraphs[network].evidence_counts for network in resolver.observed}
    )
    # The errors of the separate log evidences are independent, so they add in quadrature.
    tol = max(query.tol - resolver.estimate_error(), query.tol / 2) / max(math.hypot(*weights.values()), 1.0)
    required = [network for network in subgraphs if targets[network] or weights[network]]
    # The largest subgraph is last, so it may use the whole budget.
    required.sort(key=lambda network: len(subgraphs[network].variables))
    solutions = {
        network: resolver.solve_subgraph(
            subgraphs[network], targets[network], tol, query.tail, is_last=network == required[-1]
        )
        for network in required
    }
    weighted = [(weight, solutions[network]) for network, weight in weights.items() if weight]
    error = max(math.hypot(*(w * s.error for w, s in weighted)), *(s.error for s in solutions.values()))
    all_solutions = [*solutions.values(), *resolver.source_solutions.values()]
    marginals = {
        name: marginal for solution in solutions.values() for name, marginal in solution.marginals.items()
    }
    unconverged = [each for each in resolver.source_solutions.values() if each.error > resolver.source_tol]
    limiting = max(unconverged or solutions.values(), key=lambda solution: solution.error)
    merged = merge_solutions(
        all_solutions, math.fsum(weight * solution.log_evidence for weight, solution in weighted)
    )
    return replace(
        merged,
        marginals={name: marginals[name] for name in query.targets},
        error=error + resolver.estimate_error(),
        limiting_node=limiting.limiting_node,
        obstacle=limiting.obstacle,
    )


class _LinkResolver:
    """Builds link-free subgraphs. A network is a connected component, named by its first variable."""

    def __init__(self, query: Query, solve: Solve) -> None:
        self.query, self.solve = query, solve
        self.network_of = {name: names[0] for names in find_components(query.variables) for name in names}
        self.members: dict[str, dict[str, Variable]] = {}
        self.observed: dict[str, list[str]] = {}
        for name, variable in query.variables.items():
            self.members.setdefault(self.network_of[name], {})[name] = variable
        for name in query.list_observed():
            self.observed.setdefault(self.network_of[name], []).append(name)

        self.source_tol = query.tol * _SOURCE_TOL_FRACTION / _ERROR_AMPLIFICATION
        self.source_solutions: dict[tuple[str, float], Solution] = {}  # by source and tail
        self.subgraphs: dict[str, _Subgraph] = {}
        dependencies: dict[str, dict[str, Variable]] = {}
        pending = _list_sources(query.select_relevant())
        while pending:
            if (source := pending.pop()) not in dependencies:
                dependencies[source] = self.select_dependencies(self.network_of[source], [source])
                pending += _list_sources(dependencies[source])
        for source in _sort_topologically(
            {source: _list_sources(variables) for source, variables in dependencies.items()}
        ):
            self.subgraphs[source] = self.build_subgraph(dependencies[source])

    def estimate_error(self) -> float:
        errors = [solution.error for solution in self.source_solutions.values()]
        return max(_ERROR_AMPLIFICATION * max(errors, default=0.0), sum(errors))

    def select_dependencies(self, network: str, names: Iterable[str]) -> dict[str, Variable]:
        """Return the variables of `network` on which the posteriors of `names` depend."""
        return select_ancestors(self.members[network], [*names, *self.observed.get(network, ())])

    def solve_subgraph(
        self, subgraph: _Subgraph, targets: Iterable[str], tol: float, tail: float, *, is_last: bool
    ) -> Solution:
        """Solve a subgraph. Unless `is_last`, it may use only a sixth of the budget's counted work."""
        budget = self.query.budget
        if not is_last:
            budget = replace(budget, work=budget.work / 6)
        query = replace(self.query, variables=subgraph.variables, evidence=subgraph.evidence, budget=budget)
        return self.solve(replace(query, targets=tuple(targets), tol=tol, tail=tail))

    def build_subgraph(self, variables: Mapping[str, Variable]) -> _Subgraph:
        subgraph = _Subgraph(
            evidence_counts=Counter({self.network_of[name] for name in variables} & self.observed.keys())
        )
        for name, variable in variables.items():
            if variable.sources and variable.formula is not None:
                formula = fold_constants(
                    self._replace_links(variable.formula, variable, subgraph, is_repeated=bool(variable.data))
                )
                variable = _replace_formula(variable, formula)
            subgraph.variables[name] = variable
            if name in self.query.evidence:
                subgraph.evidence[name] = self.query.evidence[name]
        return subgraph

    def _replace_links(
        self, part: Expr, variable: Variable, subgraph: _Subgraph, *, is_repeated: bool
    ) -> Expr:
        """Replace the links in `part`. If `is_repeated`, it is drawn many times, so one copy is too few."""
        if not (isinstance(part, Call) and part.op in LINKS):
            is_repeated = is_repeated or (isinstance(part, Call) and part.op == "compound")
            return part.with_args(
                tuple(
                    self._replace_links(arg, variable, subgraph, is_repeated=is_repeated) for arg in part.args
                )
            )
        (source,) = part.args[0].names
        source_graph = self.subgraphs[source]
        if part.op == "marginal" and not is_repeated and source_graph.should_copy():
            return Name(
                _copy_subgraph(source_graph, subgraph, f"{variable.name}/copy {len(subgraph.variables)}/")[
                    source
                ]
            )
        tail = min(self.query.tail, _SOURCE_TAIL) if part.op == "marginal" else self.query.tail
        if (source, tail) not in self.source_solutions:
            self.source_solutions[source, tail] = self.solve_subgraph(
                source_graph, [source], self.source_tol, tail, is_last=False
            )
        return build_link_value(part, source_graph.variables[source], self.source_solutions[source, tail])


def _copy_subgraph(source: _Subgraph, destination: _Subgraph, prefix: str) -> dict[str, str]:
    """Add an independent copy of `source` to `destination`. Return each variable's new name."""
    names = {name: prefix + name for name in source.variables}
    substitutions: dict[str, Expr] = {name: Name(copy) for name, copy in names.items()}
    for name, variable in source.variables.items():
        destination.variables[names[name]] = replace(
            variable,
            name=names[name],
            parents=tuple(names[parent] for parent in variable.parents),
            formula=variable.formula and substitute(variable.formula, substitutions),
            outside=None,
        )
    destination.evidence.update({names[name]: observation for name, observation in source.evidence.items()})
    destination.evidence_counts.update(source.evidence_counts)
    destination.copy_count += 1 + source.copy_count
    return names


def _replace_formula(variable: Variable, formula: Expr) -> Variable:
    if isinstance(formula, Draw) and formula.family == CATEGORICAL:
        row = [arg.value for arg in formula.args if isinstance(arg, Number)]
        if len(row) == len(formula.args) == len(variable.states or ()) and math.isclose(sum(row), 1):
            return replace(variable, formula=None, table=np.array(row), parents=(), sources=())
    return variable.with_formula(formula)


def _compute_evidence_weights(counts: Mapping[str, Counter[str]]) -> dict[str, float]:
    """Weight the subgraphs' log evidences so that their sum counts each network's evidence once."""
    residuals, weights = dict.fromkeys(counts, 1.0), {}
    for network in reversed(
        _sort_topologically({network: included.keys() - {network} for network, included in counts.items()})
    ):
        weights[network] = residuals[network] / counts[network][network]
        for other, count in counts[network].items():
            residuals[other] -= weights[network] * count
    return weights


def _list_sources(variables: Mapping[str, Variable]) -> list[str]:
    return [source for variable in variables.values() for source in variable.sources]


def _sort_topologically(predecessors: Mapping[str, Iterable[str]]) -> list[str]:
    try:
        return list(TopologicalSorter(predecessors).static_order())
    except CycleError as cycle:
        raise ModelError(
            f"With this evidence, the posterior of {cycle.args[1][0]!r} depends on a link that leads back to "
            "it. Remove the cycle: evidence downstream of a link must not be connected to the link's source."
        ) from None
