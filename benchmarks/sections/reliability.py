"""How often a claim of convergence holds, on random networks."""

from collections import Counter
from statistics import median

from benchmarks.measure import format_duration, format_table
from benchmarks.random_networks.generate import generate_case
from benchmarks.random_networks.reference import CACHE
from benchmarks.random_networks.verdict import check_case

TITLE = "Random networks"
ORDER = 5
TOL = 1e-3
SEEDS = range(2000, 3000)
"""Use new seeds for each run: seeds whose failures have been fixed would bias the failure rate down."""


def run() -> str:
    verdicts = [check_case(generate_case(seed), tol=TOL, cache=CACHE) for seed in SEEDS]
    statuses, methods = Counter(v.status for v in verdicts), Counter(v.method for v in verdicts if v.method)
    times = [verdict.seconds for verdict in verdicts]
    rows = [
        ("converged, and right", statuses["pass"]),
        ("converged, but off by more than `tol`", statuses["WRONG"]),
        ("said that it had not converged", statuses["unsure"] + statuses["short"]),
        ("refused, or crashed", statuses["refused"] + statuses["crash"]),
    ]
    method_summary = ", ".join(f"`{method}` for {count}" for method, count in methods.most_common())
    return f"""\
{len(SEEDS):,} [generated networks](sampling.md#random-networks), seeds {SEEDS[0]} to {SEEDS[-1]}, each
asked at `tol={TOL:g}` with the default method and budget. An answer is off when it misses an independent
reference by more than `tol` plus that reference's own noise.
A fault found this way is fixed, but stays in the count until new seeds are run.
The methods were {method_summary}.
The median time was {format_duration(median(times))}, and the longest {format_duration(max(times))}.

{format_table(("Outcome", "Networks"), [(outcome, str(count)) for outcome, count in rows])}"""
