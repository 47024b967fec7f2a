"""What robust bounds, the linear programme and sensitivity cost compared with inference."""

import json
import math
import warnings
from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np

import finebayes as fb
from benchmarks.measure import (
    format_duration,
    format_ratio,
    format_table,
    get_case_directory,
    measure_min_time,
    time_call,
)
from benchmarks.sections.discrete import build_workload

TITLE = "Robust bounds and sensitivity"
ORDER = 60
K = 2
DISCRETE = ("alarm", "andes", "pigs", "water", "munin")
JOINT_STATES = 200


def read_results(post: fb.Posterior) -> list[Any]:
    return [node.probs if node.states else node.mean() for node in post.values()]


def read_bounds(post: fb.Posterior) -> list[Any]:
    return [node.bounds(K).probs if node.states else node.bounds(K).mean() for node in post.values()]


def measure_overhead(infer: Callable[[], fb.Posterior]) -> tuple[float, float]:
    """Return the seconds to infer and read the results, and the additional seconds for their bounds."""
    runs: list[tuple[float, float]] = []
    while len(runs) < 2 or (len(runs) < 30 and np.sum(runs) < 0.5):
        seconds, post = time_call(infer)
        runs.append((seconds + time_call(read_results, post)[0], time_call(read_bounds, post)[0]))
    return min(run[0] for run in runs), min(run[1] for run in runs)


def format_row(name: str, inference: float, bounds: float) -> list[str]:
    share = f"{100 * bounds / inference:.0f} %"
    return [
        name,
        format_duration(inference),
        format_duration(bounds),
        share if bounds < inference / 5 else f"**{share}**",
    ]


def measure_all_nodes() -> str:
    hybrid = {}
    for case in json.loads((get_case_directory("core") / "cases.json").read_text(encoding="utf-8")):
        net = fb.load(get_case_directory("core") / case["file"])
        hybrid[case["name"]] = measure_overhead(lambda net=net, case=case: net.infer(case.get("evidence")))
    by_share = sorted(hybrid, key=lambda name: hybrid[name][1] / hybrid[name][0])
    median_case, worst_case = by_share[len(by_share) // 2], by_share[-1]
    rows = [
        format_row(f"{len(hybrid)} hybrid cases, in all", *np.sum(list(hybrid.values()), axis=0)),
        format_row(f"the median one: {median_case}", *hybrid[median_case]),
        format_row(f"the worst one: {worst_case}", *hybrid[worst_case]),
    ]
    for name in DISCRETE:
        path = get_case_directory("discrete") / f"{name}.bif.gz"
        net, evidence = fb.load(path), build_workload(path).rows[0]
        rows.append(
            format_row(name, *measure_overhead(lambda net=net, evidence=evidence: net.infer(evidence)))
        )
    return format_table(["Network", "Inference", "Bounds", "Added"], rows)


def build_joint_formula(post: fb.Posterior) -> str:
    """Return a formula with a distinct value in each of `JOINT_STATES` states of non-degenerate nodes."""
    sizes = {name: len(node.probs) for name, node in post.items() if min(node.probs.values()) > 1e-4}
    candidates = list(sizes)[:: max(len(sizes) // 30, 1)]
    groups = (group for count in (3, 4, 5) for group in combinations(candidates, count))
    names = next(group for group in groups if math.prod(map(sizes.__getitem__, group)) == JOINT_STATES)
    rng = np.random.default_rng(0)
    return " + ".join(f'{rng.normal():.4f} * ({n} == "{s}")' for n in names for s in post[n].probs)


def measure_munin() -> str:
    path = get_case_directory("discrete") / "munin.bif.gz"
    net, workload = fb.load(path), build_workload(path)
    evidence = workload.rows[0]
    post = net.infer(evidence)
    formula = build_joint_formula(post)
    closed_form_seconds = measure_min_time(lambda: post.expectation(formula, K))
    lp_seconds = measure_min_time(lambda: post.expectation(formula, K, "lp"), repeats=2)
    np.testing.assert_allclose(post.expectation(formula, K, "lp"), post.expectation(formula, K), atol=1e-6)
    target = max(workload.targets, key=lambda name: min(post[name].probs.values()))
    sweep_seconds = measure_min_time(lambda: net.sensitivity(target, evidence, kinds="entry"), repeats=5)
    all_nodes_seconds, target_seconds = (
        measure_min_time(lambda t=t: net.infer(evidence, targets=t), repeats=5) for t in (None, target)
    )
    return format_table(
        ["On munin", "Time", "Compared"],
        [
            [
                f"a function of {JOINT_STATES} joint states, by the linear programme",
                format_duration(lp_seconds),
                "",
            ],
            [
                "the same, in closed form",
                format_duration(closed_form_seconds),
                f"{format_ratio(lp_seconds / closed_form_seconds)} as fast",
            ],
            [
                "sensitivity of one target to every table entry",
                format_duration(sweep_seconds),
                f"{sweep_seconds / all_nodes_seconds:.1f} inferences of all nodes, "
                f"{sweep_seconds / target_seconds:.1f} of the target",
            ],
        ],
    )


def run() -> str:
    with warnings.catch_warnings(action="ignore", category=fb.ConvergenceWarning):
        return (
            f"Bounds at k = {K} on every node: on each probability of a node with states, and on the mean of "
            "any other. They are set beside a repeat query with its answers read, and include any finer "
            "inference that they call for. Discrete networks have a tenth of their nodes observed. A share "
            f"of 20 % or more is in bold.\n\n{measure_all_nodes()}\n\n"
            "Both methods for a function include the inference of its joint distribution. All are repeat "
            f"queries, whose plans are known.\n\n{measure_munin()}"
        )
