"""Read XMLBIF 0.3. In a table the child varies fastest and the first parent slowest."""

from xml.etree.ElementTree import Element

from finebayes.errors import ModelError
from finebayes.frontend.spec import ModelSpec, NodeSpec
from finebayes.io.parsing.assumptions import Assumptions
from finebayes.io.parsing.properties import apply_network_properties, apply_node_properties
from finebayes.io.parsing.tables import TableBudget, check_declared, declare_node, parse_table
from finebayes.io.parsing.unsupported import (
    describe_decision_node,
    describe_unknown_constructs,
    describe_utility_node,
    report_unknown_settings,
)
from finebayes.io.parsing.xml_tree import XmlSchema, get_text, get_texts, parse_xml

_FILE_SCHEMA = XmlSchema(bif="@version network", network="name property* variable* definition*")
_NODE_SCHEMA = XmlSchema(
    variable="@type name outcome* property*", definition="for given* table* property*", outcome="", table=""
)


def read_xmlbif(data: bytes) -> ModelSpec:
    root = parse_xml(data, "bif")
    networks = root.findall("network")
    if len(networks) != 1:
        raise ModelError(f"The file has {len(networks)} NETWORK elements. Keep one in each file.")
    network = networks[0]
    if network.find("probability") is not None:
        raise ModelError("The file has PROBABILITY elements, from before XMLBIF 0.3. Save it as version 0.3.")
    assumptions = Assumptions()
    report_unknown_settings(_FILE_SCHEMA.find_unknown(root), assumptions)
    if (version := root.get("version", "0.3")) != "0.3":
        assumptions.add(f"XMLBIF version {version[:20]} is read as version 0.3.")

    variables: dict[str, Element] = {}
    for variable in network.findall("variable"):
        declare_node(variables, get_text(variable, "name"), variable)
    properties = {name: get_texts(variable, "property") for name, variable in variables.items()}
    definitions: dict[str, Element] = {}
    for definition in network.findall("definition"):
        name = get_text(definition, "for")
        check_declared(name, get_texts(definition, "given"), variables)
        declare_node(definitions, name, definition, "has two definitions")
        properties[name] += get_texts(definition, "property")

    table_budget = TableBudget({name: get_texts(variable, "outcome") for name, variable in variables.items()})
    nodes = {
        name: _read_node(name, variables[name], definitions.get(name), table_budget) for name in variables
    }
    spec = ModelSpec(nodes, name=get_text(network, "name"), assumptions=assumptions.format_messages())
    return apply_network_properties(apply_node_properties(spec, properties), get_texts(network, "property"))


def _read_node(
    name: str, variable: Element, definition: Element | None, table_budget: TableBudget
) -> NodeSpec:
    states = tuple(table_budget.states[name])
    match variable.get("type", "nature").lower():
        case "nature":
            if definition is None:
                raise ModelError(f"Node {name!r} has no DEFINITION. Add one.")
            unknown = (*_NODE_SCHEMA.find_unknown(variable), *_NODE_SCHEMA.find_unknown(definition))
            if not (refusal := describe_unknown_constructs(unknown)):
                parents, tokens = (
                    get_texts(definition, "given"),
                    " ".join(get_texts(definition, "table")).split(),
                )
                table = parse_table(name, tokens, table_budget.reserve_shape(name, parents))
                return NodeSpec(states=states, parents=parents, table=table)
        case "decision":
            refusal = describe_decision_node()
        case "utility":
            refusal = describe_utility_node('TYPE="utility"')
        case node_type:
            refusal = f'Its TYPE is {node_type!r}, which is not supported. A chance node has TYPE="nature".'
    return NodeSpec(states=states or None, refusal=refusal)
