"""Find the variables that the evidence reweights, and those where its likelihood may approach 0."""

from collections.abc import Mapping
from enum import IntEnum

from finebayes.analysis.support import SupportAnalysis
from finebayes.distributions.family import Family
from finebayes.distributions.real_line import LocationScale
from finebayes.expressions.facts import get_support
from finebayes.expressions.functions import BOOLEAN
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Call, Draw, Expr, Name, Number, walk
from finebayes.ir.evidence import Exactly, Observation
from finebayes.ir.graph import select_ancestors
from finebayes.ir.variable import Variable


class Regularity(IntEnum):
    """How a formula behaves near any point inside the supports of the draws that it reads."""

    UNBOUNDED = 0
    BOUNDED = 1
    POSITIVE = 2
    """Also bounded away from 0."""
    FRACTION = 3
    """Also bounded away from 1, and below it."""


_REQUIRED_REGULARITY = {
    **dict.fromkeys(["mean", "mu", "loc"], Regularity.BOUNDED),
    **dict.fromkeys(["sd", "sigma", "scale", "rate", "shape", "df", "a", "b"], Regularity.POSITIVE),
    "p": Regularity.FRACTION,
}
"""For each parameter, what keeps a density away from 0."""
_KEEP_BOUNDED = BOOLEAN | {"neg", "abs", "sin", "cos", "tanh", "floor", "ceil", "round", "bin"}


def _get_required_regularity(family: Family, parameter: str) -> Regularity | None:
    is_count_scale = (
        family.integer and parameter in ("mean", "n") and parameter not in family.whole_parameters
    )
    return Regularity.POSITIVE if is_count_scale else _REQUIRED_REGULARITY.get(parameter)


class EvidenceInfluence:
    def __init__(self, variables: Mapping[str, Variable], evidence: Mapping[str, Observation]) -> None:
        with_data = {name for name, variable in variables.items() if variable.data}
        data_parents = [parent for name in with_data for parent in variables[name].parents]
        self.informed = select_ancestors(variables, [*evidence, *data_parents]).keys()
        """The variables whose posterior, given their parents, may differ from their prior."""
        self._evidence, self._supports = evidence, SupportAnalysis(variables)
        self._regularities: dict[str, Regularity] = {}
        vanishing = set(evidence)
        roots: set[str] = set()
        for name, variable in variables.items():
            if name in self.informed or name in with_data:
                self._supports.cover(name, *variable.parents)
                roots.update(
                    self._find_vanishing_parents(variable, observed=name in evidence or name in with_data)
                )
                self._regularities[name] = self._classify_variable(variable)
        self.vanishing = vanishing.union(select_ancestors(variables, roots))
        """The variables whose likelihood may come near 0 inside their support."""

    def _classify_variable(self, variable: Variable) -> Regularity:
        if isinstance(observation := self._evidence.get(variable.name), Exactly):
            return self._classify(Number(observation.value))
        return Regularity.BOUNDED if variable.formula is None else self._classify(variable.formula)

    def _find_vanishing_parents(self, variable: Variable, *, observed: bool) -> set[str]:
        formula = variable.formula
        if formula is None:
            return set() if variable.table is not None and variable.table.all() else set(variable.parents)
        if observed and not isinstance(formula, Draw) and not self._has_full_support(formula):
            return set(variable.parents)
        names: set[str] = set()
        for draw in walk(formula) if formula.is_random else ():
            if not isinstance(draw, Draw) or not draw.names:
                continue
            family = draw.family
            for end in get_support(draw):
                low, high, _ = compute_range(end, self._supports.ranges)
                names |= end.names if low < high else set()
            for parameter, arg in zip(family.parameters or "?" * len(draw.args), draw.args, strict=True):
                required = _get_required_regularity(family, parameter)
                if arg.names and (required is None or self._classify(arg) < required):
                    names |= arg.names
        return {name for name in names if not isinstance(self._evidence.get(name), Exactly)}

    def _has_full_support(self, expr: Expr) -> bool:
        match expr:
            case Draw(family):
                return isinstance(family, LocationScale)
            case Call("add", terms):
                return any(map(self._has_full_support, terms)) and self._classify(expr) >= Regularity.BOUNDED
            case Call("if" | "choose", (selector, *options)):
                return (
                    all(map(self._has_full_support, options))
                    and self._classify(selector) >= Regularity.BOUNDED
                )
        return False

    def _classify(self, expr: Expr) -> Regularity:
        if isinstance(expr, Name):
            return self._regularities[expr.id]
        low, high, integer = compute_range(expr, self._supports.ranges)
        if isinstance(expr, Draw) and not integer:
            return Regularity.BOUNDED if low < 0 else Regularity.POSITIVE if high > 1 else Regularity.FRACTION
        regularity = self._classify_call(expr) if isinstance(expr, Call) else Regularity.BOUNDED
        if regularity >= Regularity.POSITIVE or (regularity and low > 0):
            return max(regularity, Regularity.POSITIVE if high >= 1 else Regularity.FRACTION)
        return regularity

    def _classify_call(self, expr: Call) -> Regularity:
        regularities = [self._classify(arg) for arg in expr.args]
        minimum = min(regularities)
        if not minimum:
            return Regularity.UNBOUNDED
        match expr.op, expr.args:
            case "logistic", _:
                return Regularity.FRACTION
            case "exp", _:
                return Regularity.POSITIVE
            case "mul" | "min" | "max", _:
                return minimum
            case "if" | "choose", _:
                return min(regularities[1:])
            case "add", terms:
                signed = any(compute_range(term, self._supports.ranges).low < 0 for term in terms)
                return Regularity.BOUNDED if signed else min(max(regularities), Regularity.POSITIVE)
            case "div", _ if regularities[1] >= Regularity.POSITIVE:
                return min(minimum, Regularity.POSITIVE)
            case "sqrt" | "pow", _ if regularities[0] >= Regularity.POSITIVE:
                return Regularity.POSITIVE
            case "pow", (_, Number(exponent)) if exponent >= 0 and exponent.is_integer():
                return Regularity.BOUNDED
            case "log" | "log10", _ if minimum >= Regularity.POSITIVE:
                return Regularity.BOUNDED
        return Regularity.BOUNDED if expr.op in _KEEP_BOUNDED else Regularity.UNBOUNDED
