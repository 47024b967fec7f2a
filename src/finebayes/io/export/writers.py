"""Write BIF, XMLBIF, NET, XDSL and UAI, in the dialects that most tools accept."""

import re
import warnings
from collections.abc import Callable
from itertools import product
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from finebayes.frontend.model import Model
from finebayes.io.export.tabular import (
    TabularNetwork,
    TabularNode,
    describe_omissions,
    pad_single_state_nodes,
    sanitise_names,
    tabulate_model,
)
from finebayes.io.parsing.properties import CREDAL_SET_KEYWORDS, ORIGINAL_NAMES_PROPERTY, PADDING_STATE
from finebayes.spelling import format_names

_UNPRINTABLE = r"\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff"
_BIF_KEYWORDS = "network|variable|probability|property|type|discrete|default|table"
_NET_KEYWORDS = "net|node|potential|class|instance|discrete|continuous|decision|utility|function|data|states"
_BIF_NAME = rf"(?!(?:{_BIF_KEYWORDS})\Z)(?:[0-9]+(?![eE])[A-Za-z_]|[A-Za-z_])[A-Za-z0-9_.%-]*"
_BIF_DELIMITERS = str.maketrans(";{}", ",()")  # other parsers treat these as syntax, even in quotes
_IDENTIFIER = r"[A-Za-z][A-Za-z0-9_]*"
_TRIMMED = rf"(?!\s)[^{_UNPRINTABLE}]+(?<!\s)"


def export_model(model: Model, file_format: str) -> str:
    """Serialise a discrete model. Emit one warning that lists how the output differs from the model."""
    writer = _WRITERS[file_format]
    network = tabulate_model(model)
    changes = describe_omissions(
        model, network, supports_labels=file_format != "uai", supports_robust=file_format in ("bif", "xmlbif")
    )
    single_state_nodes = [node.name for node in network.nodes if len(node.states) == 1]
    if single_state_nodes and file_format in ("bif", "net", "xdsl"):
        network = pad_single_state_nodes(network)
        changes.append(
            "Other tools need two states per node, so one of probability 0 is added to "
            f"{format_names(single_state_nodes)}."
        )
    network = sanitise_names(
        network, re.compile(writer.node_pattern).fullmatch, re.compile(writer.state_pattern).fullmatch
    )
    if file_format == "uai" and any(
        (node.name, *node.states) != (str(index), *map(str, range(len(node.states))))
        for index, node in enumerate(network.nodes)
    ):
        order = format_names(node.name for node in network.nodes)
        changes.append(f"UAI has no names. States are numbered from 0, as are nodes, in the order {order}.")
    if pairs := [f"{old} -> {new}" for new, old in network.original_names.items() if old != PADDING_STATE]:
        changes.append(
            f"Other tools will see changed names, which finebayes restores: {format_names(pairs)}."
        )
    if changes:
        warnings.warn(" ".join(changes), stacklevel=4)
    return writer.format_network(network)


def _sanitise_label(text: str) -> str:
    """Make a display name safe to write on one line between double quotes."""
    return re.sub(f"[{_UNPRINTABLE}]", " ", text).replace('"', "'").replace("\\", "/")


def _format_properties(network: TabularNetwork) -> list[str]:
    properties = (
        [f'{ORIGINAL_NAMES_PROPERTY} = "{network.format_original_names()}"'] if network.original_names else []
    )
    if network.robust:
        properties.append(f'"credal-set {CREDAL_SET_KEYWORDS[network.robust[0]]} {network.robust[1]!r}"')
    return properties


def _format_bif(network: TabularNetwork) -> str:
    title = network.name if re.fullmatch(_BIF_NAME, network.name) else "unknown"
    lines = [f"network {title} {{", *(f"  property {text};" for text in _format_properties(network)), "}"]
    states = {node.name: node.states for node in network.nodes}
    for node in network.nodes:
        lines.append(f"variable {node.name} {{")
        lines.append(f"  type discrete [ {len(node.states)} ] {{ {', '.join(node.states)} }};")
        label = _sanitise_label(node.label).translate(_BIF_DELIMITERS)
        lines += [f'  property label = "{label}";', "}"] if label else ["}"]
    for node in network.nodes:
        condition = f" | {', '.join(node.parents)}" if node.parents else ""
        lines.append(f"probability ( {node.name}{condition} ) {{")
        for labels, row in zip(
            product(*map(states.__getitem__, node.parents)), node.format_rows(", "), strict=True
        ):
            lines.append(f"  ({', '.join(labels)}) {row};" if labels else f"  table {row};")
        lines.append("}")
    return "\n".join([*lines, ""])


def _format_net(network: TabularNetwork) -> str:
    header = {"name": _sanitise_label(network.name), ORIGINAL_NAMES_PROPERTY: network.format_original_names()}
    lines = ["net", "{", *(f'  {key} = "{value}";' for key, value in header.items() if value), "}"]
    for node in network.nodes:
        states = " ".join(f'"{state}"' for state in node.states)
        label = [f'  label = "{_sanitise_label(node.label)}";'] if node.label else []
        lines += ["", f"node {node.name}", "{", f"  states = ({states});", *label, "}"]
    for node in network.nodes:
        condition = f" | {' '.join(node.parents)}" if node.parents else ""
        lines += [
            "",
            f"potential ({node.name}{condition})",
            "{",
            f"  data = {_format_nested_table(node)};",
            "}",
        ]
    return "\n".join([*lines, ""])


def _format_nested_table(node: TabularNode) -> str:
    """Format a table in the NET language, with one level of parentheses per axis."""
    groups = [f"({row})" for row in node.format_rows()]
    for size in reversed(node.table.shape[:-1]):
        groups = ["(" + "\n    ".join(groups[i : i + size]) + ")" for i in range(0, len(groups), size)]
    return groups[0]


def _format_uai(network: TabularNetwork) -> str:
    node_indices = {node.name: str(index) for index, node in enumerate(network.nodes)}
    sizes = " ".join(str(len(node.states)) for node in network.nodes)
    lines = ["BAYES", str(len(node_indices)), sizes, str(len(node_indices))]
    for node in network.nodes:
        lines.append(
            " ".join([str(node.table.ndim), *(node_indices[name] for name in (*node.parents, node.name))])
        )
    for node in network.nodes:
        lines += ["", str(node.table.size), *node.format_rows()]
    return "\n".join([*lines, ""])


def _format_xmlbif(network: TabularNetwork) -> str:
    root = Element("BIF", VERSION="0.3")
    body = SubElement(root, "NETWORK")
    _add_elements(body, "NAME", _sanitise_label(network.name) or "unknown")
    _add_elements(body, "PROPERTY", *_format_properties(network))
    for node in network.nodes:
        variable = SubElement(body, "VARIABLE", TYPE="nature")
        _add_elements(variable, "NAME", node.name)
        _add_elements(variable, "OUTCOME", *node.states)
        if node.label:
            _add_elements(variable, "PROPERTY", f"label = {_sanitise_label(node.label)}")
    for node in network.nodes:
        definition = SubElement(body, "DEFINITION")
        _add_elements(definition, "FOR", node.name)
        _add_elements(definition, "GIVEN", *node.parents)
        _add_elements(definition, "TABLE", " ".join(node.format_rows()))
    return _serialise_xml(root)


def _format_xdsl(network: TabularNetwork) -> str:
    root = Element("smile", version="1.0", id="network", numsamples="10000")
    if network.original_names:
        properties = SubElement(root, "properties")
        SubElement(properties, "property", id=ORIGINAL_NAMES_PROPERTY).text = network.format_original_names()
    nodes = SubElement(root, "nodes")
    genie = SubElement(
        SubElement(root, "extensions"), "genie", version="1.0", name=_sanitise_label(network.name)
    )
    for node, (left, top) in zip(network.nodes, _compute_layout(network), strict=True):
        cpt = SubElement(nodes, "cpt", id=node.name)
        cpt.extend([Element("state", id=state) for state in node.states])
        if node.parents:
            _add_elements(cpt, "parents", " ".join(node.parents))
        _add_elements(cpt, "probabilities", " ".join(node.format_rows()))
        view = SubElement(genie, "node", id=node.name)
        _add_elements(view, "name", _sanitise_label(node.label) or node.name)
        SubElement(view, "interior", color="e5f6f7")
        SubElement(view, "outline", color="000080")
        SubElement(view, "font", color="000000", name="Arial", size="8")
        _add_elements(view, "position", f"{left} {top} {left + 120} {top + 50}")
    return _serialise_xml(root)


def _compute_layout(network: TabularNetwork) -> list[tuple[int, int]]:
    """Return the top left corner of each node in a layered layout, with children below their parents."""
    rows: dict[str, int] = {}
    last_column: dict[int, int] = {}
    corners = []
    for node in network.nodes:
        row = rows[node.name] = max((rows[parent] + 1 for parent in node.parents), default=0)
        last_column[row] = last_column.get(row, -1) + 1
        corners.append((20 + 150 * last_column[row], 20 + 100 * row))
    return corners


def _add_elements(parent: Element, tag: str, *texts: str) -> None:
    for text in texts:
        SubElement(parent, tag).text = text


def _serialise_xml(root: Element) -> str:
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


class _Writer(NamedTuple):
    format_network: Callable[[TabularNetwork], str]
    node_pattern: str
    """Matches the node names that the format allows."""
    state_pattern: str
    """Matches the state names that the format allows."""


_WRITERS = {
    "bif": _Writer(_format_bif, _BIF_NAME, rf"{_BIF_NAME}|-?[0-9]+"),
    "xmlbif": _Writer(_format_xmlbif, _TRIMMED, _TRIMMED),
    "net": _Writer(_format_net, rf"(?!(?:{_NET_KEYWORDS})\Z){_IDENTIFIER}", rf'[^"\\{_UNPRINTABLE}]+'),
    "xdsl": _Writer(_format_xdsl, _IDENTIFIER, _IDENTIFIER),
    "uai": _Writer(_format_uai, "(?s).*", "(?s).*"),
}
