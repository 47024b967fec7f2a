"""An exact result depends on neither the back end, nor earlier queries, nor other threads."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import finebayes as fb
from finebayes.contraction.compiled import KERNEL_LOADER
from finebayes.contraction.kernel import run_sweep
from finebayes.engines.exact.layout import build_layout
from tests.engines.exact.networks import build_random_network


def build_network(seed, max_state_count):
    """Build 14 nodes of up to three parents each, with zeros in their tables."""
    rng, nodes = np.random.default_rng(seed), {}
    for index in range(14):
        parents = [str(name) for name in rng.permutation(list(nodes)[-5:])[: rng.integers(1, 4)]]
        state_count = int(rng.integers(2, max_state_count + 1))
        table = rng.random([*(len(nodes[name]["states"]) for name in parents), state_count])
        table[..., 2:] *= table[..., 2:] > 0.3
        nodes[f"n{index}"] = {
            "states": [f"s{state}" for state in range(state_count)],
            "parents": parents,
            "table": (table / table.sum(-1, keepdims=True)).tolist(),
        }
    return fb.Network(nodes)


def compute_results(network, index):
    evidence = {"n13": f"s{index % 2}", "n6": f"s{index // 2 % 2}", "n9": {"s0": 0.3, "s1": 1 + index}}
    posterior = network.infer(evidence)
    return [posterior.log_evidence, *(p for name in network.nodes for p in posterior[name].probs.values())]


@pytest.fixture
def unloaded_kernel(monkeypatch):
    monkeypatch.setattr(KERNEL_LOADER, "kernel", None)
    monkeypatch.setattr(KERNEL_LOADER, "work", -math.inf)


@pytest.mark.parametrize("max_state_count", [2, 6, 12, 24])
@pytest.mark.parametrize("seed", range(3))
def test_first_and_500th_results_are_bit_identical(seed, max_state_count, unloaded_kernel):
    network = build_network(seed, max_state_count)
    expected = compute_results(network, 0)
    for index in range(1, 500 if max_state_count <= 6 else 20):
        if index == 10:
            KERNEL_LOADER.kernel = run_sweep
        results = compute_results(network, index % 3)
        assert (results == expected) == (index % 3 == 0)


@pytest.mark.parametrize("seed", range(60))
def test_compiled_derivatives_are_bit_identical(seed, unloaded_kernel):
    variables, evidence = build_random_network(seed)
    layout = build_layout(variables, evidence)
    circuit, arguments = layout.build_circuit(()), layout.encode_evidence(evidence)
    expected = circuit.compute_derivatives(*arguments, 20.0)
    KERNEL_LOADER.kernel = run_sweep
    np.testing.assert_array_equal(circuit.compute_derivatives(*arguments, 20.0), expected)


def test_repeated_sweeps_load_the_kernel_by_counted_work(unloaded_kernel):
    network = build_network(0, 6)
    KERNEL_LOADER.work = 1e12
    compute_results(network, 0)
    assert KERNEL_LOADER.kernel is None
    compute_results(network, 0)
    assert KERNEL_LOADER.kernel is run_sweep


def test_threads_that_share_a_network_get_single_threaded_results(sweep_backend):
    def run_queries(network, index):
        expression = f"(n{index % 4} == 's0') * (n5 == 's1')"
        return compute_results(network, index), network.infer({"n13": "s0"}).expectation(expression, k=2)

    reference, shared = build_network(0, 6), build_network(0, 6)
    expected = [run_queries(reference, index) for index in range(60)]
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)  # switches threads within a sweep
    try:
        with ThreadPoolExecutor(4) as executor:
            assert list(executor.map(run_queries, [shared] * 60, range(60))) == expected
    finally:
        sys.setswitchinterval(switch_interval)
