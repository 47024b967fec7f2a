import numpy as np
import pytest

import finebayes as fb
from finebayes.engines.sampling import table_evidence
from finebayes.engines.sampling.draws import draw_joint, draw_replicates
from finebayes.errors import ImpossibleEvidenceError


@pytest.fixture(autouse=True)
def disable_contraction(monkeypatch):
    """Treat every network as too wide to contract, so that the exact engine can check the answers."""
    monkeypatch.setattr(table_evidence, "MAX_OPERATIONS", 0)


def build_grid(side, deterministic, seed, states="ab"):
    """A grid with a share of deterministic tables, and evidence on a sixth of its nodes."""
    rng, nodes, drawn = np.random.default_rng(seed), {}, {}
    for i, j in np.ndindex(side, side):
        parents = [f"x{a}_{b}" for a, b in ((i - 1, j), (i, j - 1)) if min(a, b) >= 0]
        table = rng.dirichlet([2] * len(states), [len(states)] * len(parents) or None)
        if parents and rng.random() < deterministic:
            table = 1.0 * (table == table.max(axis=-1, keepdims=True))
        nodes[f"x{i}_{j}"] = {"states": list(states), "parents": parents, "table": table.tolist()}
        drawn[f"x{i}_{j}"] = rng.choice(len(states), p=table[tuple(drawn[name] for name in parents)])
    observed = rng.choice(list(nodes), side * side // 6, replace=False)
    return fb.Network(nodes), {str(name): states[drawn[name]] for name in observed}


@pytest.mark.parametrize(("deterministic", "states"), [(0, "ab"), (0.5, "ab"), (0.8, "ab"), (0.3, "abc")])
def test_gibbs_agrees_with_the_exact_answer(deterministic, states):
    network, evidence = build_grid(8, deterministic, seed=3, states=states)
    evidence["x7_7"] = {state: 1 / (1 + index) for index, state in enumerate(states)}
    exact, sampled = network.infer(evidence), network.infer(evidence, tol=1e-2, method="sample")
    assert sampled.converged and sampled.method == "sample"
    assert sampled.log_evidence == pytest.approx(exact.log_evidence, abs=1e-1)
    for name in network.nodes:
        for state, expected in exact[name].probs.items():
            assert sampled[name].probs[state] == pytest.approx(expected, abs=1e-2 * min(1, 10 * expected))


def test_grid_too_wide_to_contract_is_sampled():
    network, evidence = build_grid(30, 0, seed=1)
    first, second = (network.infer(evidence, targets="x15_14", tol=1e-2, seed=seed) for seed in (1, 2))
    assert first.converged and second.converged
    assert first["x15_14"].probs == pytest.approx(second["x15_14"].probs, abs=1e-2)


def build_copy_chain(length):
    """A chain of exact copies, longer than any block, with a noisy observation of the last."""
    nodes = {"x0": {"states": ["a", "b"], "table": [0.7, 0.3]}}
    for i in range(1, length + 1):
        table = [[1, 0], [0, 1]] if i < length else [[0.8, 0.2], [0.4, 0.6]]
        nodes[f"x{i}"] = {"states": ["a", "b"], "parents": [f"x{i - 1}"], "table": table}
    return fb.Network(nodes)


def test_deterministic_chain_does_not_freeze_the_answer():
    posterior = build_copy_chain(100).infer({"x100": "b"}, targets="x0", tol=1e-2, method="sample")
    assert posterior.converged
    assert posterior["x0"].probs["b"] == pytest.approx(0.18 / 0.32, abs=1e-2)


def test_draws_obey_deterministic_tables_and_reach_both_modes():
    query = build_copy_chain(100).infer({"x100": "b"}, targets=["x0", "x99", "x100"]).query
    for columns in (draw_joint(query, 4000, 1), draw_replicates(query, 32000, 1)):
        assert (columns["x0"] == columns["x99"]).all() and (columns["x100"] == 1).all()
        assert columns["x0"].mean() == pytest.approx(0.18 / 0.32, abs=4 * 0.5 / np.sqrt(4000))
    assert columns["x0"].shape == (16, 2000)


def test_state_that_no_chain_meets_is_found_by_its_evidence():
    nodes = {"x0": {"states": ["a", "b"], "table": [1 - 1e-9, 1e-9]}}
    nodes |= {
        f"x{i}": {"states": ["a", "b"], "parents": [f"x{i - 1}"], "table": [[1, 0], [0, 1]]}
        for i in range(1, 80)
    }
    nodes["y"] = {"states": ["a", "b"], "parents": ["x79"], "table": [[0.9, 0.1], [0.5, 0.5]]}
    posterior = fb.Network(nodes).infer({"y": "b"}, targets="x40", tol=1e-2, method="sample")
    assert posterior.converged and posterior["x40"].probs["b"] == pytest.approx(5e-9, rel=0.1)


def test_rare_state_counts_a_cause_that_no_chain_meets():
    nodes = {"x0": {"states": ["a", "b"], "table": [1 - 1e-7, 1e-7]}}
    for i in range(1, 81):
        table = [[1, 0], [0, 1]] if i < 80 else [[1 - 1e-7, 1e-7], [0, 1]]
        nodes[f"x{i}"] = {"states": ["a", "b"], "parents": [f"x{i - 1}"], "table": table}
    nodes["y"] = {"states": ["a", "b"], "parents": ["x80"], "table": [[0.5, 0.5], [0.4, 0.6]]}
    posterior = fb.Network(nodes).infer({"y": "b"}, targets="x80", tol=1e-2, method="sample")
    assert posterior.converged and posterior["x80"].probs["b"] == pytest.approx(2.4e-7, rel=0.1)


def test_contradictory_evidence_is_impossible():
    with pytest.raises(ImpossibleEvidenceError, match="x0"):
        build_copy_chain(10).infer({"x0": "a", "x9": "b"}, method="sample")
