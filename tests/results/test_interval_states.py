"""A node whose states are intervals is uniform within each of them."""

import numpy as np
import pytest

import finebayes as fb

LOSS = {"intervals": [[0, 100], [100, 1000], [1000, 100000]], "table": [0.7, 0.25, 0.05]}


def test_real_intervals():
    posterior = fb.Network({"loss": LOSS}).infer()
    loss = posterior["loss"]
    assert loss.sf(60000) == pytest.approx(0.05 * 40 / 99)
    assert loss.median() == pytest.approx(100 * 0.5 / 0.7)
    assert loss.pdf(500) == pytest.approx(0.25 / 900)
    squares = sum(p * (b**3 - a**3) / (3 * (b - a)) for (a, b), p in zip(*LOSS.values(), strict=True))
    assert loss.var() == pytest.approx(squares - loss.mean() ** 2)
    p = loss.sf(60000)
    expected = (p / (p + 4 * (1 - p)), 4 * p / (4 * p + 1 - p))
    assert loss.bounds(k=2).sf(60000) == pytest.approx(expected)
    assert posterior.expectation("loss > 60000", k=2) == pytest.approx(expected, abs=1e-3)
    assert loss.bounds(contamination=0.1).ppf(0.95)[1] == 100000


def test_intervals_of_whole_numbers_match_their_list_of_values():
    node = {"intervals": [[0, 0], [1, 4], [7, 8]], "integer": True, "table": [0.5, 0.3, 0.2]}
    listed = {"values": [0, 1, 2, 3, 4, 7, 8], "table": [0.5, *[0.075] * 4, 0.1, 0.1]}
    actual, expected = fb.Network({"a": node, "b": listed}).infer().values()
    x, levels = np.arange(-1, 10, 0.5), np.linspace(0, 1, 41)
    assert actual.cdf(x) == pytest.approx(expected.cdf(x))
    assert actual.ppf(levels) == pytest.approx(expected.ppf(levels))
    assert actual.pmf(x) == pytest.approx(expected.pmf(x))
    assert actual.std() == pytest.approx(expected.std())
    assert actual.bounds(k=2).mean() == pytest.approx(expected.bounds(k=2).mean())


def test_a_batch_has_the_same_standard_deviation():
    net = fb.Network({"loss": LOSS, "coin": {"states": ["a", "b"], "table": [0.5, 0.5]}})
    assert net.infer_many({"coin": ["a"]}, targets=["loss"])["loss.sd"][0] == pytest.approx(
        net.infer()["loss"].std()
    )


@pytest.mark.parametrize("parent", [{"values": [0, 50], "table": [0.5, 0.5]}, "Uniform(0, 50)"])
def test_dropping_more_than_tol_of_the_mass_is_an_error(parent):
    def build_network(formula):
        return fb.Network({"m": parent, "size": {"intervals": [[0, 1], [1, 2]], "formula": formula}})

    with pytest.raises(fb.ModelError, match=r"'size'.*outside its intervals with probability 0\.9"):
        build_network("Normal(m, 100)").infer()
    assert build_network("Normal(m, 100)").infer(targets="m").converged
    assert build_network("truncate(Normal(m, 100), 0, 2)").infer().converged
    assert build_network("Normal(1 + m / 1000, 0.25)").infer().converged  # it drops 1e-4
