import math
import tracemalloc

import numpy as np
import pytest

from finebayes.contraction import probabilities
from finebayes.contraction.draws import draw_states
from finebayes.contraction.plan import build_plan
from finebayes.contraction.sweep import compute_joint, compute_marginals
from finebayes.errors import UnsuitedError


def build_random_network(seed, max_size=4):
    """Scopes of up to three variables, an empty one too, with non-contiguous tables that hold zeros."""
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 6))
    sizes = [int(size) for size in rng.integers(1, max_size + 1, count)]
    scopes = [tuple(map(int, rng.permutation(count)[: rng.integers(4)])) for _ in range(rng.integers(9))]
    scopes += [(v,) for v in range(count) if not any(v in scope for scope in scopes)]
    tables = [np.asarray(rng.random([sizes[v] for v in scope[::-1]])).T for scope in scopes]
    for table in tables:
        if table.size > 3:
            table.flat[rng.integers(table.size)] = 0
    return scopes, sizes, tables


def contract_by_einsum(scopes, tables, kept):
    return np.einsum(*(x for pair in zip(tables, map(list, scopes), strict=True) for x in pair), list(kept))


@pytest.mark.parametrize("max_size", [4, 18])
@pytest.mark.parametrize("seed", range(40))
def test_marginals_match_enumeration(seed, max_size):
    scopes, sizes, tables = build_random_network(seed, max_size)
    plan = build_plan(scopes, sizes, range(len(sizes)))
    total = contract_by_einsum(scopes, tables, ())
    expected = [contract_by_einsum(scopes, tables, [v]) / total for v in range(len(sizes))]

    log_total, actual = compute_marginals(plan, tables)
    assert log_total == pytest.approx(math.log(total))
    np.testing.assert_allclose(np.concatenate(actual), np.concatenate(expected), atol=1e-12)

    with np.errstate(divide="ignore"):
        log_total, concatenated = probabilities.compute_marginals_from_logs(
            plan, [np.log(table) for table in tables]
        )
    assert log_total == pytest.approx(math.log(total))
    np.testing.assert_allclose(concatenated, np.concatenate(expected), atol=1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_signed_and_complex_tables_are_divided_by_the_real_total(seed):
    scopes, sizes, tables = build_random_network(seed, 25 if seed % 2 else 6)
    tables = [table - 0.45 for table in tables]
    tables[0] = tables[0] * (1 + 0.1j)
    total = contract_by_einsum(scopes, tables, ()).real
    log_total, actual = compute_marginals(build_plan(scopes, sizes, [0]), tables)
    assert log_total == pytest.approx(math.log(total)) if total > 0 else math.isnan(log_total)
    np.testing.assert_allclose(actual[0], contract_by_einsum(scopes, tables, [0]) / total, rtol=1e-7)


@pytest.mark.filterwarnings("error")
def test_a_total_of_zero_emits_no_warning():
    log_total, _ = compute_marginals(
        build_plan([(0,), (0,)], [2], [0]), [np.array([1.0, 0]), np.array([0, 1.0])]
    )
    assert log_total == -math.inf


def test_no_tables_have_a_total_of_one():
    assert compute_marginals(build_plan([], [], []), []) == (0.0, [])


@pytest.mark.parametrize("seed", range(20))
def test_joint_and_derivatives_match_enumeration(seed):
    scopes, sizes, tables = build_random_network(seed, 9)
    total = contract_by_einsum(scopes, tables, ())
    kept = list(range(len(sizes)))[::-2]
    _, actual = compute_joint(build_plan(scopes, sizes, (), kept=kept), tables)
    np.testing.assert_allclose(actual, contract_by_einsum(scopes, tables, kept) / total, atol=1e-12)

    plan = build_plan(scopes, sizes, ())
    first_adjoint = plan.schedule.root_slot + 1
    adjoints = plan.evaluate(probabilities.LINEAR, tables, range(first_adjoint, first_adjoint + len(tables)))
    for i, scope in enumerate(scopes):
        others = [*tables[:i], np.ones_like(tables[i]), *tables[i + 1 :]]
        np.testing.assert_allclose(
            adjoints[i] / total, contract_by_einsum(scopes, others, scope) / total, atol=1e-12
        )


@pytest.mark.parametrize("count", [3, 40_000])
@pytest.mark.parametrize("seed", range(8))
def test_draws_follow_the_joint(seed, count):
    scopes, sizes, tables = build_random_network(seed)
    expected = contract_by_einsum(scopes, tables, range(len(sizes)))
    expected = expected / expected.sum()
    _, states = draw_states(build_plan(scopes, sizes, ()), tables, count, np.random.default_rng(seed))
    counts = np.zeros(sizes)
    np.add.at(counts, tuple(states[v] for v in range(len(sizes))), 1)
    assert not counts[expected == 0].any()
    assert (np.abs(counts - count * expected) <= 5 * np.sqrt(count * expected) + 3).all()  # five sds


def test_a_long_chain_does_not_underflow():
    length, step = 2500, np.array([[0.9, 0.1], [0.2, 0.8]]) * 1e-3
    scopes = [(0,)] + [(v, v + 1) for v in range(length)]
    log_total, (last,) = compute_marginals(
        build_plan(scopes, [2] * (length + 1), [length]), [[1.0, 0]] + [step] * length
    )
    assert log_total == pytest.approx(length * math.log(1e-3))
    np.testing.assert_allclose(last, [2 / 3, 1 / 3])


def test_thousands_of_opposing_likelihoods_do_not_underflow():
    tables = [np.array([0.9, 0.1])] * 3001 + [np.array([0.1, 0.9])] * 3000
    log_total, (hub,) = compute_marginals(build_plan([(0,)] * len(tables), [2], [0]), tables)
    assert log_total == pytest.approx(3000 * math.log(0.09))
    np.testing.assert_allclose(hub, [0.9, 0.1])


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_extreme_tables_keep_their_scale(scale):
    log_total, (actual,) = compute_marginals(
        build_plan([(0,)] * 3, [2], [0]), [np.array([1.0, 2.0]) * scale] * 3
    )
    assert log_total == pytest.approx(3 * math.log(scale) + math.log(9))
    np.testing.assert_allclose(actual, [1 / 9, 8 / 9])


def test_a_loop_is_summed_by_matrices_within_the_planned_memory():
    size, scopes = 200, [(0, 1), (1, 2), (2, 3), (3, 0), (0,), (2,)]
    tables = [np.random.default_rng(0).random([size] * len(scope)) for scope in scopes]
    plan = build_plan(scopes, [size] * 4, range(4))
    tracemalloc.start()
    compute_marginals(plan, tables)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= plan.memory < 8 * size**3 / 10


def test_excessive_treewidth_has_infinite_cost():
    scopes = [(a, b) for a in range(60) for b in range(a)]
    plan = build_plan(scopes, [2] * 60, [0])
    assert plan.memory == plan.operations == math.inf
    with pytest.raises(UnsuitedError):
        compute_marginals(plan, [np.ones((2, 2))] * len(scopes))
