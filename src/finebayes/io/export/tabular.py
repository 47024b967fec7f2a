"""Convert a model to the list of probability tables that the discrete formats store."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from urllib.parse import quote

import numpy as np

from finebayes.errors import ModelError
from finebayes.frontend.model import Model
from finebayes.io.export.enumeration import NotEnumerableError, enumerate_table
from finebayes.io.parsing.properties import PADDING_STATE
from finebayes.queries.discretize.splitting import split_wide_formulas
from finebayes.spelling import format_names

_EXPORT_HINT = "Save as .yaml, or discretise first: net.discretize(), or finebayes convert --bins 20."
_SYMBOL_WORDS = {
    "<=": "le ",
    ">=": "ge ",
    "<": "lt ",
    ">": "gt ",
    r" - |\.\.": " to ",
    r"(?<!\w)-(?=\d)": "minus ",
}


@dataclass(frozen=True, eq=False)
class TabularNode:
    name: str
    states: tuple[str, ...]
    parents: tuple[str, ...]
    table: np.ndarray
    """Shape (*parent state counts, state count)."""
    label: str

    def format_rows(self, separator: str = " ") -> list[str]:
        """Format each row with round-trip precision. The first parent varies slowest."""
        return [separator.join(map(repr, row)) for row in self.table.reshape(-1, len(self.states)).tolist()]


@dataclass(frozen=True, eq=False)
class TabularNetwork:
    nodes: list[TabularNode]
    """In topological order."""
    name: str
    robust: tuple[str, float] | None
    original_names: dict[str, str]
    """Maps each changed node or state name to the original."""

    def format_original_names(self) -> str:
        """Return the value of the property from which the readers restore the original names."""
        return " ".join(
            f"{exported}={quote(original, safe='')}" for exported, original in self.original_names.items()
        )


def tabulate_model(model: Model) -> TabularNetwork:
    """Convert each formula to a table, or to a chain of tables if it has many parents."""
    model.check_nodes_represented(model.nodes)
    for variable in model.variables.values():
        if variable.data or variable.sources:
            feature = "data" if variable.data else "a link from another network"
            raise ModelError(
                f"Node {variable.node!r} has {feature}, which this format cannot store. {_EXPORT_HINT}"
            )
    nodes, values = [], dict[str, Sequence[float]]()
    for name, variable in split_wide_formulas(model.variables, bins=2).items():
        table = variable.table
        node_values: Sequence[float] | None = range(len(variable.states)) if variable.states else None
        if variable.formula is not None:
            try:
                node_values, table = enumerate_table(
                    variable.formula, {p: values[p] for p in variable.parents}, node_values
                )
            except NotEnumerableError:
                raise ModelError(
                    f"Node {variable.node!r} cannot be converted to a table, and this format supports "
                    f"discrete models only. {_EXPORT_HINT}"
                ) from None
        assert node_values is not None and table is not None
        values[name] = node_values
        states = variable.states or tuple(repr(value + 0.0).removesuffix(".0") for value in node_values)
        label = model.spec.nodes[name].label if name in model.spec.nodes else ""
        nodes.append(TabularNode(name, states, variable.parents, table, label))
    return TabularNetwork(nodes, model.spec.name, model.spec.robust, {})


def pad_single_state_nodes(network: TabularNetwork) -> TabularNetwork:
    """Add a second state of probability 0 to each node that has only one."""
    nodes = []
    for node in network.nodes:
        table, states = node.table, node.states
        if len(states) == 1:
            table = np.concatenate([table, np.zeros_like(table)], axis=-1)
            states = (*states, PADDING_STATE)
        table = np.broadcast_to(table, [max(size, 2) for size in table.shape])
        nodes.append(replace(node, states=states, table=table))
    return replace(network, nodes=nodes)


def sanitise_names(
    network: TabularNetwork, is_valid_node: Callable[[str], object], is_valid_state: Callable[[str], object]
) -> TabularNetwork:
    """Replace each node or state name that fails its format's validity test with a unique identifier."""
    names = [node.name for node in network.nodes]
    states = [*node.states for node in network.nodes]
    used_names, original_names, suffixes = {*names, *states}, {}, count(2)

    def choose_names(texts: Iterable[str], is_valid: Callable[[str], object], prefix: str) -> dict[str, str]:
        exported = {text: text for text in texts}
        for text in exported:
            if not is_valid(text):
                stem = _make_identifier(text)
                candidate = stem if stem[:1].isalpha() and is_valid(stem) else f"{prefix}_{stem}"
                while candidate in used_names:
                    candidate += f"_{next(suffixes)}"
                used_names.add(candidate)
                exported[text], original_names[candidate] = candidate, text
        return exported

    node_names = choose_names(names, is_valid_node, "n")
    state_names = choose_names(states, is_valid_state, "s")
    nodes = [
        replace(
            node,
            name=node_names[node.name],
            states=tuple(state_names[state] for state in node.states),
            parents=tuple(node_names[parent] for parent in node.parents),
        )
        for node in network.nodes
    ]
    return replace(network, nodes=nodes, original_names=original_names)


def describe_omissions(
    model: Model, network: TabularNetwork, *, supports_labels: bool, supports_robust: bool
) -> list[str]:
    """Describe how the exported network differs from the model, given what the format supports."""
    spec, nodes = model.spec, model.spec.nodes.values()
    features = {
        "scenarios": spec.scenarios,
        "constants (their values are in the tables)": spec.constants,
        "the values and intervals of states": any(node.values or node.intervals for node in nodes),
        "display names": not supports_labels and any(node.label for node in nodes),
        "descriptions and units": spec.description or any(node.description or node.unit for node in nodes),
        "the list of assumptions": spec.assumptions,
        "the class of robust bounds": not supports_robust and spec.robust,
    }
    messages = []
    if omitted := [feature for feature, present in features.items() if present]:
        messages.append(f"The file omits: {'; '.join(omitted)}. YAML stores everything.")
    if auxiliary := [node.name for node in network.nodes if node.name not in spec.nodes]:
        messages.append(
            f"The file has auxiliary nodes, which keep its tables small: {format_names(auxiliary)}."
        )
    return messages


def _make_identifier(text: str) -> str:
    for symbol, word in _SYMBOL_WORDS.items():
        text = re.sub(symbol, word, text)
    ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return re.sub(r"\W+", "_", ascii_text).strip("_")
