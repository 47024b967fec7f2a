"""Read Hugin's NET language: discrete nodes and conditional linear Gaussian nodes."""

import math
import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from finebayes.errors import ModelError
from finebayes.expressions.tree import Expr, Name
from finebayes.frontend.spec import ModelSpec, NodeSpec
from finebayes.io.parsing.assumptions import Assumptions
from finebayes.io.parsing.nodes import set_formulas, set_numeric_states
from finebayes.io.parsing.properties import apply_network_properties
from finebayes.io.parsing.scanner import Scanner, compile_token, decode_utf8, strip_comments
from finebayes.io.parsing.tables import (
    TableBudget,
    check_declared,
    declare_node,
    make_uniform_table,
    normalise_rows,
    parse_table,
)
from finebayes.io.parsing.unsupported import (
    describe_decision_node,
    describe_unknown_constructs,
    describe_utility_node,
    report_unknown_settings,
)
lazy from finebayes.io.parsing.expressions import Scope, translate_expression
lazy from finebayes.io.parsing.functions import Function, build_normal_from_variance

_STRING = r'"(?:[^"\\]++|\\[\s\S])*+"'
_COMMENT = re.compile(rf"({_STRING}?)|%.*")  # an unterminated string extends to the end of the file
_HEADER = compile_token(r"net\s*+\{")
_NODE = compile_token(
    r"((?:(?:discrete|continuous)\s++)?(?:node|decision|utility|function))\s++([^\s{}]++)\s*+\{"
)
_POTENTIAL = compile_token(r"potential\s*+\(\s*+([^\s()|]++)\s*+(?:\|([^()|]*+))?\)\s*+\{")
_CLASS = compile_token(r"(class|instance|temporal)\s++(\w*+)")
_ATTRIBUTE = compile_token(rf'([\w.]++)\s*+=((?:[^;"{{}}]++|{_STRING})*+);')
_CLOSE = compile_token(r"\}")
_NORMAL = re.compile(r"normal\s*+\([^()]*+\)", re.IGNORECASE)

_NET_ATTRIBUTES = {"node_size"}
_NODE_ATTRIBUTES = {"position", "states", "subtype", "state_values"}
# Experience counts and fading factors affect only learning, and samples_per_interval only table generation.
_POTENTIAL_ATTRIBUTES = {"data", "model_nodes", "model_data", "samples_per_interval", "experience", "fading"}
_DISPLAY_PREFIXES = ("hr_", "dslx")
"""The prefixes of the display settings of Hugin's editor and of SamIam."""

type Attributes = dict[str, str]
"""The unparsed values of a block, by lower-case attribute name."""


def read_net(data: bytes) -> ModelSpec:
    scanner = Scanner(strip_comments(decode_utf8(data), _COMMENT))
    header: Attributes = {}
    nodes: dict[str, NodeSpec] = {}
    potentials: dict[str, tuple[tuple[str, ...], Attributes]] = {}
    while not scanner.is_at_end():
        line = scanner.get_line_number()
        if scanner.accept(_HEADER):
            header = _parse_attributes(scanner)
        elif match := scanner.accept(_NODE):
            node = _read_declaration(match[2], match[1].lower(), _parse_attributes(scanner), line)
            declare_node(nodes, match[2], node)
        elif match := scanner.accept(_POTENTIAL):
            potential = tuple((match[2] or "").replace(",", " ").split()), _parse_attributes(scanner)
            declare_node(potentials, match[1], potential, "has two potentials")
        elif match := scanner.accept(_CLASS):
            raise ModelError(
                f"Line {line}: {match[1]} {match[2]} is part of an object-oriented or dynamic model, which "
                "finebayes does not support. In Hugin, save it as a flat network (a domain)."
            )
        else:
            raise scanner.make_syntax_error("a net, node or potential block")

    for name, (parents, _) in potentials.items():
        check_declared(name, parents, nodes)
    table_budget = TableBudget({name: node.states for name, node in nodes.items() if node.states is not None})
    assumptions = Assumptions()
    report_unknown_settings(_find_unknown_attributes(header, _NET_ATTRIBUTES), assumptions)
    defined_nodes = {
        name: _apply_potential(name, nodes, *potentials.get(name, ((), {})), table_budget, assumptions)
        for name in nodes
    }
    spec = ModelSpec(defined_nodes, name=_get_text(header, "name"), assumptions=assumptions.format_messages())
    return apply_network_properties(spec, [f"{key} {value}" for key, value in header.items()])


def _parse_attributes(scanner: Scanner) -> Attributes:
    attributes = {}
    while match := scanner.accept(_ATTRIBUTE):
        key = match[1].lower()
        if key in attributes and key in _NODE_ATTRIBUTES | _POTENTIAL_ATTRIBUTES:
            raise ModelError(f"Line {scanner.get_line_number()}: the block sets {key} twice. Keep one.")
        attributes[key] = match[2].strip()
    scanner.expect(_CLOSE, "'name = value;' or '}'")
    return attributes


def _find_unknown_attributes(attributes: Attributes, known: Collection[str]) -> list[str]:
    """Describe the attributes that may affect the model. Hugin treats a string attribute as an annotation."""
    return [
        f"the attribute {key}"
        for key, value in attributes.items()
        if key not in known and not key.startswith(_DISPLAY_PREFIXES) and not value.startswith('"')
    ]


def _parse_strings(value: str) -> tuple[str, ...]:
    return tuple(re.sub(r'\\(["\\])', r"\1", quoted[1:-1]) for quoted in re.findall(_STRING, value))


def _get_text(attributes: Attributes, key: str) -> str:
    return "".join(_parse_strings(attributes.get(key, "")))


def _split_tokens(value: str) -> list[str]:
    return value.replace("(", " ").replace(")", " ").split()


def _read_declaration(name: str, node_type: str, attributes: Attributes, line: int) -> NodeSpec:
    """Return a node's states and display text, without its distribution."""
    description = _get_text(attributes, "hr_desc").replace("\\n", "\n")
    *prefix, node_type = node_type.split()
    subtype = attributes.get("subtype", "label").lower()
    tokens = _split_tokens(attributes.get("state_values", ""))
    unknown = _find_unknown_attributes(attributes, _NODE_ATTRIBUTES)
    if subtype not in ("label", "boolean", "number", "interval"):
        unknown.append(f"the subtype {subtype[:40]}")
    elif tokens and subtype in ("label", "boolean"):
        unknown.append("state_values without the subtype number or interval")
    refusal = {
        "node": describe_unknown_constructs(unknown),
        "decision": describe_decision_node(),
        "utility": describe_utility_node("utility"),
        "function": "It is a function node, which is not supported. Write it as a formula in YAML.",
    }[node_type]
    node = NodeSpec(label=_get_text(attributes, "label"), description=description, refusal=refusal, line=line)
    if prefix == ["continuous"] or (refusal and "states" not in attributes):
        return node

    states = _parse_strings(attributes.get("states", ""))
    if tokens and subtype in ("number", "interval"):
        return set_numeric_states(name, replace(node, states=states), tokens, are_edges=subtype == "interval")
    if not any(states):
        states = ("false", "true") if subtype == "boolean" else tuple(map(str, range(len(states))))
    return replace(node, states=states)


def _apply_potential(
    name: str,
    nodes: dict[str, NodeSpec],
    parents: tuple[str, ...],
    potential: Attributes,
    table_budget: TableBudget,
    assumptions: Assumptions,
) -> NodeSpec:
    """Add the distribution in `potential` to a declared node."""
    node = nodes[name]
    unknown = _find_unknown_attributes(potential, _POTENTIAL_ATTRIBUTES)
    if refusal := node.refusal or describe_unknown_constructs(unknown):
        return replace(node, refusal=refusal)
    if node.states is None:
        try:
            parent_nodes = {parent: nodes[parent] for parent in parents}
            return _define_gaussian(node, parent_nodes, potential.get("data", ""))
        except ModelError as error:
            return replace(node, refusal=str(error))
    if stateless := [parent for parent in parents if nodes[parent].states is None]:
        return replace(node, refusal=f"It has a table, but its parent {stateless[0]!r} has no states.")

    shape = table_budget.reserve_shape(name, parents)
    if "data" in potential:
        if "model_data" in potential:
            assumptions.add("The stored table is used, not the expression in model_data beside it.", name)
        weights = parse_table(name, _split_tokens(potential["data"]), shape)
        table = normalise_rows(weights)
        if np.abs(table - weights.clip(0, 2)).sum(axis=-1).max() > 0.0101:
            assumptions.add("Rows that do not sum to 1 are read as weights, and normalised.", name)
    elif "model_data" in potential:
        refusal = "It has a model_data expression and no data. In Hugin, generate its table and save again."
        return replace(node, refusal=refusal)
    else:
        assumptions.add("A potential with no data is read as uniform.", name)
        table = make_uniform_table(shape)
    return replace(node, parents=parents, table=table)


def _define_gaussian(node: NodeSpec, parents: dict[str, NodeSpec], data: str) -> NodeSpec:
    """Define a continuous node from one `normal(mean, variance)` per discrete parent configuration."""
    discrete_parents = {name: parent.states for name, parent in parents.items() if parent.states is not None}
    names: dict[str, Expr] = {name: Name(name) for name in parents if name not in discrete_parents}
    distributions, expected_count = _NORMAL.findall(data), math.prod(map(len, discrete_parents.values()))
    if len(distributions) != expected_count or _split_tokens(_NORMAL.sub("", data)) or not distributions:
        raise ModelError(
            f"Its data must be one normal(mean, variance) for each of the {expected_count} combinations of "
            "its discrete parents' states, and nothing else."
        )
    scope = Scope({"normal": Function(build_normal_from_variance, (2,))}, names)
    return set_formulas(node, discrete_parents, (translate_expression(text, scope) for text in distributions))
