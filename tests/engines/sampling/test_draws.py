import numpy as np
from scipy import stats

import finebayes as fb
from finebayes.engines.sampling.draws import draw_joint, draw_replicates

NODES = {"a": "Normal(0, 1)", "b": "Normal(0, 1)", "total": "a + b", "y": "Normal(a, 0.1)"}


def build_query(evidence):
    return fb.Network(NODES).infer(evidence, tol=3e-2, method="sample").query


def test_forward_draws_follow_the_model():
    columns = draw_joint(build_query({}), 5000, 1)
    assert np.array_equal(columns["total"], columns["a"] + columns["b"])
    assert stats.kstest(columns["total"], stats.norm(0, np.sqrt(2)).cdf).pvalue > 1e-3


def test_draws_obey_an_exact_observation_and_seldom_repeat():
    columns = draw_joint(build_query({"total": 3}), 5000, 1)
    assert np.allclose(columns["a"] + columns["b"], 3)
    assert stats.kstest(columns["a"], stats.norm(1.5, np.sqrt(0.5)).cdf).pvalue > 1e-3
    assert len(np.unique(columns["a"])) > 4900


def test_seed_repeats_its_draws():
    query = build_query({"y": 1})
    assert np.array_equal(draw_joint(query, 10, 4)["a"], draw_joint(query, 10, 4)["a"])
    assert not np.array_equal(draw_joint(query, 10, 4)["a"], draw_joint(query, 10, 5)["a"])


def test_replicates_of_hybrid_draws_give_a_valid_standard_error():
    means = draw_replicates(build_query({"y": 1}), 16000, 1)["a"].mean(axis=1)
    assert len(means) == 16
    assert abs(means.mean() - 1 / 1.01) < 4 * stats.sem(means) < 0.01
