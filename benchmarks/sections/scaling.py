"""How time and memory grow with the size of a model."""

import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

import finebayes as fb
from benchmarks.measure import format_duration, format_megabytes, format_ratio, format_table, measure_min_time

TITLE = "Growth with size"
ORDER = 45

Problem = tuple[dict[str, Any], dict[str, Any], str]
"""Nodes, evidence and the target."""


def build_normal_chain(size: int) -> Problem:
    nodes = {"x0": "Normal(0, 1)"} | {f"x{i}": f"Normal(0.9 * x{i - 1}, 0.5)" for i in range(1, size)}
    return nodes, {f"x{size - 1}": 1.5}, f"x{size - 3}"


def build_logistic_chain(size: int) -> Problem:
    """No conjugate rewrite applies to this chain, so every node gets a mesh."""
    nodes = {"x0": "Normal(0, 1)"} | {f"x{i}": f"Logistic(0.9 * x{i - 1}, 0.3)" for i in range(1, size)}
    return nodes, {f"x{size - 1}": 1.5}, f"x{size - 3}"


def build_weibull_data(size: int) -> Problem:
    lifetimes = (3 * np.random.default_rng(0).weibull(1.5, size)).tolist()
    life = {"formula": "Weibull(shape, scale)", "data": lifetimes}
    return {"shape": "LogNormal(0, 1)", "scale": "LogNormal(1, 1)", "life": life}, {}, "shape"


def build_hidden_markov_chain(size: int) -> Problem:
    def build_transition(parent: str) -> dict[str, Any]:
        return {"states": ["a", "b"], "parents": [parent], "table": np.array([[0.8, 0.2], [0.3, 0.7]])}

    nodes = {"h0": {"states": ["a", "b"], "table": [0.5, 0.5]}}
    for i in range(1, size // 2):
        nodes |= {f"h{i}": build_transition(f"h{i - 1}"), f"o{i}": build_transition(f"h{i}")}
    return nodes, {f"o{i}": "ab"[i % 3 == 0] for i in range(1, size // 2)}, "h0"


PROBLEMS: dict[str, tuple[Callable[[int], Problem], int]] = {
    "Chain of normal nodes": (build_normal_chain, 2500),
    "Chain of logistic nodes": (build_logistic_chain, 2500),
    "Node with data": (build_weibull_data, 10_000),
    "Hidden Markov chain": (build_hidden_markov_chain, 20_000),
}


def measure_cost(problem: Problem) -> tuple[float, float, bool]:
    """Return the seconds, the peak memory in bytes, and whether the query converged."""
    nodes, evidence, target = problem

    def run_inference() -> bool:  # tracemalloc slows a run down enough to reach the default deadline
        return fb.Network(nodes).infer(evidence, targets=target, seconds=300).converged

    seconds = measure_min_time(run_inference, repeats=1)
    if seconds < 1:
        seconds = min(seconds, measure_min_time(run_inference, repeats=2))
    tracemalloc.start()
    converged = run_inference()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak, converged


def run() -> str:
    rows = []
    for name, (build_problem, size) in PROBLEMS.items():
        small_seconds, small_bytes, small_converged = measure_cost(build_problem(size // 10))
        large_seconds, large_bytes, large_converged = measure_cost(build_problem(size))
        times = (
            f"{format_duration(small_seconds)}, {format_duration(large_seconds)}",
            format_ratio(large_seconds / small_seconds),
        )
        sizes = (
            f"{format_megabytes(small_bytes)}, {format_megabytes(large_bytes)}",
            format_ratio(large_bytes / small_bytes),
        )
        rows.append(
            (
                name + ("" if small_converged and large_converged else " (**not converged**)"),
                f"{size // 10:,}, {size:,}",
                *times,
                *sizes,
            )
        )
    return (
        "Building a model and answering one query at `tol=1e-3`, at two sizes a factor of 10 apart.\n"
        "Time is the best of three if under a second; memory is the peak in `tracemalloc`.\n\n"
        + format_table(("Model", "Sizes", "Times", "Growth", "Memory", "Growth"), rows)
    )
