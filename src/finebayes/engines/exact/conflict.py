"""Find which observations of a network of tables cannot hold together."""

from finebayes.analysis.conflicts import describe_conflict, find_minimal_conflict, select_observations
from finebayes.engines.exact.layout import build_layout
from finebayes.errors import ImpossibleEvidenceError
from finebayes.ir.graph import FactorGraph

_MAX_SEARCH_WORK = 2e9
"""The counted operations of the whole search."""
_MAX_TRIAL_WORK = 1e8
"""A subset of the evidence can have a larger treewidth than the whole. Above this cost, it is skipped."""
_WORK_PER_TABLE = 5e4
"""The cost of planning one table, in operations."""


def build_conflict_error(graph: FactorGraph, memory: float) -> ImpossibleEvidenceError:
    """The error for evidence whose probability is 0."""
    return ImpossibleEvidenceError(describe_conflict(graph, find_conflict(graph, memory)))


def find_conflict(graph: FactorGraph, memory: float) -> list[str]:
    """Observed variables that cannot hold together. The set is minimal unless the search is too costly."""
    graph, work = FactorGraph(graph.variables, graph.evidence, ()), 0.0

    def is_conflict(names: list[str]) -> bool:
        nonlocal work
        if work > _MAX_SEARCH_WORK:
            return False
        part = select_observations(graph, names)
        layout = build_layout(part.variables, part.evidence)
        circuit = layout.build_circuit(())
        is_cheap = circuit.memory <= memory and circuit.operations < _MAX_TRIAL_WORK
        work += _WORK_PER_TABLE * len(part.variables) + is_cheap * circuit.operations
        return is_cheap and not circuit.is_possible(*layout.encode_evidence(part.evidence))

    return find_minimal_conflict(graph.list_observed(), is_conflict)
