"""Read AgenaRisk's .cmpx and .json files as the model that they define, ignoring the stored bins."""

import math
from collections import Counter
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import Any

from finebayes.errors import ModelError
from finebayes.expressions.tree import Expr, Name, call
from finebayes.frontend.spec import ModelSpec, NodeSpec
from finebayes.io.agena.document import Document, JsonObject, Node
from finebayes.io.agena.domains import (
    INTERVAL_TYPES,
    get_domain_range,
    get_node_type,
    read_domain,
    resolve_state,
)
from finebayes.io.agena.keys import find_unknown_configuration_keys, find_unknown_file_keys
from finebayes.io.agena.links import Link, group_links_by_target
from finebayes.io.agena.tables import TableReader
from finebayes.io.options import ReadOptions
from finebayes.io.parsing.assumptions import Assumptions
from finebayes.io.parsing.nodes import choose_scenario_name
from finebayes.io.parsing.unsupported import describe_unknown_constructs, report_unknown_settings

_DEFAULT_DESCRIPTIONS = ("New Node", "New Risk Object")
"""The default descriptions that AgenaRisk gives to nodes and networks."""


def read_agenarisk(data: bytes, options: ReadOptions) -> ModelSpec:
    return _Reader(Document(data), options).read_model()


def get_data_sets(document: Document) -> dict[str, JsonObject]:
    """Return the data sets by scenario name. A missing or duplicate name gets the data set's position."""
    data_set_by_name: dict[str, JsonObject] = {}
    for position, data_set in enumerate(document.model.get_objects("dataSets"), 1):
        name = choose_scenario_name(data_set.get_text("id"), f"data set {position}", data_set_by_name)
        data_set_by_name[name] = data_set
    return data_set_by_name


class _Reader:
    def __init__(self, document: Document, options: ReadOptions) -> None:
        self.document, self.assumptions = document, Assumptions()
        report_unknown_settings(find_unknown_file_keys(document.model), self.assumptions)
        self.links = group_links_by_target(document)
        self.domains: dict[str, NodeSpec] = {}
        for name in self._sort_sources_first():
            self.domains[name] = self._resolve_domain(document.nodes[name])
        self.table_reader = TableReader(self.domains, options, self.assumptions)

        local_constants = {name: self._read_constants(node) for name, node in document.nodes.items()}
        name_counts = Counter(chain(document.nodes, *local_constants.values()))
        # AgenaRisk constants are local to a node and ours are global, so a clashing name is qualified.
        self.constant_names = {
            node: {name: name if name_counts[name] == 1 else f"{node}.{name}" for name in constants}
            for node, constants in local_constants.items()
        }
        self.constants = {
            self.constant_names[node][name]: value
            for node, constants in local_constants.items()
            for name, value in constants.items()
        }

    def read_model(self) -> ModelSpec:
        nodes = {name: self._read_node(node) for name, node in self.document.nodes.items()}
        scenarios = {
            name: self._read_scenario(name, fields) for name, fields in get_data_sets(self.document).items()
        }
        described = self.document.networks[0] if len(self.document.networks) == 1 else self.document.model
        return ModelSpec(
            nodes,
            self.constants,
            scenarios,
            name=described.get_text("name"),
            description=_get_description(described),
            assumptions=self.assumptions.format_messages(),
        )

    def _sort_sources_first(self) -> list[str]:
        sources = {
            name: [link.source.name for link in self.links.get(name, ())] for name in self.document.nodes
        }
        try:
            return list(TopologicalSorter(sources).static_order())
        except CycleError as cycle:
            raise ModelError(
                f"Cross-network links form a cycle: {' -> '.join(cycle.args[1])}. Remove one."
            ) from None

    def _resolve_domain(self, node: Node) -> NodeSpec:
        """Return a node's domain. A linked input takes its source's states, or is numeric."""
        links = self.links.get(node.name)
        if links and links[0].type == "marginals":
            source = self.domains[links[0].source.name]
            low, high, _ = get_domain_range(source)
            is_numeric = node.configuration.get_flag("simulated") and math.isfinite(high - low)
            return NodeSpec() if is_numeric else replace(source, refusal="")
        if links and get_node_type(node) in INTERVAL_TYPES:
            return NodeSpec()
        try:
            return read_domain(node, self.assumptions)
        except ModelError as error:
            return NodeSpec(refusal=str(error))

    def _read_constants(self, node: Node) -> dict[str, float]:
        """Return a node's constants, except the placeholders for values that links pass."""
        placeholders = {f"dynamic_{link.source.id}" for link in self.links.get(node.name, ())}
        variables = node.configuration.get_objects("variables")
        return {
            variable.get_text("name"): variable.get_number("value")
            for variable in variables
            if variable.get_text("name") not in placeholders
        }

    def _read_node(self, node: Node) -> NodeSpec:
        spec = self.domains[node.name]
        try:
            spec = spec if spec.refusal else self._define_node(node, self.links.get(node.name, []))
        except ModelError as error:
            spec = replace(spec, refusal=str(error))
        label = node.fields.get_text("name")
        return replace(
            spec, label="" if label == node.name else label, description=_get_description(node.fields)
        )

    def _define_node(self, node: Node, links: list[Link]) -> NodeSpec:
        if refusal := describe_unknown_constructs(find_unknown_configuration_keys(node.configuration)):
            raise ModelError(refusal)
        domain = self.domains[node.name]
        if any(link.type == "marginals" for link in links):
            if len(links) > 1 or node.parents:
                raise ModelError(
                    "It takes the marginals of another network's node, and has other inputs too."
                )
            return replace(domain, formula=call("marginal", Name(links[0].source.name)))
        constants: dict[str, Expr] = {
            name: Name(global_name) for name, global_name in self.constant_names[node.name].items()
        }
        expressions = " ".join(node.configuration.get_object("table").get_texts("expressions"))
        for link in links:
            statistic = link.build_statistic(self.domains[link.source.name], node.name, self.assumptions)
            constants[f"dynamic_{link.source.id}"] = statistic
            if f"dynamic_{link.source.id}" not in expressions:
                if len(links) > 1 or domain.states is not None:
                    raise ModelError(
                        f"Its link passes dynamic_{link.source.id}, which its table does not use."
                    )
                self.assumptions.add(
                    "An input whose table ignores its link takes the link's number.", node.name
                )
                return replace(domain, formula=statistic)
        return self.table_reader.define_node(node, constants)

    def _read_scenario(self, scenario: str, data_set: JsonObject) -> dict[str, Any]:
        """Return a data set's evidence and constant overrides. An observed node keeps its constants."""
        evidence: dict[str, Any] = {}
        constants: dict[tuple[str, str], float] = {}
        for observation in data_set.get_objects("observations"):
            node = self.document.find_node(observation.get_text("network"), observation.get_text("node"))
            entries, constant = observation.get_objects("entries"), observation.get_text("constantName")
            if node is None or (constant and constant not in self.constant_names[node.name]):
                missing = constant or observation.get_text("node")
                self.assumptions.add(
                    f"Scenario {scenario!r} sets {missing!r}, which is not in the model and is ignored."
                )
            elif constant and entries:
                global_name = self.constant_names[node.name][constant]
                constants[node.name, global_name] = entries[0].get_number("value")
            elif entries:
                evidence[node.name] = self._read_observation(node.name, entries)
        return evidence | {name: value for (node, name), value in constants.items() if node not in evidence}

    def _read_observation(self, node: str, entries: list[JsonObject]) -> str | dict[str, float]:
        """Return the value of a single entry, or likelihood weights by state for several entries."""
        weights: dict[str, float] = {}
        for entry in entries:
            state = resolve_state(self.domains[node], entry.get_text("value"))
            weights[state] = weights.get(state, 0.0) + entry.get_number("weight", 1.0)
        if len(entries) == 1:
            return next(iter(weights))
        self.assumptions.add("An observation with several entries is read as likelihood weights.", node)
        return weights


def _get_description(fields: JsonObject) -> str:
    return "" if (text := fields.get_text("description")) in _DEFAULT_DESCRIPTIONS else text
