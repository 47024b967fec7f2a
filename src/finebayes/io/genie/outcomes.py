"""Read the outcomes of a discrete GeNIe node: state ids, with optional intervals or point values."""

from xml.etree.ElementTree import Element

from finebayes.errors import ModelError
from finebayes.frontend.spec import NodeSpec
from finebayes.io.parsing.assumptions import Assumptions
from finebayes.io.parsing.nodes import set_numeric_states
from finebayes.io.parsing.xml_tree import get_text


def read_outcomes(name: str, element: Element, assumptions: Assumptions) -> NodeSpec:
    """Return a `NodeSpec` with the node's states and no distribution.

    State ids are optional if the outcomes are numeric. The states are then named after their numbers.
    """
    if element.tag == "equation":
        return NodeSpec()
    states = tuple(state.get("id", "") for state in element.findall("state"))
    edges, points = (get_text(element, tag).split() for tag in ("intervals", "pointvalues"))
    if not edges and not points:
        return NodeSpec(states=states or None)
    if edges and points:
        raise ModelError(f"Node {name!r} has both <intervals> and <pointvalues>. Keep one.")
    assumptions.add(
        "<intervals> is read as the edges of the states, and <pointvalues> as their values.", name
    )
    return set_numeric_states(name, NodeSpec(states=states), edges or points, are_edges=bool(edges))
