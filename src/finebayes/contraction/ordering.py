"""Choose an elimination order by randomised, weighted min-fill (Kjaerulff 1990)."""

import heapq
import math
import random
from collections.abc import Collection, Sequence

type Scope = tuple[int, ...]

_MAX_SCOPE_LENGTH, _MAX_TABLE_ENTRIES = 48, 2**34
"""Limits on one table: `einsum` has 52 subscripts, and more entries fit in no memory budget."""
_MAX_TRIALS = 24
"""The best of several random orders improves only slowly with their number."""
_OPERATIONS_PER_VARIABLE = 30_000
"""Ordering one variable takes about as long as this many multiplications in a sweep."""
_MAX_RETRY_COST, _MAX_COST = 1e11, 1e13
"""In operations: above the first, no other order would be feasible; above the second, an order is dropped."""


def find_elimination_order(
    scopes: Sequence[Scope], sizes: Sequence[int], kept: Collection[int] = (), sweep_count: float = 1
) -> list[int] | None:
    """Order all variables but `kept`, or return None if the treewidth is far too large.

    Greedy orders vary widely in cost, so more are tried while the search is cheaper than the sweeps.
    """
    graph: dict[int, set[int]] = {}
    for scope in scopes:
        for variable in scope:
            if variable in graph:
                graph[variable].update(scope)
            else:
                graph[variable] = set(scope)
    for variable, neighbours in graph.items():
        neighbours.discard(variable)

    best, cost = _find_greedy_order(graph, sizes, sizes, kept, _MAX_COST)
    for trial in range(1, _MAX_TRIALS if len(graph) > 3 else 1):
        if cost > _MAX_RETRY_COST or trial * len(graph) * _OPERATIONS_PER_VARIABLE > cost * sweep_count:
            break
        jitter = random.Random(trial)
        weights = [round(size ** (trial % 3 / 2) * jitter.uniform(80, 125)) for size in sizes]
        order, order_cost = _find_greedy_order(graph, sizes, weights, kept, cost)
        if order is not None:
            best, cost = order, order_cost
    return best


def _find_greedy_order(
    initial_graph: dict[int, set[int]],
    sizes: Sequence[int],
    weights: Sequence[int],
    kept: Collection[int],
    max_cost: float,
) -> tuple[list[int] | None, float]:
    """Eliminate the variable of least fill-in weight, then of smallest table. Return the order and cost.

    An edge's weight is the product of its ends' `weights`. Scores are updated incrementally, so a hub costs
    no more than its edges. The order is None if its cost reaches `max_cost`.
    """
    graph = {variable: neighbours.copy() for variable, neighbours in initial_graph.items()}
    get_weight = weights.__getitem__
    log_sizes = {variable: round(1024 * math.log2(sizes[variable])) for variable in graph}
    fill, neighbour_weights, log_widths = {}, {}, {}
    for variable, neighbours in graph.items():
        neighbour_weights[variable] = total = sum(map(get_weight, neighbours))
        log_widths[variable] = sum(map(log_sizes.__getitem__, neighbours))
        missing = 0
        if len(neighbours) > 1:
            for other in neighbours:
                linked = weights[other] + sum(map(get_weight, neighbours & graph[other]))
                missing += weights[other] * (total - linked)
        fill[variable] = missing // 2

    def add_edge(a: int, b: int) -> set[int]:
        common = graph[a] & graph[b]
        shared, edge = sum(map(get_weight, common)), weights[a] * weights[b]
        for variable in common:
            fill[variable] -= edge
        for one, other in ((a, b), (b, a)):
            fill[one] += weights[other] * (neighbour_weights[one] - shared)
            neighbour_weights[one] += weights[other]
            log_widths[one] += log_sizes[other]
            graph[one].add(other)
        return common

    scores = {
        variable: (fill[variable], log_widths[variable], variable)
        for variable in graph
        if variable not in kept
    }
    heap = sorted(scores.values())
    order, cost = [], 0.0
    while scores:
        score = heapq.heappop(heap)
        variable = score[2]
        if scores.get(variable) is not score:
            continue
        changed = neighbours = graph[variable]
        if (
            len(neighbours) >= _MAX_SCOPE_LENGTH
            or (entry_count := math.prod(map(sizes.__getitem__, neighbours))) > _MAX_TABLE_ENTRIES
        ):
            return None, math.inf
        cost += entry_count * sizes[variable]
        if cost >= max_cost:
            return None, math.inf
        order.append(variable)
        del scores[variable]
        if fill[variable]:
            changed = neighbours.copy()
            for a in neighbours:
                for b in neighbours - graph[a] - {a}:
                    changed |= add_edge(a, b)
        weight, clique = weights[variable], neighbour_weights[variable]
        for other in neighbours:
            graph[other].discard(variable)
            neighbour_weights[other] -= weight
            log_widths[other] -= log_sizes[variable]
            fill[other] -= weight * (neighbour_weights[other] - clique + weights[other])
        for other in changed:
            if other in scores:
                scores[other] = score = fill[other], log_widths[other], other
                heapq.heappush(heap, score)
    return order, cost
