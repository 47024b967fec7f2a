import warnings

import numpy as np
import pytest
from scipy import stats

import finebayes as fb

SCHEMES = ("kl", "equal_width", "equal_mass")
CLAIMS = {
    "weather": {"states": ["calm", "stormy"], "table": [0.9, 0.1]},
    "rate": "Gamma(2, rate=1)",
    "claims": 'Poisson(rate * if(weather == "stormy", 4, 1))',
    "size": "LogNormal(7, 1)",
    "payout": "max(size - 800, 0)",
    "large": "payout > 3000",
}


def get_masses(marginal):
    return np.array(list(marginal.probs.values()))


def test_schemes_give_equal_masses_and_equal_widths():
    net = fb.Network({"x": "Normal(0, 1)", "u": "Uniform(2, 4)"})
    assert get_masses(net.discretize(10, "equal_mass").infer()["x"]) == pytest.approx([0.1] * 10, abs=1e-3)
    assert net.discretize(4, "equal_width").states("u") == ("2..2.5", "2.5..3", "3..3.5", "3.5..4")


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_marginals_are_kept(scheme):
    net = fb.Network(CLAIMS)
    expected, post = net.infer(), net.discretize(20, scheme).infer()
    assert post.method == "exact"
    assert len(post["rate"].states) == 20
    assert post["payout"].probs["0"] == pytest.approx(expected["payout"].pmf(0), abs=2e-3)
    for name in ("rate", "claims", "payout", "large"):
        assert post[name].mean() == pytest.approx(expected[name].mean(), abs=0.02 * expected[name].std())


def test_a_narrow_link_is_integrated_over_the_parents_interval():
    net = fb.Network({"x": "Normal(0, 1e5)", "y": "Normal(x + 3e4, 1e-3)"})
    assert get_masses(net.discretize(7, "equal_mass").infer()["y"]) == pytest.approx([1 / 7] * 7, abs=2e-3)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(("sd", "y"), [(1e4, 30.0), (1, 12.0)])
def test_intervals_follow_the_evidence(scheme, sd, y):
    discrete = fb.Network({"x": f"Normal(0, {sd})", "y": "Normal(x, 1)"}).discretize(30, scheme, {"y": y})
    fraction = sd**2 / (sd**2 + 1)
    x = discrete.infer(scenario="evidence")["x"]
    assert (x.mean(), x.std()) == pytest.approx((fraction * y, fraction**0.5), abs=0.03)
    assert discrete.infer({"y": y})["x"].probs == x.probs


def test_an_observed_sum_and_an_observed_range():
    net = fb.Network({"a": "Normal(0, 1)", "b": "Normal(0, 2)", "s": "a + b"})
    assert net.discretize(evidence={"s": 5}).infer({"s": 5})["a"].mean() == pytest.approx(1, abs=0.03)
    post = net.discretize(evidence={"a": ">1"}).infer(scenario="evidence")
    assert post["s"].mean() == pytest.approx(stats.truncnorm.mean(1, np.inf), abs=0.03)
    assert post.log_evidence == pytest.approx(stats.norm.logsf(1), abs=1e-6)


def test_data_are_folded_into_the_tables():
    nodes = {
        "m": "Normal(0, 10)",
        "s": "Uniform(0.5, 3)",
        "y": {"formula": "Normal(m, s)", "data": [3, 4, 6, ">5"]},
    }
    net = fb.Network(nodes)
    expected, post = net.infer(), net.discretize().infer()
    for name in nodes:
        assert post[name].mean() == pytest.approx(expected[name].mean(), abs=0.03 * expected[name].std())


def test_a_long_sum_is_split_into_intermediate_nodes():
    terms = {f"t{i}": "Gamma(2, rate=1)" for i in range(8)}
    discrete = fb.Network(terms | {"total": " + ".join(terms)}).discretize()
    total = discrete.infer(targets="total")["total"]
    assert max(len(discrete.parents(name)) for name in discrete.nodes) <= 3
    assert (total.mean(), total.std()) == pytest.approx((16, 4), abs=0.1)


def test_unsupported_requests_are_rejected():
    net = fb.Network({"a": "Normal(0, 1)", "b": "Normal(0, 1)", "s": "a + b"})
    for arguments, message in (([400], r"'s'.*fewer bins"), ([1], "bins"), ([9, "equal"], "scheme")):
        with pytest.raises(fb.QueryError, match=message):
            net.discretize(*arguments)


def test_pyagrum_loads_the_export_and_agrees(tmp_path):
    gum = pytest.importorskip("pyagrum")
    discrete, path = fb.Network(CLAIMS).discretize(12, evidence={"claims": 4}), tmp_path / "claims.bif"
    with warnings.catch_warnings(action="ignore"):  # BIF holds no scenarios, and renames states
        discrete.save(path)
    engine = gum.LazyPropagation(gum.loadBN(str(path)))
    engine.setEvidence({"claims": discrete.states("claims").index("4"), "large": 1})
    for name, marginal in discrete.infer({"claims": 4, "large": True}).items():
        # pyAgrum reads tables in single precision.
        np.testing.assert_allclose(engine.posterior(name).toarray(), get_masses(marginal), atol=1e-5)


def test_an_integer_with_too_many_values_to_list():
    net = fb.Network({"n": "DiscreteUniform(1, 1e8)", "small": "n <= 2.5e7"})
    discrete = net.discretize(4, "equal_mass")
    assert discrete.states("n")[0].startswith("1..2")
    assert discrete.infer()["small"].mean() == pytest.approx(0.25, abs=1e-3)


def test_coarse_tables_emit_a_warning():
    net = fb.Network(
        {"x": "Normal(0, 1)", "y": "Normal(x, 0.01)", "z": "Normal(0, 1)", "gap": "(y - x) ^ 2 + z"}
    )
    with pytest.warns(fb.ConvergenceWarning, match="too coarse.*'gap'"):
        net.discretize(2, method="sample", tol=0.03)
