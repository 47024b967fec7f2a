"""Validate a model as written, and lower it to the variables that the engines take."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from finebayes.errors import ModelError, QueryError
from finebayes.expressions.draws import check_constants
from finebayes.expressions.parse import parse_formula
from finebayes.expressions.tree import Expr, Number
from finebayes.frontend.definition import parse_definition, parse_expression
from finebayes.frontend.evidence import resolve_scenario
from finebayes.frontend.intervals import TRUNCATION_ASSUMPTION
from finebayes.frontend.lowering import Lowering, Scope, UnboundedIntervalError
from finebayes.frontend.model import Model
from finebayes.frontend.nodes import build_node_variables
from finebayes.frontend.spec import Formula, ModelSpec, format_location
from finebayes.frontend.states import as_number, compute_state_values
from finebayes.ir.variable import Variable
from finebayes.spelling import suggest_name


def build_model(spec: ModelSpec, lenient: bool = False) -> Model:
    """Build the model. If `lenient`, an error in a node's formulas fails only the queries that need it."""

    def build_error(name: str, error: object) -> ModelError:
        return ModelError(f"{format_location(spec.source, spec.nodes[name].line)}Node {name!r}: {error}")

    _check_names(spec, lenient)
    scope = Scope(spec.nodes, _evaluate_constants(spec), {})
    bodies, dependencies = {}, {}
    for name, node in spec.nodes.items():
        try:
            bodies[name], dependencies[name] = parse_definition(node)
        except ModelError as error:
            raise build_error(name, error) from None
    if "inf" in spec.nodes or "inf" in spec.constants:
        _check_inf(spec, dependencies)
    renormalized = []
    for name in _sort_topologically(dependencies, build_error):
        node = spec.nodes[name]
        blocking_parents = [
            dependency
            for dependency in dependencies[name]
            if dependency in spec.nodes and _has_unknown_states(scope.variables[dependency])
        ]
        try:
            if node.refusal or blocking_parents:
                refusal = (
                    str(build_error(name, node.refusal))
                    if node.refusal
                    else scope.variables[blocking_parents[0]].refusal
                )
                variables = [_build_refused_variable(scope, name, dependencies[name], refusal)]
            else:
                variables = build_node_variables(scope, name, node, bodies[name])
        except ModelError as error:
            is_table = isinstance(bodies[name], np.ndarray) or node.noisy_max is not None
            if not isinstance(error, UnboundedIntervalError) and (is_table or not lenient):
                raise build_error(name, error) from None
            variables = [
                _build_refused_variable(scope, name, dependencies[name], str(build_error(name, error)))
            ]
        for variable in variables:
            scope.variables[variable.name] = variable
            if lenient and variable.outside:  # another tool's file keeps that tool's convention
                scope.variables[variable.name] = replace(variable, outside=None)
                renormalized.append(name)
                is_listed = any(
                    each.startswith(TRUNCATION_ASSUMPTION) and repr(name) in each for each in spec.assumptions
                )
                if variable.table is None and not is_listed:
                    scope.notes.append(f"{TRUNCATION_ASSUMPTION} Node: {name!r}.")
    assumptions = (*spec.assumptions, *scope.notes)
    return Model(spec, scope.variables, scope.constants, assumptions, lenient, tuple(renormalized))


def replace_constants(model: Model, constants: Mapping[str, Formula]) -> Model:
    """The model with other values for some constants."""
    return build_model(replace(model.spec, constants={**model.spec.constants, **constants}), model.lenient)


def apply_scenario(model: Model, scenario: str | None) -> Model:
    """The model with the constants that a scenario sets."""
    if scenario is None:
        return model
    changed = {
        name: value for name, value in resolve_scenario(model, scenario).items() if name in model.constants
    }
    if all(as_number(value) == model.constants[name] for name, value in changed.items()):
        return model
    if ("scenario", scenario) not in model.cache:
        model.cache["scenario", scenario] = replace_constants(model, changed)
    return model.cache["scenario", scenario]


def lower_formula(model: Model, text: str) -> tuple[Expr, dict[str, Variable]]:
    """A formula of the user's, over the model's variables, and the hidden variables that it adds."""
    try:
        formula = parse_formula(text)
        model.check_nodes_represented(formula.names & model.spec.nodes.keys())
        lowering = Lowering(Scope(model.spec.nodes, model.constants, dict(model.variables)), text)
        value = lowering.lower_value(formula)
        check_constants(value)
        if lowering.build_variable(text, value).sources:
            raise ModelError("It reads a posterior. Make that a node of the model.")
    except ModelError as error:
        raise QueryError(f"In {text[:80]!r}: {error}") from None
    return value, lowering.helpers


def _has_unknown_states(variable: Variable) -> bool:
    """Whether it is refused and its states are unknown, so that nothing can be built on it."""
    return bool(variable.refusal) and variable.states is None


def _build_refused_variable(scope: Scope, name: str, dependencies: Iterable[str], refusal: str) -> Variable:
    node = scope.nodes[name]
    parents = tuple(dependency for dependency in dict.fromkeys(dependencies) if dependency in scope.nodes)
    return Variable(name, name, parents, node.states, values=compute_state_values(node), refusal=refusal)


def _check_names(spec: ModelSpec, lenient: bool) -> None:
    location = format_location(spec.source)
    if not spec.nodes:
        raise ModelError(f"{location}The model has no nodes. Define at least one.")
    for name in spec.constants:
        if name in spec.nodes:
            raise ModelError(f"{location}{name!r} is both a node and a constant. Rename one of them.")
    for scenario, settings in () if lenient else spec.scenarios.items():
        for name in settings:
            if name not in spec.nodes and name not in spec.constants:
                hint = suggest_name(name, [*spec.nodes, *spec.constants])
                raise ModelError(
                    f"{location}Scenario {scenario!r}: There is no node or constant {name!r}.{hint}"
                )


def _check_inf(spec: ModelSpec, dependencies: Mapping[str, Iterable[str]]) -> None:
    """Reject a node or constant named inf if formulas use that word, which always means infinity."""
    texts = (node.formula for node in spec.nodes.values() if isinstance(node.formula, str))
    if not any("inf" in names for names in dependencies.values()) and any(
        re.search(r"\binf\b", text) for text in texts
    ):
        raise ModelError(
            f"{format_location(spec.source)}In a formula, inf is infinity. Rename the node or constant 'inf'."
        )


def _evaluate_constants(spec: ModelSpec) -> dict[str, float]:
    def build_error(name: str, error: object) -> ModelError:
        return ModelError(f"{format_location(spec.source)}Constant {name!r}: {error}")

    values: dict[str, float] = {}
    formulas = {}
    name = ""
    try:
        for name, raw in spec.constants.items():
            formulas[name] = parse_expression(raw)
            if formulas[name].is_random or formulas[name].names & spec.nodes.keys():
                raise ModelError("It is not constant. Move it under `nodes`.")
    except ModelError as error:
        raise build_error(name, error) from None
    for name in _sort_topologically(
        {name: sorted(formula.names) for name, formula in formulas.items()}, build_error
    ):
        try:
            value = Lowering(Scope({}, values, {}), name).lower_value(formulas[name])
            check_constants(value)
            if not isinstance(value, Number):
                raise ModelError("It has no value. Give a number, or a formula of other constants.")
        except ModelError as error:
            raise build_error(name, error) from None
        values[name] = value.value
    return values


def _sort_topologically(
    dependencies: Mapping[str, Iterable[str]], build_error: Callable[[str, str], ModelError]
) -> Iterable[str]:
    """Sort depth first, so that names keep their given order wherever `dependencies` allow.

    `graphlib` sorts by level, which would move the nodes of a file that is already in topological order.
    """
    finished: dict[str, None] = {}
    for root in dependencies:
        path = {} if root in finished else {root: iter(dependencies[root])}
        while path:
            name = next(reversed(path))
            for dependency in path[name]:
                if dependency in path:
                    cycle = [*list(path)[list(path).index(dependency) :], dependency]
                    cycle_text = " needs ".join(
                        map(repr, cycle if len(cycle) < 30 else [*cycle[:20], "…", *cycle[-3:]])
                    )
                    raise build_error(
                        dependency, f"It depends on itself: {cycle_text}. Remove one link of this cycle."
                    )
                if dependency not in finished and dependency in dependencies:
                    path[dependency] = iter(dependencies[dependency])
                    break
            else:
                finished[path.popitem()[0]] = None
    return finished
