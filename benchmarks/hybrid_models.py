"""Hybrid models, written for finebayes and as a program for the samplers, with a reference result."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special


class Reference(NamedTuple):
    mean: float
    sd: float
    points: np.ndarray
    cdf: np.ndarray

    def compute_error(self, mean: float, sd: float, cdf: np.ndarray) -> float:
        """Return the largest error of the mean and the sd, in sds, and of the CDF at the points."""
        return float(max(abs(mean - self.mean) / self.sd, abs(sd / self.sd - 1), *np.abs(cdf - self.cdf)))


class Case(NamedTuple):
    nodes: dict[str, Any]
    evidence: dict[str, Any]
    program: Callable[[Any], Any]
    """Takes a sampler of `benchmarks.samplers`, and returns the target, the node `x`."""
    compute_reference: Callable[[], Reference]


def integrate_on_grid(
    grid: np.ndarray, log_density: np.ndarray, transform: Callable[[Any], Any] = lambda x: x
) -> Reference:
    """Return the reference for an increasing `transform` of a variable, given on a uniform `grid`."""
    from scipy.integrate import cumulative_simpson

    weights, x = special.softmax(log_density), transform(grid)
    mean, cdf = weights @ x, cumulative_simpson(weights, initial=0)
    indices = np.searchsorted(cdf, [0.1, 0.5, 0.9])
    return Reference(mean, np.sqrt(weights @ (x - mean) ** 2), x[indices], cdf[indices])


LOG_GRID = np.linspace(-14, 8, 4401)
DOSES, DEATHS = np.array([-0.86, -0.30, -0.05, 0.73]), np.array([0, 1, 3, 5])
HOURS = np.array([94.3, 15.7, 62.9, 126.0, 5.24, 31.4, 1.05, 1.05, 2.1, 10.5])
FAILURES = np.array([5, 1, 5, 14, 3, 19, 1, 1, 4, 22])
COUNTS = np.array([31, 44, 38, 27, 41, 36, 35, 47, 33, 39, 29, 42])


def _run_far_evidence(sampler: Any) -> Any:
    x = sampler.draw("Normal", 0.0, 1.0)
    sampler.observe("Normal", 3.5, x, 0.1)
    return x


def _integrate_far_evidence() -> Reference:
    x = np.linspace(2.5, 4.5, 2001)
    return integrate_on_grid(x, -(x**2) / 2 - 50 * (3.5 - x) ** 2)


def _run_counts(sampler: Any) -> Any:
    rate = sampler.draw("Gamma", 1.0, 0.02)
    for count in COUNTS:
        sampler.observe("Poisson", count, rate)
    return rate


def _integrate_counts() -> Reference:
    x = np.linspace(20, 60, 2001)
    return integrate_on_grid(x, COUNTS.sum() * np.log(x) - (0.02 + len(COUNTS)) * x)


def _run_bioassay(sampler: Any) -> Any:
    intercept, slope = sampler.draw("Normal", 0.0, 5.0), sampler.draw("Normal", 10.0, 10.0)
    for dose, deaths in zip(DOSES, DEATHS, strict=True):
        sampler.observe("Binomial", deaths, 5, intercept + slope * dose)
    return slope


def _integrate_bioassay() -> Reference:
    intercept, slope = np.linspace(-12, 20, 321)[:, np.newaxis], np.linspace(-15, 85, 2001)
    log_density = -(intercept**2) / 50 - (slope - 10) ** 2 / 200
    for dose, deaths in zip(DOSES, DEATHS, strict=True):
        log_density = (
            log_density + deaths * (intercept + slope * dose) - 5 * np.logaddexp(0, intercept + slope * dose)
        )
    return integrate_on_grid(slope, special.logsumexp(log_density, axis=0))


def _run_pumps(sampler: Any) -> Any:
    shape, rate = sampler.draw("Gamma", 1.0, 1.0), sampler.draw("Gamma", 1.0, 1.0)
    for hours, failures in zip(HOURS, FAILURES, strict=True):
        sampler.observe("Poisson", failures, hours * sampler.draw("Gamma", shape, rate))
    return shape


def _integrate_pumps() -> Reference:
    """Each pump's rate integrates out, to a negative binomial."""
    grid = np.linspace(-6, 3, 1801)
    a, b = np.exp(grid), np.exp(np.linspace(-20, 4, 601))[:, np.newaxis]
    log_density = np.log(a) - a + np.log(b) - b
    for t, k in zip(HOURS, FAILURES, strict=True):
        log_density = (
            log_density
            + special.gammaln(a + k)
            - special.gammaln(a)
            + a * np.log(b)
            - (a + k) * np.log(b + t)
        )
    return integrate_on_grid(grid, special.logsumexp(log_density, axis=0), np.exp)


CASES = {
    "product of two": Case(
        {"a": "LogNormal(0, 0.3)", "b": "LogNormal(1, 0.4)", "x": "a * b"},
        {},
        lambda sampler: sampler.draw("LogNormal", 0.0, 0.3) * sampler.draw("LogNormal", 1.0, 0.4),
        lambda: integrate_on_grid(LOG_GRID, -2 * (LOG_GRID - 1) ** 2, np.exp),
    ),
    "sum of eight": Case(
        {f"c{k}": f"Gamma({k}, rate=2)" for k in range(1, 9)}
        | {"x": " + ".join(f"c{k}" for k in range(1, 9))},
        {},
        lambda sampler: sum(sampler.draw("Gamma", float(k), 2.0) for k in range(1, 9)),
        lambda: integrate_on_grid(LOG_GRID, 36 * LOG_GRID - 2 * np.exp(LOG_GRID), np.exp),
    ),
    "far evidence": Case(
        {"x": "Normal(0, 1)", "y": "Normal(x, 0.1)"}, {"y": 3.5}, _run_far_evidence, _integrate_far_evidence
    ),
    "twelve counts": Case(
        {"x": "Gamma(1, rate=0.02)", "n": {"formula": "Poisson(x)", "data": COUNTS.tolist()}},
        {},
        _run_counts,
        _integrate_counts,
    ),
    "bioassay": Case(
        {"a": "Normal(0, 5)", "x": "Normal(10, 10)"}
        | {f"d{i}": f"Binomial(5, logistic(a + x * {dose}))" for i, dose in enumerate(DOSES)},
        {f"d{i}": int(deaths) for i, deaths in enumerate(DEATHS)},
        _run_bioassay,
        _integrate_bioassay,
    ),
    "ten pumps": Case(
        {"x": "Gamma(1, rate=1)", "b": "Gamma(1, rate=1)"}
        | {f"r{i}": "Gamma(x, rate=b)" for i in range(len(HOURS))}
        | {f"f{i}": f"Poisson(r{i} * {hours})" for i, hours in enumerate(HOURS)},
        {f"f{i}": int(failures) for i, failures in enumerate(FAILURES)},
        _run_pumps,
        _integrate_pumps,
    ),
}
