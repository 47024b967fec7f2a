import numpy as np
import pytest
from scipy import special, stats

from finebayes.engines.sampling.bins import Bins
from finebayes.engines.sampling.proposal import Gaussian, Proposal, Stream
from finebayes.engines.sampling.quantiles import build_transport, compute_quantile
from finebayes.engines.sampling.sobol import (
    REPLICATES,
    Sobol,
    load_direction_numbers,
    to_fractions,
    to_normal_scores,
)
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.fold import fold_constants
from finebayes.expressions.parse import parse_formula


def test_direction_numbers_are_those_of_scipy():
    points = stats.qmc.Sobol(1024, scramble=False, bits=32).random_base2(10) * 2**32
    assert np.array_equal(
        points[2 ** np.arange(1, 11) - 1], load_direction_numbers()[:10]
    )  # they come in Gray order


def test_each_replicate_fills_every_stratum_across_batches():
    sobol = Sobol(5, np.random.default_rng(0))
    shift, points = sobol.draw_shift(), np.empty((5, 256 * REPLICATES), np.uint32)
    for start, count in ((0, 64), (64, 64), (128, 128)):
        sobol.fill(points[:, start * REPLICATES : (start + count) * REPLICATES], start, shift)
    strata = np.sort((points >> 24).reshape(5, 256, REPLICATES), axis=1)
    assert (strata == np.arange(256)[:, np.newaxis]).all()


def test_normal_scores_are_close_to_exact():
    points = np.random.default_rng(0).integers(1 << 32, size=(2, 50000), dtype=np.uint32)
    points[0, :2] = 0, (1 << 32) - 1
    assert to_normal_scores(points) == pytest.approx(special.ndtri(to_fractions(points)), abs=3e-5)


def test_weights_of_a_mixture_restore_the_prior():
    tilted = Gaussian(2, np.array([1.0, 0, -1]), np.array([[0.6, 0.8, 0]]), np.array([0.3]))
    proposal = Proposal(3, [tilted, Gaussian.create_standard(3)], stretched_share=0.25)
    z, logs = Stream(proposal, np.random.default_rng(0), 1 << 17).draw_batches()
    weights = np.exp(logs) / len(logs)
    assert weights.sum() == pytest.approx(1, abs=2e-3)
    assert (z * weights) @ z.T == pytest.approx(np.eye(3), abs=5e-3)


@pytest.mark.parametrize(
    "formula",
    [
        *("Beta(0.1, 10)", "Beta(0.86, 0.19)", "Triangular(1, 2, 9)", "Cauchy(3, 2)", "Poisson(900)"),
        *("Gamma(0.3, rate=p)", "StudentT(4, p, p)", "Uniform(-p, p)", "Poisson(9 * p)"),
        *("truncate(Normal(p, 0.05), 1, 2)", "truncate(Normal(0, p), 3, inf)"),
    ],
)
def test_fast_quantile_is_the_exact_one_of_a_nearby_score(formula):
    rng, draw = np.random.default_rng(0), fold_constants(parse_formula(formula))
    z, given = 3 * rng.standard_normal(3000), {"p": rng.uniform(0.1, 4, 3000)}
    args = [evaluate(arg, given) for arg in draw.args]
    with np.errstate(all="ignore"):
        x = build_transport(draw)(z, *args)
        low, high = (compute_quantile(draw.family, z + step, *args) for step in (-1e-5, 1e-5))
    rounding = 1e-12 * np.abs(x)
    assert ((low - rounding <= x) & (x <= high + rounding)).all()


def test_bins_match_a_binary_search():
    rng = np.random.default_rng(0)
    edges = np.unique(rng.standard_cauchy(500))
    x = np.concatenate([rng.standard_cauchy(5000), edges, [-1e300, 1e300]])
    assert np.array_equal(
        Bins(edges).find_indices(x), edges.searchsorted(x) + edges.searchsorted(x, side="right")
    )
