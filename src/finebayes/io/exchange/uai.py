"""Read UAI files. Nodes and states are named "0", "1" and so on. The last node of a scope is the child."""

import re
from collections.abc import Iterator
from itertools import islice

from finebayes.errors import ModelError
from finebayes.frontend.spec import ModelSpec, NodeSpec
from finebayes.io.parsing.scanner import decode_utf8
from finebayes.io.parsing.tables import TableBudget, declare_node, parse_table


def read_uai(data: bytes) -> ModelSpec:
    all_tokens = re.sub("#.*", "", decode_utf8(data)).split()
    tokens = iter(all_tokens)
    if (network_type := next(tokens, "")).upper() != "BAYES":
        raise ModelError(
            f"The file starts with {network_type[:20]!r}, where 'BAYES' was expected. "
            "Only Bayesian networks are supported, not MARKOV networks."
        )
    node_count = _read_count(tokens, "the node count")
    state_counts = [_read_count(tokens, f"the state count of node '{index}'") for index in range(node_count)]
    if sum(state_counts) > len(all_tokens):
        raise ModelError("The file is too short for the states that it declares. Check that it is complete.")
    states = {str(node): tuple(map(str, range(state_count))) for node, state_count in enumerate(state_counts)}

    parents_by_node: dict[str, tuple[str, ...]] = {}
    for table_index in range(_read_count(tokens, "the table count")):
        description = f"the scope of table {table_index}"
        scope = [str(_read_count(tokens, description)) for _ in range(_read_count(tokens, description))]
        if not scope:
            raise ModelError(f"Table {table_index} has an empty scope. Remove it.")
        declare_node(parents_by_node, scope[-1], tuple(scope[:-1]), "ends the scope of two tables")

    nodes, table_budget = {}, TableBudget(states)
    for name, parents in parents_by_node.items():
        shape = table_budget.reserve_shape(name, parents)
        entries = list(islice(tokens, _read_count(tokens, f"the size of the table of node {name!r}")))
        table = parse_table(name, entries, shape)
        nodes[name] = NodeSpec(states=states[name], parents=parents, table=table)
    if (extra := next(tokens, None)) is not None:
        raise ModelError(f"The file continues after its last table, with {extra[:20]!r}. Check the counts.")
    if missing := [name for name in states if name not in nodes]:
        raise ModelError(f"Node {missing[0]!r} has no table. Add one whose scope ends with it.")
    return ModelSpec({name: nodes[name] for name in states})


def _read_count(tokens: Iterator[str], description: str) -> int:
    """Consume a non-negative integer. `description` names it in the error message."""
    token = next(tokens, "")
    if not re.fullmatch("[0-9]{1,9}", token):
        actual = repr(token[:20]) if token else "the end of the file"
        raise ModelError(f"Expected a non-negative integer for {description}, but found {actual}.")
    return int(token)
