from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import finebayes as fb
from finebayes.frontend.evidence import parse_evidence
from finebayes.inference.rows import solve_rows
from finebayes.queries.infer import build_query

TOL = 1e-3


def list_rows(table):
    rows = (dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True))
    return [{name: cell for name, cell in row.items() if cell is not None} for row in rows]


def count_shared_rows(network, table, targets):
    model, query = build_query(network.model, None, targets)
    accepted = solve_rows(query, [parse_evidence(model, row) for row in list_rows(table)])
    return sum(len(indices) for indices, _ in accepted)


def check_against_separate_queries(network, table, targets, stride=5):
    results = network.infer_many(table, targets=targets)
    for index, row in list(enumerate(list_rows(table)))[::stride]:
        posterior = network.infer(row, targets=targets, tol=1e-4)
        assert results["log_evidence"][index] == pytest.approx(posterior.log_evidence, abs=10 * TOL)
        for name, marginal in posterior.items():
            if marginal.states:
                for state, expected in marginal.probs.items():
                    allowed = TOL * min(1, 10 * expected) + 1e-13
                    assert results[f"{name}={state}"][index] == pytest.approx(expected, abs=allowed)
            else:
                actual = results[f"{name}.mean"][index], results[f"{name}.sd"][index]
                assert actual == pytest.approx((marginal.mean(), marginal.std()), abs=TOL * marginal.std())


def test_shared_rows_match_the_conjugate_posterior():
    network = fb.Network({"p": "Beta(2, 3)", "hits": "Binomial(300, p)"})
    hits = np.arange(301)
    assert count_shared_rows(network, {"hits": hits.tolist()}, ["p", "hits"]) > 280
    results = network.infer_many({"hits": hits}, targets=["p", "hits"])
    expected = stats.beta(2 + hits, 303 - hits)
    assert np.abs((results["p.mean"] - expected.mean()) / expected.std()).max() < TOL
    assert results["p.sd"] == pytest.approx(expected.std(), rel=TOL)
    assert results["log_evidence"] == pytest.approx(stats.betabinom(300, 2, 3).logpmf(hits), abs=10 * TOL)
    assert np.array_equal(results["hits.mean"], hits) and not np.any(results["hits.sd"])


RANDOM = np.random.default_rng(0)
COVARIATE_RANGES = {"age": (20, 80), "dose": (0.1, 4), "y": (0, 5)}
SHARED_CASES = {
    "two modes": (
        {"x": "Normal(0.3, 2)", "y": "Normal(x * x, 0.3)", "positive": "x > 0"},
        {"y": RANDOM.uniform(0, 9, 40).tolist()},
        ["x", "positive"],
    ),
    "rare state": (
        {"x": "StudentT(30, 0, 1)", "y": "Normal(x, 0.5)", "fails": "x > 3"},
        {"y": RANDOM.uniform(-1, 5, 40).tolist()},
        ["fails"],
    ),
    "censored": (
        {"scale": "LogNormal(1, 0.5)", "life": "Weibull(2, scale)", "next": "Weibull(2, scale)"},
        {"life": [f">{x:.3f}" for x in RANDOM.uniform(0.5, 9, 40)]},
        ["scale", "next"],
    ),
    "hierarchy with empty cells": (
        {"m": "Uniform(1, 4)", "a": "Gamma(m, rate=1)", "b": "Gamma(m, rate=1)"}
        | {"ya": "Poisson(9 * a)", "yb": "Poisson(3 * b)"},
        {"ya": RANDOM.permutation(40).tolist(), "yb": [None, *RANDOM.poisson(5, 3).tolist()] * 10},
        ["m", "b"],
    ),
    "covariates": (
        {"age": "Uniform(20, 80)", "dose": "Gamma(2, rate=1)", "effect": "Logistic(1, 0.5)"}
        | {"y": "Normal(0.02 * age + effect * dose, 1)", "next": "Normal(effect * dose + age, 2)"}
        | {"is_risky": "age > 60 or dose > 3"},
        {name: RANDOM.uniform(*ends, 40).tolist() for name, ends in COVARIATE_RANGES.items()},
        ["effect", "age", "is_risky"],
    ),
    "an observed parent of a latent node": (
        {"load": "Normal(5, 2)", "wear": "LogNormal(0.2 * load, 0.3)", "noise": "Normal(wear, 0.5)"},
        {"load": RANDOM.normal(5, 2, 40).tolist(), "noise": RANDOM.uniform(2, 4, 40).tolist()},
        ["wear"],
    ),
    "a formula observed beside a draw": (
        {"x": "Logistic(0, 1)", "y": "Normal(x, 1)", "high": "x > 1"},
        {"y": RANDOM.normal(1, 1, 40).tolist(), "high": [True, False] * 20},
        ["x"],
    ),
}


@pytest.mark.parametrize(("nodes", "table", "targets"), SHARED_CASES.values(), ids=SHARED_CASES)
def test_shared_rows_match_separate_queries(nodes, table, targets):
    network = fb.Network(nodes)
    assert count_shared_rows(network, table, targets) >= 30
    check_against_separate_queries(network, table, targets)


HARD_CASES = {
    "a narrow state": {"s": "Bernoulli(0.1)", "x": "Logistic(0, 1)", "y": "Normal(x, if(s, 1e-6, 1))"},
    "a narrow component": {
        "s": "Logistic(0, 1)",
        "y": "if(Bernoulli(0.3), Normal(s, 1e-5), Normal(0, 3))",
    },
    "a moving support": {"s": "LogNormal(1, 1)", "y": "Uniform(0, s)"},
    "an observed formula": {"s": "Gamma(2, rate=1)", "y": "s * LogNormal(0, 1)"},
    "a point mass": {"s": "Bernoulli(0.5)", "y": "if(s, 1, Normal(1, 1))"},
    "a moving threshold": {"y": "Uniform(0, 9)", "x": "Logistic(0, 1)", "s": "max(x, y)"},
    "a moving spike": {"y": "Uniform(0, 9)", "x": "Logistic(0, 1)", "s": "exp(-(1000 * (x - y)) ^ 2)"},
}


@pytest.mark.parametrize("nodes", HARD_CASES.values(), ids=HARD_CASES)
def test_rows_that_strain_a_shared_mesh_are_still_right(nodes):
    table = {"y": (1 + np.arange(12) / 7).tolist()}
    check_against_separate_queries(fb.Network(nodes), table, ["s"], stride=4)


def test_an_impossible_or_invalid_row_does_not_affect_the_others():
    network = fb.Network({"scale": "LogNormal(0, 1)", "y": "Weibull(2, scale)"})
    values = np.linspace(0.5, 4, 20).tolist()
    clean = network.infer_many({"y": values}, targets="scale")
    results = network.infer_many({"y": [*values, -1.0, "high"]}, targets="scale")
    assert results["scale.mean"][:20] == pytest.approx(clean["scale.mean"], rel=TOL)
    assert [bool(problem) for problem in results["problem"]] == [False] * 20 + [True] * 2


def test_the_digits_do_not_depend_on_the_executor():
    network = fb.Network({"x": "Logistic(0, 1)", "y": "Normal(x, 1)"})
    table = {"y": np.random.default_rng(1).normal(0, 2, 1500)}
    with ThreadPoolExecutor(2) as executor:
        parallel = network.infer_many(table, targets="x", executor=executor)
    assert np.array_equal(parallel["x.mean"], network.infer_many(table, targets="x")["x.mean"])
