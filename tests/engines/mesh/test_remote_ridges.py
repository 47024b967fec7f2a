import numpy as np
import pytest

import finebayes as fb

DOSES = np.array([0.5, 1, 2, 3, 5, 8])
RESPONSES = np.round(3 * DOSES / (3 + DOSES), 3)


def infer_saturation_curve(noise):
    nodes = {"v": "Uniform(0, 1e4)", "k": "Uniform(0, 1e4)"}
    nodes |= {f"y{i}": f"Normal(v * {x} / (k + {x}), {noise})" for i, x in enumerate(DOSES)}
    evidence = {f"y{i}": y for i, y in enumerate(RESPONSES)}
    return fb.Network(nodes).infer(evidence, targets="v", method="mesh")


def compute_exact_sd(noise):
    """Given k, the posterior of v is normal."""
    k = np.geomspace(1e-4, 1e4, 20001)
    shapes = DOSES / (k[:, None] + DOSES)
    norms = (shapes**2).sum(axis=1)
    means, variances = shapes @ RESPONSES / norms, noise**2 / norms
    weights = np.exp((means**2 * norms - RESPONSES @ RESPONSES) / (2 * noise**2)) * np.sqrt(variances) * k
    return np.sqrt(np.average(variances + (means - np.average(means, weights=weights)) ** 2, weights=weights))


@pytest.mark.parametrize("noise", [0.04, 0.1, 0.15])
def test_a_negligible_or_resolved_ridge_does_not_prevent_convergence(noise):
    posterior = infer_saturation_curve(noise)
    assert posterior.converged
    assert posterior["v"].std() == pytest.approx(compute_exact_sd(noise), rel=1e-3)


@pytest.mark.filterwarnings("ignore::finebayes.ConvergenceWarning")
@pytest.mark.parametrize("noise", [0.117, 0.12, 0.123])
def test_a_ridge_that_the_meshes_miss_counts_as_error(noise):
    posterior = infer_saturation_curve(noise)
    assert abs(posterior["v"].std() / compute_exact_sd(noise) - 1) <= max(posterior.error, 1e-3)


@pytest.mark.parametrize("noise", [0.06, 0.065, 0.07])
def test_a_faint_plateau_of_one_input_is_resolved(noise):
    network = fb.Network({"k": "Uniform(0, 1e5)", "y": f"Normal(1 - exp(-k), {noise})"})
    posterior = network.infer({"y": 0.4}, targets="k", method="mesh")
    k = np.geomspace(1e-6, 1e5, 400_001)
    weights = np.exp(-(((0.6 - np.exp(-k)) / noise) ** 2) / 2) * k
    assert posterior.converged
    assert posterior["k"].var() == pytest.approx(np.cov(k, aweights=weights, ddof=0), rel=2e-3)
