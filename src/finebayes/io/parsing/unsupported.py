"""Messages for constructs that the readers do not support, worded alike in every format."""

from collections.abc import Iterable

from finebayes.io.parsing.assumptions import Assumptions


def describe_decision_node() -> str:
    return (
        "It is a decision node, which is not supported. Make it a chance node whose table is uniform for "
        "every state of its parents, so that observing it is no evidence on them. Then observe each option "
        "together with each state of its parents, and compare the mean utilities to find the policy."
    )


def describe_utility_node(node_type: str) -> str:
    return (
        f"It is a utility node ({node_type}), which is not supported. Convert the model to YAML and write "
        "the utility as a formula of its parents. The mean of that node is the expected utility."
    )


def describe_unknown_constructs(constructs: Iterable[str]) -> str:
    """Return the refusal for a node with unknown attributes or elements, or "" if it has none."""
    if not (names := ", ".join(dict.fromkeys(constructs))):
        return ""
    return f"It has {names}, which finebayes does not read. Remove that if it changes no probability."


def report_unknown_settings(constructs: Iterable[str], assumptions: Assumptions) -> None:
    """List unknown constructs that are outside every node's definition, such as solver settings."""
    for construct in constructs:
        assumptions.add(f"The file has {construct}, which is not read and is assumed to change no answer.")
