"""Read GeNIe's XDSL. In a table the child varies fastest and the first parent slowest."""

from dataclasses import replace
from xml.etree.ElementTree import Element

from finebayes.errors import ModelError
from finebayes.frontend.spec import ModelSpec, NodeSpec
from finebayes.io.genie.cases import read_scenarios
from finebayes.io.genie.nodes import NodeReader
from finebayes.io.genie.outliers import build_bounds_indicators
from finebayes.io.parsing.assumptions import Assumptions
from finebayes.io.parsing.properties import apply_network_properties
from finebayes.io.parsing.tables import declare_node
from finebayes.io.parsing.unsupported import report_unknown_settings
from finebayes.io.parsing.xml_tree import XmlSchema, get_text, parse_xml

_FILE_SCHEMA = XmlSchema(
    smile="@version @id @numsamples @discsamples @rejectoutliers "
    "nodes* dynamic* cases* properties* extensions*"
)


def read_xdsl(data: bytes) -> ModelSpec:
    root = parse_xml(data, "smile")
    elements: dict[str, Element] = {}
    for element in root.findall("nodes/*"):
        declare_node(elements, element.get("id", ""), element)
    if "" in elements:
        raise ModelError(f"A <{elements[''].tag}> node has no id. Give it one.")
    temporal_nodes = {element.get("id", "") for element in root.findall("dynamic/*")}
    views = {node.get("id"): node for node in root.findall("extensions//node")}

    assumptions = Assumptions()
    report_unknown_settings(_FILE_SCHEMA.find_unknown(root), assumptions)
    reader = NodeReader(elements, temporal_nodes, assumptions)
    nodes = {
        name: _add_display_text(reader.read_node(name), elements[name], views.get(name)) for name in elements
    }
    scenarios = read_scenarios(root, nodes, assumptions)
    nodes |= build_bounds_indicators(root, elements, assumptions)
    genie = root.find("extensions/genie")
    spec = ModelSpec(
        nodes,
        scenarios=scenarios,
        name=(root.get("id") if genie is None else genie.get("name")) or "",
        description=get_text(root, "extensions/genie/comment"),
        assumptions=assumptions.format_messages(),
    )
    return apply_network_properties(
        spec, [f"{note.get('id')} {note.text}" for note in root.findall("properties/*")]
    )


def _add_display_text(node: NodeSpec, element: Element, view: Element | None) -> NodeSpec:
    """Add the display name and comment from `view`, the node's element under <extensions>."""
    notes = [f"{note.get('id')}: {(note.text or '').strip()}" for note in element.findall("property")]
    label, comment = ("", "") if view is None else (get_text(view, "name"), get_text(view, "comment"))
    description = "\n".join(filter(None, (comment, *notes)))
    return replace(node, label="" if label == element.get("id") else label, description=description)
