"""Lower one node's formulas: resolve constants, labels and shorthand, so that only variables remain."""

import math
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field

from finebayes.analysis.support import SupportAnalysis
from finebayes.distributions.registry import FAMILIES
from finebayes.errors import ModelError
from finebayes.expressions.fold import fold_call
from finebayes.expressions.functions import BOOLEAN, COMPARISONS
from finebayes.expressions.signatures import CATEGORICAL, LINKS
from finebayes.expressions.tree import Call, Draw, Expr, Label, Name, Number, call
from finebayes.frontend.degenerate import lower_draw
from finebayes.frontend.spec import NodeSpec
from finebayes.frontend.states import describe_unknown_state, find_state, get_truth_values
from finebayes.ir.variable import FALSE_TRUE, Variable
from finebayes.spelling import format_names, suggest_name

_DEFAULT_CONSTANTS = {"pi": math.pi, "True": 1.0, "TRUE": 1.0, "False": 0.0, "FALSE": 0.0, "Inf": math.inf}


class UnboundedIntervalError(ModelError):
    """A formula reads an unbounded interval. Only a query that needs the node fails."""


@dataclass
class Scope:
    """The names that a formula can refer to."""

    nodes: Mapping[str, NodeSpec]
    constants: Mapping[str, float]
    variables: MutableMapping[str, Variable]
    """The variables that have been built so far."""
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.supports = SupportAnalysis(self.variables)


def build_choice(index: Expr, options: Sequence[Expr | float]) -> Expr:
    return fold_call("choose", call("choose", index, *options).args)


def iterate_outcomes(expr: Expr) -> Iterator[Expr]:
    """Yield the leaves of nested `if` and `choose` calls."""
    if isinstance(expr, Call) and expr.op in ("if", "choose"):
        for branch in expr.args[1:]:
            yield from iterate_outcomes(branch)
    else:
        yield expr


def is_boolean(expr: Expr) -> bool:
    return isinstance(expr, Call) and (expr.op in BOOLEAN or expr.op == "noisy_or")


class Lowering:
    def __init__(self, scope: Scope, node: str) -> None:
        self.scope, self.node = scope, node
        self.helpers: dict[str, Variable] = {}
        self.interval_helpers: dict[str, str] = {}
        """For each parent with intervals, the helper that is uniform in its interval."""
        self._sources: set[str] = set()
        self._parents: set[str] = set()
        self._compound_depth = 0

    def build_variable(self, name: str, formula: Expr, **fields: object) -> Variable:
        """The variable that a lowered formula defines."""
        only_linked = self._sources - self._parents
        parents, sources = sorted(formula.names - only_linked), sorted(formula.names & self._sources)
        return Variable(name, self.node, tuple(parents), formula=formula, sources=tuple(sources), **fields)  # type: ignore[arg-type]

    def generate_name(self, role: str) -> str:
        name = f"{self.node}/{role}"
        while name in self.scope.nodes or name in self.scope.variables or name in self.helpers:
            name += "'"
        return name

    def add_helper(self, role: str, formula: Expr) -> Name:
        name = self.generate_name(role)
        self.helpers[name] = self.build_variable(name, formula)
        self.cover(formula).define(name, formula)
        return Name(name)

    def cover(self, expr: Expr) -> SupportAnalysis:
        return self.scope.supports.cover(*(expr.names - self.helpers.keys()))

    def _name_argument(self, argument: Expr) -> Expr | None:
        """Add a helper for a random argument, unless each datum or each term of a sum needs a new draw."""
        node = self.scope.nodes.get(self.node)
        return (
            None
            if node is None or node.data or self._compound_depth
            else self.add_helper("argument", argument)
        )

    def lower_value(self, expr: Expr) -> Expr:
        """Lower `expr` to a numeric formula."""
        if isinstance(expr, Number):
            return expr
        if isinstance(expr, Name):
            return self._lower_name(expr)
        if isinstance(expr, Draw):
            draw = Draw(expr.family, tuple([self.lower_value(arg) for arg in expr.args]))
            return lower_draw(draw, self.cover(draw), self._name_argument)
        if isinstance(expr, Label):
            raise ModelError(
                f"The state {expr.text!r} is used as a number. Compare it with a node, as in "
                f'node == "{expr.text}"; to name a node, drop the quotes or use `backticks`.'
            )
        assert isinstance(expr, Call)
        op, args = expr.op, expr.args
        if op in COMPARISONS and (pair := self._lower_state_comparison(*args)):
            return fold_call(op, pair)
        if op == "choose":
            return build_choice(self._lower_selector(args[0]), [self.lower_value(arg) for arg in args[1:]])
        if op == "index":
            return self._lower_selector(args[0])
        if op == "state":
            raise ModelError("state(i) picks one of the node's own states, so it can only be the result.")
        if op == "noisy_or":
            return _lower_noisy_or([self.lower_value(arg) for arg in args])
        if op in LINKS:
            return self._lower_link(expr)
        self._compound_depth += op == "compound"
        args = tuple([self.lower_value(arg) for arg in args])
        self._compound_depth -= op == "compound"
        if op == "bin":
            edges = [edge.value for edge in args[1:] if isinstance(edge, Number)]
            if len(edges) < len(args) - 1 or edges != sorted(edges):
                raise ModelError("The edges in bin(x, e1, e2, …) must be constants, in increasing order.")
        return fold_call(op, args)

    def get_states(self, expr: Expr) -> tuple[str, ...] | None:
        """The states of a node, of an independent draw of one, or of a comparison."""
        if isinstance(expr, Call) and expr.op == "marginal" and isinstance(expr.args[0], Name):
            expr = expr.args[0]
        if isinstance(expr, Name) and expr.id in self.scope.nodes:
            return self.scope.variables[expr.id].states
        return FALSE_TRUE if is_boolean(expr) else None

    def _lower_selector(self, expr: Expr) -> Expr:
        """Lower `expr` to its state index if it has states, else to its value."""
        if self.get_states(expr) is None or is_boolean(expr):
            return self.lower_value(expr)
        (self._parents if isinstance(expr, Name) else self._sources).update(expr.names)
        return expr

    def _lower_name(self, name: Name) -> Expr:
        scope = self.scope
        if name.id in scope.nodes:
            self._parents.add(name.id)
            if scope.nodes[name.id].intervals is None:
                return self._lower_state_value(name.id, name)
            if name.id not in self.interval_helpers:
                self.interval_helpers[name.id] = self.add_helper(
                    name.id, self._lower_state_value(name.id, name)
                ).id
            return Name(self.interval_helpers[name.id])
        value = scope.constants.get(name.id, _DEFAULT_CONSTANTS.get(name.id))
        if value is not None:
            return Number(value)
        if any(name.id in (node.states or ()) for node in scope.nodes.values()):
            hint = f' For the state, write "{name.id}" in quotes.'
        else:
            hint = (
                suggest_name(name.id, [*scope.nodes, *scope.constants]) or " Define it, or correct the name."
            )
        raise ModelError(f"There is no node or constant {name.id!r}.{hint}")

    def _lower_state_value(self, node: str, index: Expr) -> Expr:
        """Return the value of `node` in a formula, given the `index` of its state."""
        variable, spec = self.scope.variables[node], self.scope.nodes[node]
        if variable.states is None:
            return index
        if spec.intervals is not None:
            if not all(math.isfinite(high - low) for low, high in spec.intervals):
                raise UnboundedIntervalError(
                    f"It reads {node!r}, which has an unbounded interval and so no uniform distribution. "
                    f"Bound the interval, or make {node!r} continuous."
                )
            family = FAMILIES["DiscreteUniform" if spec.integer else "Uniform"]
            draws = [Draw(family, (Number(low), Number(high))) for low, high in spec.intervals]
            return build_choice(
                index, [draw.args[0] if draw.args[0] == draw.args[1] else draw for draw in draws]
            )
        numbers = variable.values or get_truth_values(variable.states)
        return index if _are_indices(numbers) else build_choice(index, numbers or ())

    def _lower_state_comparison(self, left: Expr, right: Expr) -> tuple[Expr, Expr] | None:
        """The two sides of a comparison as indices, if it compares states by name."""
        if isinstance(left, Label):
            swapped = None if isinstance(right, Label) else self._lower_state_comparison(right, left)
            return swapped and (swapped[1], swapped[0])
        states = self.get_states(left)
        name = next(iter(left.names)) if left.names and not is_boolean(left) else "a comparison"
        if isinstance(right, Label) and isinstance(left, Name) and states is None:
            self.lower_value(left)
            raise ModelError(
                f"{name!r} has no states, so it cannot be {right.text!r}. Compare it with a number."
            )
        if states is None:
            return None
        if isinstance(right, Label):
            return self._lower_selector(left), Number(_get_state_index(name, states, right.text))
        others = self.get_states(right)
        if others is None or not self._is_labelled(left) or not {*states} & {*others}:
            return None
        if others == states:
            return self._lower_selector(left), self._lower_selector(right)
        indices = [states.index(state) if state in states else -1 for state in others]
        return self._lower_selector(left), build_choice(self._lower_selector(right), indices)

    def _is_labelled(self, expr: Expr) -> bool:
        """Whether it is a node whose states stand for no numbers."""
        if not isinstance(expr, Name):
            return False
        variable = self.scope.variables[expr.id]
        return not (
            variable.values or self.scope.nodes[expr.id].intervals or get_truth_values(variable.states or ())
        )

    def _lower_link(self, link: Call) -> Expr:
        source, *rest = link.args
        if not isinstance(source, Name) or source.id not in self.scope.nodes:
            self.lower_value(source)
            raise ModelError(f"The first argument of {link.op} must be the name of a node.")
        self._sources.add(source.id)
        if link.op == "marginal":
            return self._lower_state_value(source.id, link)
        if link.op == "probability_of":
            states = self.get_states(source)
            if states is None or not isinstance(rest[0], Label):
                raise ModelError('Write probability_of(node, "state"), for a node with states.')
            return call(link.op, source, _get_state_index(source.id, states, rest[0].text))
        if link.op == "quantile_of":
            level = self.lower_value(rest[0])
            if not isinstance(level, Number) or not 0 <= level.value <= 1:
                raise ModelError("Write quantile_of(node, q), with a constant q from 0 to 1.")
            return call(link.op, source, level)
        return link

    def lower_named_state(self, expr: Expr, states: tuple[str, ...]) -> Expr | None:
        """The index among `states`, if the formula yields a state and not a number."""
        if isinstance(expr, Label):
            return Number(_get_state_index(self.node, states, expr.text))
        if isinstance(expr, Call) and expr.op == "state":
            return self._guard_index(self.lower_value(expr.args[0]), len(states))
        if isinstance(expr, Draw) and expr.family == CATEGORICAL and len(expr.args) == len(states):
            return self.lower_value(expr)
        others = None if is_boolean(expr) else self.get_states(expr)
        if others is None:
            return None
        if {*others} <= {*states}:
            indices = [states.index(state) for state in others]
            return (
                self._lower_selector(expr)
                if _are_indices(indices)
                else build_choice(self._lower_selector(expr), indices)
            )
        return self._lower_selector(expr) if isinstance(expr, Call) and len(others) == len(states) else None

    def lower_state_index(self, expr: Expr, states: tuple[str, ...], numbers: Sequence[float] | None) -> Expr:
        """The index of the state that the formula yields, by name or by the number that it stands for."""
        if isinstance(expr, Call) and expr.op in ("if", "choose"):
            return self.lower_branches(
                expr, [self.lower_state_index(arg, states, numbers) for arg in expr.args[1:]]
            )
        if named := self.lower_named_state(expr, states):
            return named
        value = self.lower_value(expr)
        if numbers is None or _are_indices(numbers):
            return self._guard_index(value, len(states))
        if isinstance(value, Number):
            if value.value not in numbers:
                raise ModelError(
                    f"It yields {value.value:g}, which is none of its states: {format_names(states)}."
                )
            return Number(numbers.index(value.value))
        if tuple(numbers) == (1.0, 0.0):
            return self._guard_index(call("add", 1, call("neg", value)), 2)
        if value.is_random:
            value = self.add_helper("value", value)
        indicator_terms = [call("mul", k, call("eq", value, number)) for k, number in enumerate(numbers, 1)]
        return build_choice(call("add", -1, *indicator_terms), range(len(states)))

    def lower_branches(self, choice: Call, branches: Sequence[Expr]) -> Expr:
        """An `if` or a `build_choice`, over branches that are already lowered."""
        selector = (
            self.lower_value(choice.args[0]) if choice.op == "if" else self._lower_selector(choice.args[0])
        )
        return fold_call(choice.op, (selector, *branches))

    def _guard_index(self, index: Expr, count: int) -> Expr:
        """Return `index`, made undefined unless it is an integer in range(count)."""
        low, high, integer = self.cover(index).bound(index)
        return index if integer and low >= 0 and high < count else build_choice(index, range(count))


def _get_state_index(node: str, states: tuple[str, ...], label: str) -> int:
    index = find_state(states, label)
    if index is None:
        raise ModelError(describe_unknown_state(node, states, label))
    return index


def _are_indices(numbers: Sequence[float] | None) -> bool:
    return numbers is None or all(index == number for index, number in enumerate(numbers))


def _lower_noisy_or(args: list[Expr]) -> Expr:
    if len(args) % 2 == 0:
        raise ModelError("Write noisy_or(leak, cause1, p1, cause2, p2, …): a leak, then pairs.")
    for probability in args[::2]:
        if isinstance(probability, Number) and not 0 <= probability.value <= 1:
            raise ModelError(
                f"noisy_or is given the probability {probability.value:g}. Give one from 0 to 1."
            )
    probabilities = [args[0], *(fold_call("mul", pair) for pair in zip(args[1::2], args[2::2], strict=True))]
    return Call("or", tuple(Draw(FAMILIES["Bernoulli"], (probability,)) for probability in probabilities))
