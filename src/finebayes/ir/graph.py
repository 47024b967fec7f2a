"""The factor graph: the one form of a model that analyses read, passes rewrite and engines solve."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass

from finebayes.errors import ModelError
from finebayes.ir.evidence import Observation
from finebayes.ir.variable import Variable


@dataclass(slots=True, eq=False)
class FactorGraph:
    """A directed factor graph. Treat it as immutable: a pass returns a copy from `dataclasses.replace`.

    Each variable has one conditional factor given its parents: a table, a density or a deterministic
    function. Each observation, and each datum on a variable's plate of `data`, is a likelihood factor.
    """

    variables: Mapping[str, Variable]
    """Parents first. It may hold variables that nothing depends on."""
    evidence: Mapping[str, Observation]
    targets: tuple[str, ...]
    _: KW_ONLY
    log_constant: float = 0.0
    """The log of the constant factors that passes have taken out."""
    has_density: bool = False
    """Whether one of those factors is a density."""

    def list_observed(self) -> list[str]:
        """The variables that have evidence or data, parents first."""
        return [name for name, variable in self.variables.items() if variable.data or name in self.evidence]

    def select_relevant(self) -> dict[str, Variable]:
        """The graph without its barren variables: those that no target or observation depends on."""
        relevant = select_ancestors(self.variables, (*self.targets, *self.list_observed()))
        check_represented(relevant)
        return relevant


def select_ancestors(variables: Mapping[str, Variable], names: Iterable[str]) -> dict[str, Variable]:
    """The named variables and their ancestors, parents first."""
    selected = set(names)
    for name in reversed(list(variables)):
        if name in selected:
            selected.update(variables[name].parents)
    return {name: variable for name, variable in variables.items() if name in selected}


def find_components(variables: Mapping[str, Variable]) -> list[list[str]]:
    """The connected components, each parents first, in the order of their first variables."""
    neighbours = {name: list(variable.parents) for name, variable in variables.items()}
    for name, variable in variables.items():
        for parent in variable.parents:
            neighbours[parent].append(name)
    roots: dict[str, str] = {}
    components: dict[str, list[str]] = {}
    for first in variables:
        pending = [first]
        while pending:
            if (name := pending.pop()) not in roots:
                roots[name] = first
                pending += neighbours[name]
        components.setdefault(roots[first], []).append(first)
    return list(components.values())


def check_represented(variables: Mapping[str, Variable]) -> None:
    """Raise the refusal of the first variable that has one."""
    for variable in variables.values():
        if variable.refusal:
            raise ModelError(variable.refusal)
