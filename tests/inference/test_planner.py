import math

import pytest
from scipy import stats

import finebayes as fb

CAUSES = {f"x{i}": "Logistic(0, 1)" for i in range(8)}
WIDE = CAUSES | {
    "top": f"max({', '.join(f'x{i} * x{j}' for i in range(8) for j in range(i))})",
    "total": " + ".join(CAUSES),
}


@pytest.mark.parametrize(
    ("nodes", "method"),
    [
        ({"a": {"states": ["x", "y"], "table": [0.3, 0.7]}}, "exact"),
        ({"a": "Binomial(5, 0.3)", "b": "a > 2"}, "exact"),
        ({"a": "Weibull(2, 1)"}, "mesh"),
        (WIDE, "sample"),
    ],
)
def test_auto_reports_the_method_that_it_used(nodes, method):
    assert fb.Network(nodes).infer(tol=3e-2).method == method


def test_a_closed_form_needs_no_mesh_unless_one_is_asked_for():
    net = fb.Network({"x": "Normal(0, 1)", "y": "Normal(x, 1)"})
    direct, meshed = (net.infer({"y": 2}, targets=["x"], method=method) for method in ("auto", "mesh"))
    assert (direct.error, direct["x"].edges().size) == (0, 0)
    assert meshed["x"].edges().size > 2
    assert direct["x"].cdf(0.4) == pytest.approx(meshed["x"].cdf(0.4), abs=1e-4)
    assert direct.log_evidence == pytest.approx(stats.norm(0, 2**0.5).logpdf(2))


def test_unconnected_parts_each_get_the_method_that_suits_them():
    net = fb.Network(WIDE | {"life": "Weibull(2, 1)", "rare": "life > 5", "seen": "Weibull(2, 1)"})
    posterior = net.infer({"seen": 1}, tol=3e-2)
    assert posterior.converged
    assert posterior["rare"].probs["true"] == pytest.approx(math.exp(-25), rel=0.3)
    assert posterior.log_evidence == pytest.approx(math.log(2) - 1, abs=0.3)


def test_a_mesh_too_wide_for_every_target_takes_them_in_groups():
    nodes = CAUSES | {f"y{i}{j}": f"Logistic(x{i}, 1 + abs(x{j}))" for i in range(6) for j in range(i)}
    posterior = fb.Network(nodes).infer(method="mesh", tol=1e-2, seconds=300)
    assert posterior.converged
    assert posterior["y51"].cdf(0) == pytest.approx(0.5, abs=1e-2)


@pytest.mark.parametrize("method", ["auto", "mesh", "sample"])
def test_a_remote_pole_leaves_no_mean(method):
    net = fb.Network({"a": "Normal(1, 1)", "b": "Normal(12, 1)", "r": "a / b"})
    ratio = net.infer(targets=["r"], method=method, tol=1e-2)["r"]
    assert math.isnan(ratio.mean())
    assert ratio.cdf(1 / 12) == pytest.approx(0.5, abs=1e-2)


@pytest.mark.parametrize("formula", ["x * b", "if(s, (x - 1) / b, Normal(0, 1))"])
def test_a_product_observed_at_zero_is_refused_and_a_range_is_answered(formula):
    net = fb.Network({"s": "Bernoulli(0.5)", "x": "Normal(0, 1)", "b": "Uniform(1, 2)", "y": formula})
    with pytest.raises(fb.EvidenceError, match="one factor of its formula is 0"):
        net.infer({"y": 0}, targets=["s", "b"])
    assert net.infer({"y": "-0.01..0.01"}, targets=["s", "b"]).converged


def test_a_tie_through_another_nodes_point_mass_is_kept():
    nodes = {"k": "Poisson(1)", "b": "Gamma(3, rate=3)", "m": "if(Bernoulli(0.5), Uniform(100, 101), 0)"}
    posterior = fb.Network(nodes | {"y": "b / (k + 1) >= b - m"}).infer(targets=["y", "m"])
    assert posterior["y"].mean() == pytest.approx(0.5 + 0.5 * math.exp(-1), abs=1e-3)


@pytest.mark.parametrize("method", ["mesh", "sample"])
def test_a_count_raised_to_a_power_has_its_mass_at_zero(method):
    nodes = {"k": "Poisson(1)", "u": "Uniform(1, 2)", "y": "k ^ u"}
    posterior = fb.Network(nodes).infer({"y": 0}, targets="u", method=method)
    assert posterior.log_evidence == pytest.approx(-1, abs=2e-3)
