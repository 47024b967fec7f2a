from dataclasses import replace

import numpy as np
import pytest

from finebayes.ir.evidence import Exactly
from finebayes.queries.table_sensitivity import compute_table_sensitivity
from tests.engines.exact.conftest import sweep_backend  # noqa: F401
from tests.engines.exact.networks import (
    build_query,
    build_random_network,
    build_variable,
    compute_joint,
    compute_marginal,
)


def replace_entry(variables, name, index, value):
    table = variables[name].table.copy()
    row, state = table[index[:-1]], index[-1]
    row[state] = 0
    if not row.any():
        row[np.arange(len(row)) != state] = 1
    row *= (1 - value) / (row.sum() or 1)
    row[state] = value
    return variables | {name: replace(variables[name], table=table)}


@pytest.mark.usefixtures("sweep_backend")
@pytest.mark.parametrize("seed", range(60))
def test_bars_and_slopes_match_fresh_enumeration(seed):
    variables, evidence = build_random_network(seed)
    if not compute_joint(variables, evidence).any():
        variables, evidence = {name: replace(v, data=()) for name, v in variables.items()}, {}
    rng = np.random.default_rng(seed)
    axis = int(rng.integers(len(variables)))
    target = list(variables)[axis]
    payoff = rng.normal(size=len(variables[target].states))

    def compute_mean(model):
        return compute_marginal(compute_joint(model, evidence), axis) @ payoff

    sensitivity = compute_table_sensitivity(build_query(variables, evidence), target, payoff, 2.0)
    assert sensitivity.baseline == pytest.approx(compute_mean(variables))
    for at in rng.integers(len(sensitivity.entry), size=12):
        owner, index = sensitivity.locate_entry(at)
        assert owner.table[index] == sensitivity.entry[at]
        if len(owner.states) == 1:
            continue
        for value, actual in (
            (sensitivity.low[at], sensitivity.at_low[at]),
            (sensitivity.high[at], sensitivity.at_high[at]),
        ):
            assert actual == pytest.approx(
                compute_mean(replace_entry(variables, owner.name, index, value)), abs=1e-10
            )
        perturbed = replace_entry(variables, owner.name, index, sensitivity.entry[at] + 1e-8)
        assert sensitivity.slope[at] == pytest.approx(
            (compute_mean(perturbed) - sensitivity.baseline) / 1e-8, abs=1e-4, rel=1e-4
        )


def test_ranking_lists_a_binary_row_once_and_omits_irrelevant_entries():
    variables = {
        "ill": build_variable("ill", [], [0.7, 0.3]),
        "test": build_variable("test", ["ill"], [[0.9, 0.1], [0.02, 0.98]]),
        "other": build_variable("other", [], [0.5, 0.5]),
    }
    sensitivity = compute_table_sensitivity(
        build_query(variables, {"test": Exactly(1.0), "other": Exactly(0.0)}), "ill", [0, 1], 2.0
    )
    located = [
        (owner.name, index) for owner, index in map(sensitivity.locate_entry, sensitivity.rank_entries())
    ]
    assert located == [("ill", (0,)), ("test", (0, 0)), ("test", (1, 0))]
    assert list(sensitivity.rank_entries(2)) == list(sensitivity.rank_entries()[:2])


def test_evidence_whose_probability_underflows():
    variables, evidence = {"hub": build_variable("hub", [], [0.5, 0.5])}, {}
    for i in range(1000):
        variables[f"n{i}"] = build_variable(f"n{i}", ["hub"], [[0.9, 0.1], [0.1, 0.9]])
        evidence[f"n{i}"] = Exactly(float(i % 2))
    sensitivity = compute_table_sensitivity(build_query(variables, evidence), "hub", [1, 0], 2.0)
    np.testing.assert_allclose(
        [sensitivity.at_low[0], sensitivity.baseline, sensitivity.at_high[0]], [0.2, 0.5, 0.8]
    )
