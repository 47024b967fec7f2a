"""Interpret the free-form properties of networks and nodes that affect a model's meaning."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from urllib.parse import unquote

import numpy as np

from finebayes.errors import ModelError
from finebayes.frontend.spec import ModelSpec, NodeSpec

CREDAL_SET_KEYWORDS = {
    "k": "constant-density-ratio",
    "contamination": "epsilon-contaminated",
    "variation": "total-variation",
    "bounded": "constant-density-bounded",
}
"""The JavaBayes keyword for each class of robust bounds."""
ORIGINAL_NAMES_PROPERTY = "finebayes_names"
"""The property in which the writers record the names that they changed, as `exported=original ...`."""
PADDING_STATE = "\0never"
"""The original name recorded for the second state that the writers add to a single-state node."""
_LABEL = re.compile(r'\s*+"?label\s*+=\s*+"?([^"]*+)"?\s*+')


def apply_network_properties(spec: ModelSpec, properties: Iterable[str]) -> ModelSpec:
    """Apply a declared credal set and restore original names. Each property is a key followed by a value."""
    for key, *tokens in map(_split_property, properties):
        if key.lower() == "credal-set":
            spec = replace(spec, robust=_parse_credal_set(tokens))
        elif key == ORIGINAL_NAMES_PROPERTY:
            pairs = (token.partition("=") for token in tokens)
            spec = _restore_names(spec, {exported: unquote(original) for exported, _, original in pairs})
    return spec


def apply_node_properties(spec: ModelSpec, properties_by_node: Mapping[str, Iterable[str]]) -> ModelSpec:
    """Apply display names and the node properties that JavaBayes defines. Other properties are notes.

    Stored `observed` states become the scenario "observed". A node with its own `credal-set` is refused.
    """
    nodes, evidence = dict(spec.nodes), {}
    for name, properties in properties_by_node.items():
        for text in properties:
            key, *tokens = _split_property(text)
            if match := _LABEL.fullmatch(text):
                nodes[name] = replace(nodes[name], label=nodes[name].label or match[1].strip())
            elif key.lower() == "observed" and tokens:
                evidence[name] = " ".join(tokens)
            elif key.lower() == "credal-set":
                refusal = "It has a credal-set property of its own. Declare one class for the whole network."
                nodes[name] = replace(nodes[name], refusal=refusal)
    return replace(spec, nodes=nodes, scenarios={"observed": evidence} if evidence else {})


def _split_property(text: str) -> list[str]:
    """Split a property into its key and the tokens of its value, without quotes or a separating `=`."""
    return [token for token in text.replace('"', " ").split() if token != "="] or [""]


def _parse_credal_set(tokens: list[str]) -> tuple[str, float]:
    class_by_keyword = {keyword: name for name, keyword in CREDAL_SET_KEYWORDS.items()}
    try:
        keyword, number = tokens
        class_name, size = class_by_keyword[keyword.lower()], float(number)
    except KeyError, ValueError:
        raise ModelError(
            f"Cannot read the property 'credal-set {' '.join(tokens)}'. "
            f"Give one of {', '.join(class_by_keyword)}, followed by a number."
        ) from None
    if class_name in ("k", "bounded"):
        if not 0 < size < math.inf:
            raise ModelError(f"The credal-set {keyword} has a factor of {number}. Give a positive number.")
        return class_name, max(size, 1 / size)  # JavaBayes inverts a factor below 1
    if not 0 <= size <= 1:
        raise ModelError(f"The credal-set {keyword} has an epsilon of {number}. Give a number from 0 to 1.")
    return class_name, size


def _restore_names(spec: ModelSpec, original_names: dict[str, str]) -> ModelSpec:
    """Undo the renaming and the padding states of an exported file."""

    def get_originals(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(original_names.get(name, name) for name in names)

    names = get_originals(spec.nodes)
    has_only_tables = all(node.table is not None and node.formula is None for node in spec.nodes.values())
    if not has_only_tables or spec.scenarios or len(set(names)) < len(names):
        return spec  # the file was edited after export, so the recorded names are out of date
    states = {name: get_originals(node.states or ()) for name, node in spec.nodes.items()}

    def restore_node(name: str, node: NodeSpec) -> NodeSpec:
        slices = [
            slice(1 if states[axis][1:] == (PADDING_STATE,) else None) for axis in (*node.parents, name)
        ]
        table = np.asarray(node.table)[tuple(slices)]
        return replace(
            node, states=states[name][slices[-1]], parents=get_originals(node.parents), table=table
        )

    nodes = [restore_node(name, node) for name, node in spec.nodes.items()]
    return replace(spec, nodes=dict(zip(names, nodes, strict=True)))
