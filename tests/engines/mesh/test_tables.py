"""Tables against closed forms. The meshes have order 8, which gives about seven digits."""

import numpy as np
import pytest
from scipy import stats

from finebayes.engines.mesh.distribution import MeshDistribution
from finebayes.engines.mesh.grid.coordinates import Log
from finebayes.engines.mesh.grid.mesh import Mesh
from finebayes.engines.mesh.tables.draws import tabulate_draw
from finebayes.engines.mesh.tables.formulas import tabulate_formula
from finebayes.engines.mesh.tables.likelihoods import tabulate_log_likelihood
from finebayes.engines.mesh.tables.options import TabulationOptions
from finebayes.engines.mesh.tables.projection import sum_by_key
from finebayes.engines.mesh.tables.tempering import Tempering
from tests.engines.mesh.helpers import UNLIMITED, build_uniform_mesh, compile_nodes, compute_masses

OPTIONS = TabulationOptions(accuracy=1e-8, dirac_width=1e-60, budget=UNLIMITED, widens_draws=False, power=1.0)
ACCURACY = 1e-6


@pytest.fixture(autouse=True)
def ignore_floating_point_errors():
    with np.errstate(all="ignore"):
        yield


def compile_parts(formula, parents="x"):
    """Return the parts of a child of uniform parents, and the names of those parents."""
    program = compile_nodes(dict.fromkeys(parents, "Uniform(-9, 9)") | {"y": formula}, [*parents, "y"])
    return program.unknowns[program.targets["y"].id].parts, [program.targets[name].id for name in parents]


@pytest.mark.parametrize("sd", [2.0, 1e-2, 1e-9])
def test_draw_table_convolves_whatever_the_noise(sd):
    (part,), (name,) = compile_parts(f"Normal(x, {sd})")
    parent, child = build_uniform_mesh(-7, 7, 10), build_uniform_mesh(-15, 15, 23)
    masses = compute_masses(parent, stats.norm.pdf) @ tabulate_draw(
        part.outcome, {name: parent}, child, OPTIONS
    )
    x = np.array([-1.0, 0.3, 2.0])
    assert MeshDistribution(child, masses).cdf(x) == pytest.approx(
        stats.norm.cdf(x, 0, np.hypot(1, sd)), abs=ACCURACY
    )


def test_end_state_holds_the_mass_below_the_cells():
    (part,), _ = compile_parts("Gamma(0.001, rate=1)", parents="")
    edges = np.array([1e-290, 1e-100, 1e-20, 1e-6, 1e-2, 1, 5, 30])
    child = Mesh(
        np.array([1e-295]),
        edges[:-1],
        edges[1:],
        8,
        Log(0.0, 1.0),
        importance=np.ones(6),
        end_values={0: 1e-295},
    )
    masses = tabulate_draw(part.outcome, {}, child, OPTIONS)
    assert (masses[0], masses.sum()) == pytest.approx((stats.gamma(0.001).cdf(1e-290), 1), abs=ACCURACY)


def test_projection_of_a_sum_gives_the_triangular_distribution():
    (part,), names = compile_parts("a + b", parents="ab")
    first, second, child = (
        build_uniform_mesh(0, 1, 2),
        build_uniform_mesh(0, 1, 3),
        build_uniform_mesh(0, 2, 4),
    )
    table = tabulate_formula(part, dict(zip(names, (first, second), strict=True)), child, OPTIONS)
    masses = np.einsum("i,j,ijk", first.lengths.ravel(), second.lengths.ravel(), table)
    assert table.sum(axis=-1) == pytest.approx(1, abs=1e-10)
    assert masses == pytest.approx(compute_masses(child, stats.triang(0.5, 0, 2).pdf), abs=1e-10)


def test_projection_of_a_maximum_gives_a_point_mass():
    parts, (name,) = compile_parts("max(x, 0.3)")
    parent, child = build_uniform_mesh(-7, 7, 10), build_uniform_mesh(0.3, 7, 5, atoms=np.array([0.3]))
    table = sum(tabulate_formula(part, {name: parent}, child, OPTIONS) for part in parts)
    masses = compute_masses(parent, stats.norm.pdf) @ table
    assert (masses[0], masses.sum()) == pytest.approx((stats.norm.cdf(0.3), 1), abs=ACCURACY)


def test_point_masses_are_matched_as_decimals():
    (part,), (name,) = compile_parts("x * 0.1 - 0.3")
    table = tabulate_formula(part, {name: Mesh(np.array([3.0, 4.0]))}, Mesh(np.array([0.0, 0.1])), OPTIONS)
    assert table.tolist() == [[1, 0], [0, 1]]


def test_likelihood_multiplies_densities_and_interval_probabilities():
    nodes = {"m": "Gumbel(0, 1)", "y": {"formula": "Logistic(m, 1)", "data": [0.5, 0.5, ">2", "1..3"]}}
    program, mesh = compile_nodes(nodes, ["m"]), build_uniform_mesh(-3, 3, 2)
    logs = sum(tabulate_log_likelihood(each, {each.scope[0]: mesh}, OPTIONS) for each in program.likelihoods)
    y = stats.logistic(mesh.points)
    assert np.exp(logs) == pytest.approx(y.pdf(0.5) ** 2 * y.sf(2) * (y.cdf(3) - y.cdf(1)), rel=1e-10)


def test_large_likelihood_table_is_assembled_from_slabs():
    nodes = {"m": "Gumbel(0, 1)", "s": "Weibull(2, 1)", "y": {"formula": "Logistic(m, s)", "data": [0.5]}}
    (likelihood,) = compile_nodes(nodes, ["m", "s"]).likelihoods
    location, scale = build_uniform_mesh(-3, 3, 101), build_uniform_mesh(1, 2, 100)
    logs = tabulate_log_likelihood(
        likelihood, dict(zip(likelihood.scope, (location, scale), strict=True)), OPTIONS
    )
    assert np.abs(logs - stats.logistic.logpdf(0.5, location.points[:, None], scale.points)).max() < 1e-12


@pytest.mark.parametrize(("sd", "is_tempered"), [(1.0, False), (1e-3, True)])
def test_tempering_widens_only_an_unresolved_peak(sd, is_tempered):
    mesh, tempering = build_uniform_mesh(-5, 5, 50, order=1), Tempering(1.0)
    logs = tempering.temper_likelihood(("x",), stats.norm.logpdf(mesh.points, 0.03, sd), {"x": mesh})
    assert tempering.is_finished() != is_tempered
    assert np.abs(np.diff(logs, 2)).max() == pytest.approx(8 if is_tempered else 0.2**2)


def test_blocks_are_summed_by_key():
    members, sums = sum_by_key(np.array([7, 2, 7]), np.array([[1.0], [10.0], [100.0]]))
    assert (members.tolist(), sums.tolist()) == ([1, 0], [[10], [101]])


def test_sum_by_key_sums_groups_of_very_different_sizes():
    rng = np.random.default_rng(0)
    key = rng.permutation(np.arange(60).repeat([*[1] * 50, *[40] * 9, 3000]))
    blocks, factors = rng.normal(size=(len(key), 2, 3)), rng.normal(size=(len(key), 4))
    first, sums = sum_by_key(key, blocks, factors)
    expected = np.zeros((60, 4, 2, 3))
    np.add.at(expected, key, factors[:, :, None, None] * blocks[:, None])
    assert sorted(key[first]) == list(range(60))
    assert sums == pytest.approx(expected[key[first]])
