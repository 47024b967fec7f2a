"""Read BIF in both dialects: with commas and labelled rows, and version 0.15 with quotes and flat tables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from finebayes.errors import ModelError
from finebayes.frontend.spec import ModelSpec, NodeSpec
from finebayes.io.parsing.properties import apply_network_properties, apply_node_properties
from finebayes.io.parsing.scanner import Scanner, compile_token, decode_utf8, strip_comments
from finebayes.io.parsing.tables import TableBudget, declare_node, parse_numbers, parse_table
from finebayes.spelling import format_names

_COMMENT = re.compile(r'("[^"]*+"|\bproperty\s[^;{}"\n]{0,1000}+;)|//.*|/\*(?s:.*?)(?:\*/|\Z)')
_BLOCK = compile_token(r'(network|variable|probability)\b((?:[^{};"]++|"[^"]*+")*+)\{')
_CLOSE = compile_token(r"\}(?:\s*+;)?")
_PROPERTY = compile_token(r'property\b((?:[^;"]++|"[^"]*+")*+);')
_TYPE = compile_token(r'type\s++discrete\s*+\[\s*+([0-9]{1,9})\s*+\]\s*+\{((?:[^{}"]++|"[^"]*+")*+)\}\s*+;?')
_LIST = compile_token(r"(table|default)\b([^;{}()]*+);")
# State names may contain parentheses, so a row's labels extend to the last one before its numbers.
_ROW = compile_token(r'\(((?:[^;")]++|"[^"]*+"|\)(?![^;")]*+;))*+)\)([^;(){}]*+);')
_NAME = re.compile(r'"([^"]*)"|([^\s,"]+)')


@dataclass
class _ProbabilityBlock:
    """The unparsed entries of a `probability` block."""

    parents: tuple[str, ...]
    line: int
    rows: list[tuple[str, ...]] = field(default_factory=list)
    """(parent states, probabilities) for each labelled row."""
    unlabelled: dict[str, str] = field(default_factory=dict)
    """The probabilities of the `table` and `default` entries, by keyword."""
    properties: list[str] = field(default_factory=list)


def read_bif(data: bytes) -> ModelSpec:
    text = decode_utf8(data)
    scanner = Scanner(strip_comments(text, _COMMENT) if "//" in text or "/*" in text else text)
    states: dict[str, tuple[str, ...]] = {}
    node_properties: dict[str, list[str]] = {}
    blocks: dict[str, _ProbabilityBlock] = {}
    title, properties = "", []
    while not scanner.is_at_end():
        keyword, header = scanner.expect(_BLOCK, "a network, variable or probability block").groups()
        keyword, name = keyword.lower(), header.strip().strip('"')
        if keyword == "network":
            title = name
            properties += _parse_properties(scanner)
        elif keyword == "variable":
            node_states, node_properties[name] = _parse_variable(scanner, name)
            declare_node(states, name, node_states)
        else:
            child, *parents = _parse_family(name)
            block = _parse_probability(scanner, tuple(parents))
            declare_node(blocks, child, block, "has two probability blocks")
        scanner.expect(_CLOSE, f"an entry that ends in ';', or the '}}' of {keyword} {name}")

    table_budget = TableBudget(states)
    tables = {name: _build_table(name, block, table_budget) for name, block in blocks.items()}
    nodes = {}
    for name, node_states in states.items():
        if name not in blocks:
            raise ModelError(f"Node {name!r} has no probability block. Add one.")
        block = blocks[name]
        nodes[name] = NodeSpec(states=node_states, parents=block.parents, table=tables[name], line=block.line)
        node_properties[name] += block.properties
    spec = ModelSpec(nodes, name="" if title == "unknown" else title)
    return apply_network_properties(apply_node_properties(spec, node_properties), properties)


def _parse_properties(scanner: Scanner) -> list[str]:
    return [match[1] for match in iter(lambda: scanner.accept(_PROPERTY), None) if match]


def _parse_variable(scanner: Scanner, name: str) -> tuple[tuple[str, ...], list[str]]:
    """Parse the body of a `variable` block, and return the node's states and properties."""
    properties = _parse_properties(scanner)
    expected = f"'type discrete [ n ] {{ states }};' for node {name!r}"
    count, state_list = scanner.expect(_TYPE, expected).groups()
    states = _split_names(state_list, int(count))
    if len(states) != int(count):
        raise ModelError(f"Node {name!r} declares {count} states, but lists {len(states)}. Make them agree.")
    return states, properties + _parse_properties(scanner)


def _split_names(text: str, expected_count: int | None = None) -> tuple[str, ...]:
    """Split at commas and whitespace, or at commas alone if only that gives `expected_count` names."""
    if '"' in text:
        return tuple(quoted or bare for quoted, bare in _NAME.findall(text))
    names = text.replace(",", " ").split()
    if expected_count == text.count(",") + 1 < len(names):
        names = [name.strip() for name in text.split(",")]
    return tuple(names)


def _parse_family(header: str) -> tuple[str, ...]:
    """Return (child, *parents) from `( child | parent, ... )` or `( "child" "parent" ... )`."""
    family = header.removeprefix("(").removesuffix(")")
    child, bar, parents = family.partition("|")
    if not bar or '"' in family:
        names = tuple(name for name in _split_names(family) if name != "|")
    else:
        names = (child.strip(), *_split_names(parents, parents.count(",") + 1 if "," in parents else None))
    return names or ("",)


def _parse_probability(scanner: Scanner, parents: tuple[str, ...]) -> _ProbabilityBlock:
    block = _ProbabilityBlock(parents, scanner.get_line_number())
    while True:
        if match := scanner.accept(_ROW):
            block.rows.append(match.groups())
        elif match := scanner.accept(_LIST):
            if match[1].lower() in block.unlabelled:
                raise ModelError(f"Line {block.line}: the block has two '{match[1]}' entries. Keep one.")
            block.unlabelled[match[1].lower()] = match[2]
        elif match := scanner.accept(_PROPERTY):
            block.properties.append(match[1])
        else:
            return block


def _build_table(node: str, block: _ProbabilityBlock, table_budget: TableBudget) -> np.ndarray:
    shape = table_budget.reserve_shape(node, block.parents)
    if "table" in block.unlabelled:
        if block.rows:
            raise ModelError(f"Node {node!r} has both a 'table' and labelled rows. Keep one or the other.")
        tokens = block.unlabelled["table"].replace(",", " ").split()
        child_first_table = parse_table(node, tokens, (shape[-1], *shape[:-1]))
        return np.ascontiguousarray(np.moveaxis(child_first_table, 0, -1))

    parents = {parent: table_budget.states[parent] for parent in block.parents}
    if len(parents) < len(block.parents):
        raise ModelError(f"Node {node!r} lists a parent twice. List each once.")
    table = np.empty(shape)
    rows = table.reshape(-1, shape[-1])
    row_indices = _find_row_indices(node, [labels for labels, _ in block.rows], parents, len(rows))
    if "default" in block.unlabelled:
        rows[:] = _parse_rows(node, [("default", block.unlabelled["default"])], shape[-1])
    elif len(row_indices) < len(rows):
        missing_row = min(set(range(len(row_indices) + 1)).difference(row_indices))
        assignment = zip(parents.items(), np.unravel_index(missing_row * shape[-1], shape), strict=False)
        condition = ", ".join(f"{parent} = {states[int(index)]}" for (parent, states), index in assignment)
        raise ModelError(
            f"Line {block.line}: node {node!r} has no row for {condition or 'its states'}. Add it."
        )
    if row_indices:
        rows[row_indices] = _parse_rows(node, block.rows, shape[-1])
    return table


def _find_row_indices(
    node: str, labels: list[str], parents: dict[str, Sequence[str]], row_count: int
) -> list[int]:
    """Return the row index for each label list. Lists in the standard spelling need only one lookup."""
    index_by_label: dict[str, int] = {}
    if len(labels) == row_count:
        index_by_label = dict(zip(map(", ".join, product(*parents.values())), range(row_count), strict=True))
    row_indices = [index_by_label[text] for text in labels if text in index_by_label]
    if len(row_indices) < len(labels):
        indices = {name: {state: i for i, state in enumerate(states)} for name, states in parents.items()}
        row_indices = [_find_row_index(node, text, indices) for text in labels]
    if len(set(row_indices)) < len(row_indices):
        last_use = {row_index: position for position, row_index in enumerate(row_indices)}
        duplicate = next(labels[i] for i, row_index in enumerate(row_indices) if last_use[row_index] != i)
        raise ModelError(f"Node {node!r} has two rows for ({duplicate}). Keep one.")
    return row_indices


def _find_row_index(node: str, text: str, indices: dict[str, dict[str, int]]) -> int:
    labels = _split_names(text, len(indices))
    if len(labels) != len(indices):
        raise ModelError(
            f"Row ({text[:200]}) of node {node!r} must name one state of each of its {len(indices)} parents."
        )
    row_index = 0
    for label, (parent, index) in zip(labels, indices.items(), strict=True):
        if label not in index:
            raise ModelError(
                f"A row of node {node!r} names {label[:200]!r}, which is not a state of {parent!r}. "
                f"Use one of: {format_names(index)}."
            )
        row_index = row_index * len(index) + index[label]
    return row_index


def _parse_rows(node: str, rows: Sequence[tuple[str, ...]], state_count: int) -> np.ndarray:
    tokens = [text.replace(",", " ").split() for _, text in rows]
    for (labels, _), row in zip(rows, tokens, strict=True):
        if len(row) != state_count:
            raise ModelError(
                f"Row ({labels[:200]}) of node {node!r} has {len(row)} entries for {state_count} states. "
                "Give one for each state, with a point as the decimal mark."
            )
    return parse_numbers(node, [*row for row in tokens]).reshape(-1, state_count)
