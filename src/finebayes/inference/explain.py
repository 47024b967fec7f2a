"""Describe how a query would be solved: the passes that apply, and the engine and cost of each part."""

from typing import NamedTuple

from finebayes.analysis.tails.indices import prove_tail_indices
from finebayes.engines.exact.solve import PreparedQuery, get_prepared, is_tabular
from finebayes.errors import UnsuitedError
from finebayes.inference.driver import remove_links
from finebayes.inference.planner import PartForecast, forecast_parts
from finebayes.ir.query import Query
from finebayes.passes.pipeline import rewrite_query


class QueryPlan(NamedTuple):
    passes: list[str]
    """Those that changed the graph, in their order."""
    parts: list[PartForecast]


def explain_query(query: Query, method: str, *, is_linked: bool = False) -> QueryPlan:
    """The plan of `solve_query`. Only the queries that links refer to are solved."""
    passes = ["resolve_links"] if is_linked else []
    query = remove_links(query, method) if is_linked else query
    if len(query.select_relevant()) < len(query.variables):
        passes.append("prune_barren_variables")
    if method != "sample" and is_tabular(query):
        try:
            return QueryPlan(passes, _forecast_exact(query))
        except UnsuitedError:
            if method != "auto":
                raise
            method = "sample"
    normalized, optimized, applied = rewrite_query(query, method)
    parts = forecast_parts(optimized, method, prove_tail_indices(normalized, optimized))
    return QueryPlan(passes + applied, parts)


def _forecast_exact(query: Query) -> list[PartForecast]:
    return [
        PartForecast("exact", tuple(name for name, _ in slices), circuit.operations)
        for circuit, slices in get_prepared(PreparedQuery, query).groups
    ]
