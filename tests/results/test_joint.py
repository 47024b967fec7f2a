"""Draws and expectations, against enumeration of the joint."""

from itertools import product

import numpy as np
import pytest

import finebayes as fb
from finebayes.robustness.expectation import compute_exact_bounds

FORMULA = "n3 * n4 - 2 * n1 + (n0 == 1)"


def build_random_network(seed, deterministic):
    """Six nodes of three states, the last observed. With FORMULA in each joint state, and its chance."""
    rng, nodes = np.random.default_rng(seed), {}
    for i in range(6):
        parents = rng.permutation(i)[:2].tolist()
        table = rng.dirichlet(np.ones(3), (3,) * len(parents))
        if deterministic and i in (2, 3):
            table = np.eye(3)[np.add.outer(range(3), range(3)) % 3]
        nodes[f"n{i}"] = {"states": [0, 1, 2], "parents": [f"n{j}" for j in parents], "table": table}
    joint = {f"n{i}": column for i, column in enumerate(np.array([*product(*[range(3)] * 5, [1])]).T)}
    p = np.prod(
        [node["table"][*(joint[n] for n in [*node["parents"], name])] for name, node in nodes.items()], 0
    )
    u = joint["n3"] * joint["n4"] - 2.0 * joint["n1"] + (joint["n0"] == 1)
    return fb.Network(nodes), u, p / p.sum()


@pytest.mark.parametrize("seed", range(8))
def test_the_three_methods_agree_on_random_networks(seed):
    net, u, p = build_random_network(seed, deterministic=seed % 2)
    post, k = net.infer({"n5": 1}, targets=[]), 1.2 + seed / 2
    expected = compute_exact_bounds(u, p, k * k)
    assert post.expectation(FORMULA, k=k) == pytest.approx(expected, abs=1e-9)
    assert post.expectation(FORMULA, k=k, method="lp") == pytest.approx(expected, abs=1e-6)
    drawn = post.expectation(FORMULA, k=k, method="gibbs", seed=seed)
    assert (np.abs(np.subtract(drawn, expected)) < 4 * np.array(drawn.standard_error)).all()
    assert max(drawn.standard_error) < 0.1


def test_chains_cross_deterministic_tables_when_the_joint_does_not_fit():
    """A grid is too wide for the memory allowed, and its corner has two exact copies."""
    rng, side, nodes = np.random.default_rng(0), 12, {}
    for i, j in product(range(side), repeat=2):
        parents = [f"g{a}_{b}" for a, b in ((i - 1, j), (i, j - 1)) if min(a, b) >= 0]
        table = np.eye(2) if i + j == 1 else rng.dirichlet([4, 4], (2,) * len(parents))
        nodes[f"g{i}_{j}"] = {"states": [0, 1], "parents": parents, "table": table}
    net, evidence, formula = fb.Network(nodes), {"g11_11": 1, "g1_1": 0}, "g0_0 + g0_1 + g2_2"
    expected = net.infer(evidence, targets=[]).expectation(formula, k=2)
    tight = net.infer(evidence, targets=[], memory=1e5, tol=0.1)
    drawn = tight.expectation(formula, k=2, method="gibbs", draws=4000)
    assert tight.method == "sample"
    assert (np.abs(np.subtract(drawn, expected)) < 4 * np.array(drawn.standard_error)).all()


def test_a_function_of_continuous_nodes():
    post = fb.Network({"x": "Normal(0, 1)", "y": "Normal(x, 1)"}).infer({"y": ">-50"})
    assert post.expectation("x * y") == pytest.approx((1, 1), abs=2e-3)
    assert post.expectation("y - x", k=2) == pytest.approx((-0.549156, 0.549156), abs=1e-3)
    drawn = post.expectation("y - x", k=2, method="gibbs")
    assert drawn == pytest.approx((-0.549156, 0.549156), abs=4 * max(drawn.standard_error))
    with pytest.raises(fb.QueryError, match="'x' is continuous"):
        post.expectation("y - x", k=2, method="lp")
    with pytest.warns(fb.ConvergenceWarning, match="beyond a bound"):
        post.expectation("x", k=100, method="gibbs", draws=200)


def test_bad_expectations_are_refused():
    dice = dict.fromkeys("ab", "DiscreteUniform(1, 30)")
    post = fb.Network(dice).infer()
    with pytest.raises(fb.QueryError, match=r"900.*500"):
        post.expectation("a * b", k=2, method="lp")
    for formula, message in (("a * d", "'d'"), (3, "text")):
        with pytest.raises(fb.QueryError, match=message):
            post.expectation(formula)


def test_draws_of_tables_follow_the_posterior_and_the_seed():
    post = build_random_network(1, deterministic=True)[0].infer({"n5": 1})
    draws = post.sample(20_000, seed=1)
    for name, column in draws.items():
        assert np.mean(column == "1") == pytest.approx(post[name].probs["1"], abs=0.015)  # 4 standard errors
    assert (post.sample(20_000, seed=1)["n0"] == draws["n0"]).all()
    assert (post.sample(20_000, seed=2)["n0"] != draws["n0"]).any()


def test_formulas_and_evidence_hold_in_every_draw():
    net = fb.Network({"a": "Normal(0, 1)", "b": "Normal(0, 1)", "sum": "a + b", "up": "a > 1"})
    draws = net.infer({"sum": 2}).sample(5000)
    np.testing.assert_allclose(draws["a"] + draws["b"], 2)
    assert ((draws["up"] == "true") == (draws["a"] > 1)).all()
    assert (draws["a"].mean(), draws["a"].var()) == pytest.approx((1, 0.5), abs=0.05)
    for size in (0, 1e15):
        with pytest.raises(fb.QueryError, match="number of draws"):
            net.infer().sample(size)
