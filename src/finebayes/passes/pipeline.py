"""The passes that every engine shares, in their order."""

from collections.abc import Callable

from finebayes.ir.query import Query
from finebayes.passes.conjugacy.reduce import apply_conjugacy
from finebayes.passes.float_range import decide_edge_comparisons, inline_exponentials

type Pass = Callable[[Query], Query]
"""It keeps the posteriors and the evidence's probability, and returns its argument if nothing applies."""

NORMALIZING_PASSES: tuple[Pass, ...] = (inline_exponentials, decide_edge_comparisons)
"""Those that the answer's correctness needs."""
_OPTIMIZING_PASSES: tuple[Pass, ...] = (apply_conjugacy,)


def list_optimizing_passes(method: str) -> tuple[Pass, ...]:
    """The method "flat" is the published scheme, which has none."""
    return () if method == "flat" else _OPTIMIZING_PASSES


def rewrite_query(query: Query, method: str) -> tuple[Query, Query, list[str]]:
    """The normalised query, its optimised form, and the names of the passes that changed either."""
    normalized, normalizing = apply_passes(query, NORMALIZING_PASSES)
    optimized, optimizing = apply_passes(normalized, list_optimizing_passes(method))
    return normalized, optimized, normalizing + optimizing


def apply_passes(query: Query, passes: tuple[Pass, ...]) -> tuple[Query, list[str]]:
    """The rewritten query, and the names of the passes that changed it."""
    applied = []
    for rewrite in passes:
        if (rewritten := rewrite(query)) is not query:
            query = rewritten
            applied.append(rewrite.__name__)
    return query, applied
