"""Read the cases of an XDSL file as scenarios."""

from collections.abc import Mapping
from typing import Any
from xml.etree.ElementTree import Element

from finebayes.frontend.spec import NodeSpec
from finebayes.io.parsing.assumptions import Assumptions
from finebayes.io.parsing.nodes import choose_scenario_name
from finebayes.io.parsing.xml_tree import XmlSchema, get_text

_CASE_SCHEMA = XmlSchema(
    case="@name @category description comment target* evidence* softevidence*",
    evidence="@node @state @value @slice",
    softevidence="@node @slice",
)


def read_scenarios(
    root: Element, nodes: Mapping[str, NodeSpec], assumptions: Assumptions
) -> dict[str, dict[str, Any]]:
    """Return the evidence of each case by name. A case that cannot be read in full is omitted."""
    scenarios: dict[str, dict[str, Any]] = {}
    for position, case in enumerate(root.findall("cases/case"), 1):
        name = choose_scenario_name(case.get("name", ""), f"case {position}", scenarios)
        problems, evidence = list(_CASE_SCHEMA.find_unknown(case)), dict[str, Any]()
        for observation in (*case.findall("evidence"), *case.findall("softevidence")):
            node, text = observation.get("node", ""), get_text(observation, ".")
            if node not in nodes:
                assumptions.add(f"Case {name!r} sets {node!r}, which is not in the model and is ignored.")
            elif observation.tag == "evidence":
                assumptions.add("Each <evidence> of a case is read as a node and its state or value.")
                evidence[node] = observation.get("state") or observation.get("value") or text
            elif (states := nodes[node].states) and len(text.split()) == len(states):
                assumptions.add("Each <softevidence> of a case is read as likelihood weights by state.")
                evidence[node] = dict(zip(states, text.split(), strict=True))
            else:
                problems.append(f"a <softevidence> without one weight per state of {node!r}")
        if problems:
            assumptions.add(f"Case {name!r} is not available as a scenario, because it has {problems[0]}.")
        else:
            scenarios[name] = evidence
    return scenarios
