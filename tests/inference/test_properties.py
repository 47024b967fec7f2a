"""Seeded random models: the engines agree, and no query depends on the ones before it."""

import itertools
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import finebayes as fb

ROOTS = [
    "Normal(0.5, 1)",
    "Uniform(-1, 2)",
    "Gamma(3, rate=2)",
    "Poisson(1.5)",
    "Binomial(4, 0.3)",
    "Beta(2, 3)",
]
CHILDREN = [
    "{a} + 0.1 * {b}",
    "max({a}, 0.3)",
    "min({a}, {b})",
    "abs({a} - 0.7)",
    "floor({a})",
    "Normal({a}, 0.5)",
    "Poisson(1 + abs({a}))",
    "if({a} > 0.7, {b}, 0.2)",
    "{a} * Bernoulli(0.6)",
]
TOL = 1e-2


def generate_case(seed):
    rng = np.random.default_rng(seed)
    nodes = {name: str(rng.choice(ROOTS)) for name in "uv"}
    nodes["w"] = rng.choice(CHILDREN).format(a="u", b="v")
    nodes["x"] = rng.choice(CHILDREN).format(a="w", b="Uniform(0, 1)")
    nodes["reading"] = f"Logistic({rng.choice(['w', 'x'])}, 0.4)"
    return nodes, [{}, {"reading": 0.9}, {"reading": ">1.2"}][seed % 3]


def get_digits(posterior):
    return [posterior.log_evidence, *(x for node in posterior.values() for x in (node.mean(), node.std()))]


@pytest.mark.filterwarnings("ignore::finebayes.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(15))
def test_the_engines_agree(seed):
    nodes, evidence = generate_case(seed)
    net = fb.Network(nodes)
    expected = net.infer(evidence, targets=["u", "x"], tol=1e-4, method="mesh")
    for method in ("auto", "flat", "sample"):
        actual = net.infer(evidence, targets=["u", "x"], tol=TOL, method=method, seconds=600, memory=2e8)
        assert expected.converged
        assert actual.converged or method == "flat"  # a first-order method may not fit the memory budget
        tol = max(TOL, actual.error)
        assert actual.log_evidence == pytest.approx(expected.log_evidence, abs=10 * tol)
        for name, marginal in expected.items():
            x, sd = marginal.ppf([0.1, 0.5, 0.9]), marginal.std()
            assert actual[name].mean() == pytest.approx(marginal.mean(), abs=tol * sd + 1e-12)
            assert actual[name].std() == pytest.approx(sd, rel=tol, abs=1e-12)
            assert actual[name].cdf(x) == pytest.approx(marginal.cdf(x), abs=tol)


def run_case(seed, method):
    nodes, evidence = generate_case(seed)
    return get_digits(
        fb.Network(nodes).infer(evidence, targets=["u", "x"], tol=TOL, method=method, seconds=600)
    )


def test_the_digits_do_not_depend_on_earlier_or_concurrent_queries(pytestconfig):
    cases = list(itertools.product(range(6), ["auto", "sample"]))
    code = (
        "import pickle, sys; from tests.inference.test_properties import run_case\n"
        f"sys.stdout.buffer.write(pickle.dumps([run_case(*case) for case in {cases[::-1]}][::-1]))"
    )
    run = subprocess.run(
        [sys.executable, "-c", code],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        check=True,
    )
    with threadpool_limits(1), ThreadPoolExecutor(4) as pool:  # the BLAS thread count affects the last bit
        assert list(pool.map(run_case, *zip(*cases, strict=True))) == pickle.loads(run.stdout)


def test_one_network_answers_each_query_as_a_fresh_one_does():
    nodes, _ = generate_case(1)
    net = fb.Network(nodes)
    for evidence in ({"reading": 0.9}, {"reading": -0.2}, {"reading": ">1"}, {"reading": 0.9}, {}):
        assert get_digits(net.infer(evidence)) == get_digits(fb.Network(nodes).infer(evidence))


@pytest.mark.parametrize("method", ["auto", "sample"])
def test_the_digits_do_not_depend_on_the_clock(monkeypatch, method):
    expected = run_case(4, method)
    ticks = itertools.count(time.monotonic(), 0.01)  # a machine so busy that each reading is 10 ms later
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))
    assert run_case(4, method) == expected


def test_a_linked_marginal_does_not_leak_into_another_model():
    for mean in (0, 5):
        seen = {"formula": "Normal(marginal(a) + shift, 1)", "data": [mean + 1]}
        net = fb.Network({"a": f"Normal({mean}, 1)", "shift": "Normal(0, 1)", "seen": seen})
        assert net.infer(targets="shift", method="sample", tol=TOL)["shift"].mean() == pytest.approx(
            1 / 3, abs=TOL
        )


def test_a_compound_sum_of_a_linked_marginal():
    marginal = fb.Network({"a": "Normal(1, 1)", "y": "compound(2, marginal(a))"}).infer(targets="y")["y"]
    assert (marginal.mean(), marginal.var()) == pytest.approx((2, 2), rel=2e-3)
