"""A validated network."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from finebayes.analysis.support import SupportAnalysis
from finebayes.frontend.spec import ModelSpec, format_location
from finebayes.ir.evidence import Observation
from finebayes.ir.graph import check_represented, select_ancestors
from finebayes.ir.variable import Variable


@dataclass(frozen=True, eq=False)
class Model:
    spec: ModelSpec
    variables: Mapping[str, Variable]
    """Nodes and their hidden helpers, each after its parents and its sources."""
    constants: Mapping[str, float]
    assumptions: tuple[str, ...] = ()
    """What the reader, and the building of the model, assumed."""
    lenient: bool = False
    """Whether an error in a formula marks its node as refused, instead of raising."""
    renormalized: tuple[str, ...] = ()
    """The interval nodes that may lose mass outside their intervals, which only `lenient` allows."""
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)
    """Values derived from the model alone. Threads share it, so read each entry once."""

    @cached_property
    def nodes(self) -> tuple[str, ...]:
        """The user's nodes, in the order written."""
        return tuple(self.spec.nodes)

    @property
    def scenarios(self) -> Mapping[str, Mapping[str, Any]]:
        return self.spec.scenarios

    @property
    def source(self) -> str:
        return self.spec.source

    @cached_property
    def supports(self) -> SupportAnalysis:
        return SupportAnalysis(self.variables)

    @cached_property
    def state_observations(self) -> dict[tuple[str, str], Observation]:
        """A cache of parsed evidence, by node and state name. Its size is bounded by the number of states."""
        return {}

    @cached_property
    def linked(self) -> bool:
        """Whether some formula reads another node's posterior."""
        return any(variable.sources for variable in self.variables.values())

    @cached_property
    def refused(self) -> tuple[str, ...]:
        """The nodes that could not be represented."""
        return tuple(name for name, variable in self.variables.items() if variable.refusal)

    def build_savable_spec(self) -> ModelSpec:
        """Return `spec`, with what `lenient` allowed made explicit: refusals, and renormalised tables."""
        nodes = dict(self.spec.nodes)
        for name in self.renormalized:
            if (table := self.variables[name].table) is not None:
                parents = self.variables[name].parents
                nodes[name] = replace(nodes[name], formula=None, cases=None, parents=parents, table=table)
        for name in self.refused if self.lenient else ():
            prefix = f"{format_location(self.source, nodes[name].line)}Node {name!r}: "
            variable = self.variables[name]
            if variable.refusal.startswith(prefix):
                refusal = variable.refusal.removeprefix(prefix)
                nodes[name] = replace(nodes[name], refusal=refusal, parents=variable.parents)
        return replace(self.spec, nodes=nodes)

    def check_nodes_represented(self, names: Iterable[str]) -> None:
        """Raise if one of these nodes, or a node with data, is or depends on a refused node."""
        if self.refused:
            with_data = [name for name in self.refused if self.spec.nodes[name].data]
            check_represented(select_ancestors(self.variables, [*names, *with_data]))
