"""Models whose treewidth is too large for a mesh or for exact inference."""

import warnings
from typing import Any

import numpy as np

import finebayes as fb
from benchmarks.measure import format_duration, format_table, time_call

TITLE = "Sampling"
ORDER = 60
TOL = 3e-3

Problem = tuple[dict[str, Any], dict[str, Any], list[str]]
"""Nodes, evidence and targets."""


def format_linear_predictor(weights: np.ndarray) -> str:
    return " + ".join(f"{weight:.2f} * b{index}" for index, weight in enumerate(weights))


def build_logistic_regression(rng: np.random.Generator) -> Problem:
    rows, coefficients = rng.normal(size=(100, 10)), rng.normal(size=10)
    nodes = {f"b{j}": "Normal(0, 2)" for j in range(10)}
    nodes |= {f"y{i}": f"Bernoulli(logistic({format_linear_predictor(row)}))" for i, row in enumerate(rows)}
    return (
        nodes,
        {f"y{i}": int(row @ coefficients > rng.logistic()) for i, row in enumerate(rows)},
        ["b0", "b9"],
    )


def build_crossed_effects(rng: np.random.Generator) -> Problem:
    nodes = dict.fromkeys(["sa", "sb"], "Gamma(3, rate=3)")
    nodes |= {f"{side}{i}": f"Normal(0, s{side})" for side in "ab" for i in range(7)}
    nodes |= {f"y{i}{j}": f"Normal(a{i} + b{j}, 1)" for i, j in np.ndindex(7, 7)}
    a, b = rng.normal(size=(2, 7))
    return nodes, {f"y{i}{j}": a[i] + b[j] + rng.normal() for i, j in np.ndindex(7, 7)}, ["sa", "a0"]


def build_portfolio(rng: np.random.Generator) -> Problem:
    losses = {
        f"loss{i}": f"LogNormal({format_linear_predictor(0.2 * rng.normal(size=8))}, 0.3)" for i in range(20)
    }
    return {f"b{j}": "Normal(0, 1)" for j in range(8)} | losses | {"total": " + ".join(losses)}, {}, ["total"]


def build_grid(rng: np.random.Generator) -> Problem:
    nodes, draws = {}, {}
    for i, j in np.ndindex(30, 30):
        parents = [f"x{a}_{b}" for a, b in ((i - 1, j), (i, j - 1)) if min(a, b) >= 0]
        rows = rng.dirichlet([1, 1], [2] * len(parents) or None)
        nodes[f"x{i}_{j}"] = {"states": ["a", "b"], "parents": parents, "table": rows}
        draws[f"x{i}_{j}"] = rng.choice(2, p=rows[tuple(draws[name] for name in parents)])
    observed = [f"x29_{j}" for j in range(30)]
    return nodes, {name: "ab"[draws[name]] for name in observed}, ["x0_0", "x15_15", "x28_28"]


PROBLEMS = {
    "logistic regression: 10 coefficients, 100 observations": build_logistic_regression,
    "crossed random effects: 7 by 7, with unknown spreads": build_crossed_effects,
    "sum of 20 lognormal losses on 8 shared factors": build_portfolio,
    "30 by 30 grid of tables: last row observed, 3 targets": build_grid,
}


def run() -> str:
    warnings.simplefilter("ignore", fb.ConvergenceWarning)
    rows = []
    for title, build_problem in PROBLEMS.items():
        nodes, evidence, targets = build_problem(np.random.default_rng(0))
        seconds, posterior = time_call(run_sampler, fb.Network(nodes), evidence, targets)
        rows.append(
            (
                title,
                format_duration(seconds),
                f"{posterior.error:.1e}" + ("" if posterior.converged else ", **missed**"),
            )
        )
    return f"""\
One run of `method="sample"` at `tol={TOL:g}`, with the error that it reports.

{format_table(("Model", "Time", "Error"), rows)}"""


def run_sampler(network: fb.Network, evidence: dict[str, Any], targets: list[str]) -> fb.Posterior:
    return network.infer(evidence, targets=targets, tol=TOL, method="sample")
