"""Match the column names of a table to the nodes of a model."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from finebayes.errors import EvidenceError, QueryError
from finebayes.frontend.evidence import resolve_node
from finebayes.frontend.model import Model
from finebayes.spelling import format_names


class HeaderMatcher:
    """Matches a header to a node exactly, or else uniquely when case and outer whitespace are ignored."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @cached_property
    def _node_by_normalized_name(self) -> dict[str, str | None]:
        """None marks a name that several nodes share."""
        nodes: dict[str, str | None] = {}
        for name in self.model.nodes:
            key = name.strip().casefold()
            nodes[key] = None if key in nodes else name
        return nodes

    def find_node(self, header: object) -> str | None:
        text = str(header)
        for name in (text, text.strip()):
            if name in self.model.spec.nodes:
                return name
        return self._node_by_normalized_name.get(text.strip().casefold())

    def index_columns(self, headers: Iterable[Any], keep: Sequence[Any], keep_syntax: str) -> dict[str, int]:
        """Return the column index of each observed node.

        Every other header must be in `keep`, so that a misspelling cannot silently drop evidence.
        `keep_syntax` is a format string that shows the user how to add a header to `keep`.
        """
        indices: dict[str, int] = {}
        for index, header in enumerate(headers):
            if (node := self.find_node(header)) in indices:
                raise EvidenceError(f"Two columns hold evidence on {node!r}. Remove one of them.")
            if node is not None:
                indices[node] = index
            elif header not in keep:
                try:
                    indices[resolve_node(self.model, header, EvidenceError)] = index
                except EvidenceError as error:
                    option = keep_syntax.format(str(header)[:80])
                    raise EvidenceError(
                        f"Column {index + 1} is not evidence. {error} To copy it to the output, add {option}."
                    ) from None
        return indices


def check_kept_columns(keep: Sequence[Any], headers: Sequence[Any], result_headers: Sequence[str]) -> None:
    """Raise `QueryError` unless each name in `keep` identifies one input column and one output column."""
    for name in keep:
        if name not in headers:
            raise QueryError(f"There is no column {name!r} to keep. The columns are {format_names(headers)}.")
        if headers.count(name) > 1:
            raise QueryError(f"Several input columns are named {name!r}. Give each a unique name.")
    output_headers = set()
    for name in (*keep, *result_headers, "problem"):
        if name in output_headers:
            raise QueryError(f"Two output columns would be named {name!r}. Rename or omit one.")
        output_headers.add(name)
