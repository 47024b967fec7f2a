"""Collect the assumptions that a reader makes, with the nodes that each one affects."""

from finebayes.spelling import format_names


class Assumptions:
    def __init__(self) -> None:
        self._nodes_by_message: dict[str, dict[str, None]] = {}

    def add(self, message: str, node: str | None = None) -> None:
        nodes = self._nodes_by_message.setdefault(message, {})
        if node is not None:
            nodes[node] = None

    def format_messages(self) -> tuple[str, ...]:
        """Return each distinct message, followed by the nodes that it affects."""
        return tuple(
            f"{message} Node{'s' * (len(nodes) > 1)}: {format_names(nodes)}." if nodes else message
            for message, nodes in self._nodes_by_message.items()
        )
