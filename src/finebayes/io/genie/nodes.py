"""Translate the node elements of an XDSL file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from finebayes.errors import ModelError
from finebayes.expressions.tree import Call, Expr, Name, Number, call, walk
from finebayes.frontend.spec import NodeSpec
from finebayes.io.genie.functions import FUNCTIONS, pad_choose_calls
from finebayes.io.genie.outcomes import read_outcomes
from finebayes.io.parsing.assumptions import Assumptions
from finebayes.io.parsing.expressions import Scope, translate_expression
from finebayes.io.parsing.functions import build_call, cast_to_number
from finebayes.io.parsing.tables import TableBudget, check_declared, parse_numbers, parse_table, reshape_table
from finebayes.io.parsing.unsupported import (
    describe_decision_node,
    describe_unknown_constructs,
    describe_utility_node,
)
from finebayes.io.parsing.xml_tree import XmlSchema, get_text

# The diagnosis attributes, observation costs and labels affect only GeNIe's user interface.
_COMMON_CONTENT = "@id @dynamic @target @diagtype @ranked @mandatory parents property* obscost"
_DISCRETE_CONTENT = f"{_COMMON_CONTENT} state* intervals pointvalues"
_NODE_SCHEMA = XmlSchema(
    cpt=f"{_DISCRETE_CONTENT} probabilities",
    deterministic=f"{_DISCRETE_CONTENT} resultingstates",
    noisymax=f"{_DISCRETE_CONTENT} strengths parameters",
    equation=f"{_COMMON_CONTENT} definition discretization",
    state="@id @label @fault @default",
    definition="@lower @upper",
    discretization="interval*",
    interval="@id @label @upper",
    **dict.fromkeys(("parents", "intervals", "pointvalues", "probabilities", "resultingstates"), ""),
    **dict.fromkeys(("strengths", "parameters"), ""),
)
_NUMERIC_PARENT_ASSUMPTION = (
    "An equation reads a parent with numeric outcomes as the value of its state, or as a uniform draw from "
    "the state's interval, and not as the index of the state."
)


class NodeReader:
    """Translates the node `elements` of one file. `temporal_nodes` have a definition under <dynamic>."""

    def __init__(
        self, elements: Mapping[str, Element], temporal_nodes: Collection[str], assumptions: Assumptions
    ) -> None:
        self.elements, self.temporal_nodes, self.assumptions = elements, temporal_nodes, assumptions
        self.outcomes = {
            name: read_outcomes(name, element, assumptions) for name, element in elements.items()
        }
        self.states = {name: node.states for name, node in self.outcomes.items() if node.states}
        # An equation's discretisation intervals act as its states in the table of a discrete child.
        self.upper_edges = {
            name: [interval.get("upper", "") for interval in element.findall("discretization/interval")]
            for name, element in elements.items()
        }
        self.table_budget = TableBudget({**self.upper_edges, **self.states})

    def read_node(self, name: str) -> NodeSpec:
        element, node = self.elements[name], self.outcomes[name]
        parents = tuple(self._get_tokens(name, "parents"))
        check_declared(name, parents, self.elements)
        if refusal := self._find_refusal(name, parents):
            has_state_ids = node.states and all(node.states)
            return replace(node if has_state_ids else NodeSpec(), refusal=refusal)
        if element.tag == "equation":
            try:
                return NodeSpec(self._translate_equation(name, parents))
            except ModelError as error:
                return NodeSpec(refusal=str(error))
        if element.tag == "noisymax":
            return self._define_noisy_max(name, node, parents)
        table = self._read_table(name, parents)
        if all(parent in self.states for parent in parents):
            return replace(node, parents=parents, table=table)
        return self._define_with_continuous_parents(name, node, parents, table)

    def _find_refusal(self, name: str, parents: Sequence[str]) -> str:
        """Return the reason why the node is not supported, or "" if it is."""
        element = self.elements[name]
        if name in self.temporal_nodes or element.get("dynamic", "anchor") not in ("anchor", "contemporal"):
            return "It is part of a <dynamic> network. Unroll the network in GeNIe."
        if element.tag == "decision":
            return describe_decision_node()
        if element.tag in ("utility", "mau", "maux"):
            return describe_utility_node(f"<{element.tag}>")
        if element.tag not in ("cpt", "deterministic", "noisymax", "equation"):
            return f"It is a <{element.tag}> node. In GeNIe, change it to a general chance node."
        for parent in () if element.tag == "equation" else parents:
            if parent not in self.states and (element.tag == "noisymax" or not self.upper_edges[parent]):
                return f"Its <{element.tag}> needs a discrete parent, but {parent!r} has no states."
        return describe_unknown_constructs(_NODE_SCHEMA.find_unknown(element))

    def _get_tokens(self, name: str, path: str) -> list[str]:
        return get_text(self.elements[name], path).split()

    def _translate_equation(self, name: str, parents: Sequence[str]) -> Expr:
        left_side, _, right_side = get_text(self.elements[name], "definition").partition("=")
        if left_side.strip() != name:
            raise ModelError(f"Its equation is not solved for {name!r}. Write it as {name}=expression.")
        state_counts = {parent: len(self.states[parent]) for parent in parents if parent in self.states}
        numeric_parents = {p for p in parents if self.outcomes[p].values or self.outcomes[p].intervals}
        names: dict[str, Expr] = {parent: Name(parent) for parent in parents}
        names |= {parent: call("index", Name(parent)) for parent in state_counts.keys() - numeric_parents}
        scope = Scope(FUNCTIONS, names, partial(self.assumptions.add, node=name), left_associative_power=True)
        formula = translate_expression(right_side, scope)
        if formula.names & numeric_parents:
            _check_choose_indices(formula, numeric_parents)
            self.assumptions.add(_NUMERIC_PARENT_ASSUMPTION, name)
        return cast_to_number(pad_choose_calls(formula, state_counts))

    def _read_table(self, name: str, parents: Sequence[str]) -> np.ndarray:
        """Return the table of a <cpt> node, or the one-hot table of a <deterministic> node."""
        shape = self.table_budget.reserve_shape(name, parents)
        if self.elements[name].tag == "cpt":
            return parse_table(name, self._get_tokens(name, "probabilities"), shape)
        index_by_state = {state: index for index, state in enumerate(self.states[name])}
        results = self._get_tokens(name, "resultingstates")
        if unknown := [state for state in results if state not in index_by_state]:
            raise ModelError(f"Node {name!r} results in {unknown[0]!r}, which is not one of its states.")
        indices = reshape_table(
            name, np.array([index_by_state[state] for state in results]), (*shape[:-1], 1)
        )
        return (indices == np.arange(shape[-1])).astype(float)

    def _define_with_continuous_parents(
        self, name: str, node: NodeSpec, parents: tuple[str, ...], table: np.ndarray
    ) -> NodeSpec:
        """Express a table that is indexed by the intervals of equation nodes as lookup formulas."""
        self.assumptions.add("A value beyond a parent's intervals counts in the nearest end interval.", name)
        indices = [
            Name(parent) if parent in self.states else self._build_interval_index(parent)
            for parent in parents
        ]
        row_sums = table.sum(axis=-1, keepdims=True)
        if np.isin(table, (0, 1)).all() and (row_sums == 1).all():
            return replace(node, formula=call("state", _build_lookup(table.argmax(axis=-1), indices)))
        if not ((table >= 0).all() and (abs(row_sums - 1) < 0.01 + 1e-9).all()):
            raise ModelError(
                f"A row of node {name!r} has a negative entry, or does not sum to 1. Correct it."
            )
        discrete_axes = [axis for axis, parent in enumerate(parents) if parent in self.states]
        continuous_axes = [axis for axis in range(len(parents)) if axis not in discrete_axes]
        table = (table / row_sums).transpose(*discrete_axes, len(parents), *continuous_axes)
        entries = _build_lookup_entries(table, [indices[axis] for axis in continuous_axes])
        return replace(node, parents=tuple(parents[axis] for axis in discrete_axes), table=entries)

    def _build_interval_index(self, parent: str) -> Expr:
        """Return the formula for the index of the interval that contains an equation's value."""
        edges = parse_numbers(parent, self.upper_edges[parent][:-1])
        if not (np.diff(edges) > 0).all() or np.isnan(edges).any():
            raise ModelError(f"The intervals of node {parent!r} are not in increasing order. Sort them.")
        return call("bin", Name(parent), *edges) if len(edges) else Number(0)

    def _define_noisy_max(self, name: str, node: NodeSpec, parents: tuple[str, ...]) -> NodeSpec:
        """Split <parameters> into one table per parent, in state order, and the leak distribution."""
        (state_count,) = self.table_budget.reserve_shape(name, ())
        sizes = [len(self.states[parent]) for parent in parents]
        rows = parse_table(name, self._get_tokens(name, "parameters"), (sum(sizes) + 1, state_count))
        default_strengths = [str(index) for size in sizes for index in range(size)]
        strengths, tables, start = self._get_tokens(name, "strengths") or default_strengths, [], 0
        for parent, size in zip(parents, sizes, strict=True):
            order, parent_rows = strengths[start : start + size], rows[start : start + size]
            if set(order) != set(map(str, range(size))) or len(strengths) != sum(sizes):
                raise ModelError(f"The <strengths> of node {name!r} must list each state of {parent!r} once.")
            if parent_rows[-1, :-1].any():
                refusal = f"Its <noisymax> gives an effect to the inactive state of {parent!r}. Remove that."
                return replace(node, refusal=refusal)
            tables.append(parent_rows[np.argsort(list(map(int, order)))])
            start += size
        if not parents:
            return replace(node, table=rows[-1])
        return replace(node, parents=parents, noisy_max=tables, leak=rows[-1])


def _check_choose_indices(formula: Expr, numeric_parents: Collection[str]) -> None:
    """Reject Choose(parent, ...) on numeric outcomes, where GeNIe might use the index or the value."""
    for expr in walk(formula):
        match expr:
            case Call("choose", (Name(parent), *_)) if parent in numeric_parents:
                raise ModelError(
                    f"Its Choose is indexed by {parent!r}, which has numeric outcomes, so the index is "
                    "ambiguous. Use Switch with the quoted state ids."
                )


def _build_lookup_entries(table: np.ndarray, indices: Sequence[Expr]) -> Any:
    """Return nested lists over the leading axes, with a lookup formula over the last `len(indices)` axes."""
    if table.ndim == len(indices):
        return _build_lookup(table, indices)
    return [_build_lookup_entries(subtable, indices) for subtable in table]


def _build_lookup(values: np.ndarray, indices: Sequence[Expr]) -> Expr:
    """Return the formula for `values[*indices]`."""
    if (values == values.flat[0]).all():
        return Number(values.flat[0])
    if isinstance(indices[0], Call) and np.array_equal(values, np.arange(len(values))):
        return indices[0]
    return build_call("choose", indices[0], *(_build_lookup(subtable, indices[1:]) for subtable in values))
