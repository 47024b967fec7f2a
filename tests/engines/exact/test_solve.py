import math
import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest

from finebayes.engines.exact import conditioning
from finebayes.engines.exact.draw import draw_exactly
from finebayes.engines.exact.row_solver import EvidenceColumn, RowSolver, is_always_exact
from finebayes.engines.exact.solve import solve_exactly
from finebayes.errors import ImpossibleEvidenceError, UnsuitedError
from finebayes.expressions.parse import parse_formula
from finebayes.ir.evidence import Exactly
from finebayes.ir.variable import Variable
from tests.engines.exact.networks import (
    build_query,
    build_random_network,
    build_random_observation,
    build_variable,
    compute_joint,
    compute_marginal,
)

COPY, NOISY = np.eye(2), [[0.9, 0.1], [0.1, 0.9]]


@pytest.mark.parametrize("seed", range(120))
def test_marginals_match_enumeration_as_the_evidence_changes(seed, sweep_backend):
    variables, evidence = build_random_network(seed)
    rng = np.random.default_rng(seed)
    targets = [name for name in variables if rng.random() < 0.7]
    for _ in range(5):
        mass = compute_joint(variables, evidence)
        if not mass.any():
            with pytest.raises(ImpossibleEvidenceError):
                solve_exactly(build_query(variables, evidence, targets))
        else:
            solution = solve_exactly(build_query(variables, evidence, targets))
            assert solution.log_evidence == pytest.approx(math.log(mass.sum()), abs=1e-12)
            assert set(solution.marginals) == set(targets)
            for name in targets:
                expected = compute_marginal(mass, list(variables).index(name))
                np.testing.assert_allclose(solution.marginals[name], expected, atol=1e-13)
        evidence = {
            name: Exactly(float(rng.integers(len(variables[name].states))))
            if isinstance(old, Exactly)
            else old
            for name, old in evidence.items()
        }


@pytest.mark.parametrize("seed", range(160))
def test_rows_match_enumeration(seed, monkeypatch):
    if seed % 4 < 2:
        monkeypatch.setattr(conditioning, "_ENTRIES_PER_TABLE", 0)  # forces conditioned plans
    variables, observed = build_random_network(seed)
    rng, count, columns = np.random.default_rng(seed), 25, {}
    for name in observed:
        options = [build_random_observation(rng, len(variables[name].states)) for _ in range(2)] + [None] * (
            seed % 2
        )
        columns[name] = EvidenceColumn(options, rng.integers(len(options), size=count))
    fixed = [name for name, column in columns.items() if is_always_exact(column)]
    solver = RowSolver(variables, list(variables), list(columns), fixed, 1e9, count)
    solver.chunk_length = 3 if seed % 3 else count  # several chunks, or one
    log_evidence, marginals, conflicts = solver.solve(columns, count)
    rejected_rows = {int(row) for rows in conflicts.values() for row in rows}
    for row in range(count):
        evidence = {name: column.options[column.which[row]] for name, column in columns.items()}
        mass = compute_joint(
            variables, {name: observation for name, observation in evidence.items() if observation}
        )
        assert (row in rejected_rows) == (not mass.any())
        if mass.any():
            assert log_evidence[row] == pytest.approx(math.log(mass.sum()), abs=1e-12)
            for axis, name in enumerate(variables):
                np.testing.assert_allclose(marginals[name][:, row], compute_marginal(mass, axis), atol=1e-13)


@pytest.mark.parametrize("seed", range(15))
def test_draws_follow_the_posterior(seed):
    variables, evidence = build_random_network(seed)
    mass, count = compute_joint(variables, evidence), 20_000
    if not mass.any():
        with pytest.raises(ImpossibleEvidenceError):
            draw_exactly(build_query(variables, evidence), count, seed)
        return
    drawn = list(draw_exactly(build_query(variables, evidence), count, seed).values())
    assert mass[tuple(drawn)].all()
    for a, b in combinations(range(len(drawn)), 2):
        expected = count * np.einsum(mass, range(mass.ndim), [a, b]) / mass.sum()
        counts = np.zeros(expected.shape)
        np.add.at(counts, (drawn[a], drawn[b]), 1)
        assert (np.abs(counts - expected) <= 5 * np.sqrt(expected) + 3).all()  # five sds


def build_opposing_chain(length):
    """A state that never changes, seen first as s0 again and again, and then once more often as s1."""
    variables, evidence = {"x0": build_variable("x0", [], [0.5, 0.5])}, {}
    for i in range(1, 2 * length + 2):
        variables[f"x{i}"] = build_variable(f"x{i}", [f"x{i - 1}"], COPY)
        variables[f"y{i}"] = build_variable(f"y{i}", [f"x{i}"], NOISY)
        evidence[f"y{i}"] = Exactly(float(i > length))
    return variables, evidence


def test_a_state_that_underflows_midway_keeps_its_probability(sweep_backend):
    variables, evidence = build_opposing_chain(500)
    solution = solve_exactly(build_query(variables, evidence, ["x0", "x1001"]))
    assert solution.log_evidence == pytest.approx(500 * math.log(0.09) + math.log(0.5))
    np.testing.assert_allclose(list(solution.marginals.values()), [[0.1, 0.9]] * 2)


def test_rows_and_draws_do_not_underflow():
    variables, evidence = build_opposing_chain(400)
    columns = {
        name: EvidenceColumn([observation, None], np.array([0, 1])) for name, observation in evidence.items()
    }
    _, marginals, conflicts = RowSolver(variables, ["x0"], list(columns), [], 1e9, 2).solve(columns, 2)
    assert not conflicts
    np.testing.assert_allclose(marginals["x0"], [[0.1, 0.5], [0.9, 0.5]])
    assert draw_exactly(build_query(variables, evidence, ["x0"]), 2000, 0)["x0"].mean() == pytest.approx(
        0.9, abs=0.03
    )


def test_data_that_underflow_leave_a_state_that_evidence_then_forces():
    variables = {
        "a": build_variable("a", [], [0.5, 0.5]),
        "b": build_variable("b", ["a"], NOISY, [Exactly(0.0)] * 5000),
    }
    solution = solve_exactly(build_query(variables, {"a": Exactly(1.0)}, ["b"]))
    assert solution.log_evidence == pytest.approx(math.log(0.5) + 5000 * math.log(0.1))


def test_impossible_evidence_names_only_the_conflicting_observations():
    variables = {"hub": build_variable("hub", [], [0.5, 0.5])}
    for i in range(40):
        variables[f"n{i}"] = build_variable(f"n{i}", ["hub"], COPY if i in (7, 31) else NOISY)
    evidence = {f"n{i}": Exactly(float(i == 31)) for i in range(40)}
    with pytest.raises(ImpossibleEvidenceError, match=r": 'n7' = 's0' and 'n31' = 's1' cannot hold together"):
        solve_exactly(build_query(variables, evidence))


def build_two_layer_network(causes):
    """Every pair of causes has an effect, so one network for all effects is as wide as there are causes."""
    variables = {f"c{i}": build_variable(f"c{i}", [], [0.7, 0.3]) for i in range(causes)}
    both = [[[1, 0], [1, 0]], [[1, 0], [0, 1]]]
    return variables | {a + b: build_variable(a + b, [a, b], both) for a, b in combinations(variables, 2)}


def test_targets_too_wide_together_are_answered_in_groups():
    solution = solve_exactly(build_query(build_two_layer_network(40), {"c0c1": Exactly(1.0)}))
    assert len(solution.marginals) == 40 + 780
    for name, expected in {"c0": 1, "c0c5": 0.3, "c7c39": 0.09, "c39": 0.3}.items():
        assert solution.marginals[name][1] == pytest.approx(expected)


def test_a_network_too_wide_for_the_budget_is_unsuited():
    variables = build_two_layer_network(40)
    evidence = {name: Exactly(0.0) for name, v in variables.items() if v.parents}
    with pytest.raises(UnsuitedError, match="budget"):
        solve_exactly(build_query(variables, evidence, ["c0"]))


def test_only_a_relevant_formula_is_unsuited():
    variables = {
        "a": build_variable("a", [], [0.2, 0.8]),
        "x": Variable("x", "x", ("a",), formula=parse_formula("a + 1")),
    }
    np.testing.assert_allclose(solve_exactly(build_query(variables, {}, ["a"])).marginals["a"], [0.2, 0.8])
    with pytest.raises(UnsuitedError, match="'x'"):
        solve_exactly(build_query(variables, {}, ["a", "x"]))


def test_a_few_queries_do_not_load_numba(pytestconfig):
    code = (
        "import sys; from tests.engines.exact.networks import *\n"
        "from finebayes.engines.exact.solve import solve_exactly\n"
        "v = {str(i): build_variable(str(i), [], [0.5, 0.5]) for i in range(20)}\n"
        "for _ in range(5): solve_exactly(build_query(v))\n"
        "sys.exit('numba' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=pytestconfig.rootpath).returncode == 0
