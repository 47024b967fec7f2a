import math

import numpy as np
import pytest
from scipy import stats

from finebayes.engines.mesh.distribution import MeshDistribution
from finebayes.engines.mesh.grid.coordinates import Log
from finebayes.engines.mesh.grid.mesh import EMPTY, Mesh
from finebayes.engines.mesh.power_tails import fit_power_tail
from finebayes.engines.mesh.refinement.distance import compute_distance
from finebayes.engines.mesh.refinement.error_indicators import (
    WeightedMarginal,
    compute_indicators,
    plan_refinement,
)
from finebayes.engines.mesh.refinement.features import Features
from finebayes.engines.mesh.refinement.pilot import Pilot
from finebayes.engines.mesh.refinement.remeshing import SlicedMarginal
from finebayes.engines.mesh.refinement.scan import Scan
from finebayes.engines.mesh.refinement.size_function import Resolution, build_mesh
from finebayes.expressions.intervals import Range
from tests.engines.mesh.helpers import (
    UNLIMITED,
    build_uniform_mesh,
    build_uniform_size_function,
    compile_nodes,
    compute_masses,
)

RESOLUTION = Resolution(order=8, cells=8, accuracy=1e-6, cutoff=1e-8)


@pytest.fixture(autouse=True)
def ignore_floating_point_errors():
    with np.errstate(all="ignore"):
        yield


def build_marginal(mesh, density):
    masses = compute_masses(mesh, density)
    return WeightedMarginal(mesh, EMPTY, masses, np.abs(masses))


def compile_normal():
    return compile_nodes({"x": "Normal(0, 1)"}, ["x"]).list_meshed()[0]


def test_only_the_cell_with_a_jump_has_an_error_and_is_split():
    marginal = build_marginal(build_uniform_mesh(0, 5, 5), lambda x: np.where(x < 2.4, 0.1, 0.3))
    errors = compute_indicators(marginal.mesh, marginal.masses, EMPTY).estimate_truncation(0)
    assert (errors > 1e-12).tolist() == [0, 0, 1, 0, 0]
    cell_counts = marginal.mesh.view_cells(plan_refinement(marginal, RESOLUTION)[0]).sum(axis=1)
    assert (cell_counts > 1).tolist() == [0, 0, 1, 0, 0]


@pytest.mark.parametrize("half_width", [3, 12])
def test_range_is_extended_or_trimmed_to_the_cutoff(half_width):
    marginal = build_marginal(build_uniform_mesh(-half_width, half_width, 12), stats.norm.pdf)
    sliced = SlicedMarginal(compile_normal(), build_uniform_size_function(-half_width, half_width), marginal)
    low, *_, high = sliced.build_size_function(RESOLUTION).x
    assert RESOLUTION.cutoff**2 < stats.norm.sf(high) < RESOLUTION.cutoff
    assert low == pytest.approx(-high)


def test_mass_beyond_the_mesh_is_extrapolated():
    marginal = build_marginal(build_uniform_mesh(-3, 3, 12), stats.norm.pdf)
    sliced = SlicedMarginal(compile_normal(), build_uniform_size_function(-3, 3), marginal)
    # An exponential fit overestimates a normal tail.
    assert 1 < sliced.mass_outside / (2 * stats.norm.sf(3)) < 1.5


def test_mesh_has_an_edge_at_each_break():
    mesh = build_mesh(compile_normal(), build_uniform_size_function(-4, 4), RESOLUTION, np.array([-9, 0.123]))
    assert 0.123 in mesh.boundaries
    assert (mesh.low[0], mesh.high[-1]) == (-4, 4)


def test_distance_is_relative_for_a_rare_state():
    old, new = np.array([1 - 1e-9, 1e-9]), np.array([1 - 2e-9, 2e-9])
    assert compute_distance(old, new, tol=1e-3, tail=1e-2) == pytest.approx(0.05)


def test_distance_measures_a_shift_in_standard_deviations():
    mesh = build_uniform_mesh(-20, 20, 16)
    old, new = (MeshDistribution(mesh, compute_masses(mesh, stats.norm(mean, 2).pdf)) for mean in (0, 0.02))
    assert compute_distance(old, new, tol=1e-3, tail=1e-2) == pytest.approx(0.01, rel=1e-4)


def test_features_propagate_through_a_sum_and_a_cap():
    program = compile_nodes(
        {"a": "Uniform(0, 1)", "b": "Uniform(0, 2)", "s": "a + b", "y": "min(s, 2.5)"}, "absy"
    )
    size_functions = {
        each.name: build_uniform_size_function(*each.range[:2]) for each in program.list_meshed()
    }
    features, total = Features(program, size_functions, UNLIMITED), program.targets["s"].id
    assert features.select_breaks(total, size_functions[total], 0.0).tolist() == [1, 2, 2.5]
    assert features.atoms[program.targets["y"].id].tolist() == [2.5]


def test_scan_surrounds_each_peak_with_narrow_cells():
    scan = Scan("x", build_uniform_size_function(-3, 3), np.array([-3.0, 3.0]), UNLIMITED)
    scan.resolve_peaks(lambda x: stats.norm.logpdf(x**2, 2, 1e-4)[None])
    edges, sd = scan.get_edges(), 1e-4 / (2 * math.sqrt(2))
    after = edges.searchsorted([-math.sqrt(2), math.sqrt(2)])
    assert (edges[after] - edges[after - 1] < 12 * sd).all()  # 12 gaps between samples
    assert len(edges) < 100


def test_pilot_covers_a_branch_that_no_draw_takes():
    program = compile_nodes({"x": "Normal(0, 1)", "y": "x + if(x > 9, 1e6, 0)"}, ["y"])
    pilot = Pilot(program.unknowns, with_outliers=True)
    assert pilot.build_size_function(program.unknowns[program.targets["y"].id]).x[-1] > 1e6
    assert pilot.compute_jump_weight(program.targets["y"]) == pytest.approx(1e12, rel=0.5)


@pytest.mark.parametrize(
    ("index", "missing_order"), [(0.5, 1), (1.0, 1), (1.005, 2), (2.0, 2), (2.005, math.inf)]
)
def test_power_tail_index_decides_which_moments_exist(index, missing_order):
    tail = fit_power_tail(lambda distances: distances**-index, origin=0, scale=1, extent=1e40)
    assert (tail.index, tail.get_missing_order()) == (pytest.approx(index), missing_order)


def test_lognormal_or_short_tail_is_not_extrapolated():
    assert fit_power_tail(stats.lognorm(10).sf, origin=0, scale=1, extent=1e40) is None
    assert fit_power_tail(lambda distances: distances**-1.5, origin=0, scale=1, extent=1e20) is None


def test_partial_moments_include_the_remainder_of_a_power_tail():
    pareto, edges = stats.pareto(2.01), np.exp(np.linspace(0, 80, 81))
    mesh = Mesh(EMPTY, edges[:-1], edges[1:], 8, Log(0.0, 1.0))
    distribution = MeshDistribution(mesh, compute_masses(mesh, pareto.pdf))
    distribution.extrapolate_tails(Range(1, math.inf))
    below, above = (
        distribution.partial_moments(np.array([10.0]), above=side)[2, 0] for side in (False, True)
    )
    assert below == pytest.approx(pareto.expect(lambda x: (x - pareto.mean()) ** 2, ub=10), rel=1e-6)
    assert (below + above, distribution.var()) == pytest.approx((pareto.var(), pareto.var()), rel=1e-6)
