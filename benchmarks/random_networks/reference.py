"""The reference result of a case, with its sampling error, and the error of a posterior against it."""

import hashlib
import json
import math
from dataclasses import asdict
from pathlib import Path

import numpy as np

from .simulate import get_states, iterate_sobol_simulations, simulate_random

CACHE = Path.home() / ".cache/finebayes/random-networks"
REPLICATE_COUNT, BLOCK_SIZE = 12, 2**14
LEVELS = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)
RELATIVE_ERROR_FACTOR = 10
"""Relative errors may be this many times tol."""


def get_reference(case, block_count=1, cache=None):
    """Return rows of [node, quantity, argument, value, margin], from `block_count` blocks per replicate.

    The margin is four standard errors. `cache` is an optional directory in which results are stored.
    """
    if cache is None:
        return compute_reference(case, block_count)
    path = cache / f"{hashlib.sha256(json.dumps(asdict(case)).encode()).hexdigest()[:20]}-{block_count}.json"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(".part")
        temporary_path.write_text(json.dumps(compute_reference(case, block_count)))
        temporary_path.replace(path)
    return json.loads(path.read_text())


def iterate_quantities(case):
    """Yield (node, quantity, argument): a state, a point of the CDF, or the centre of a moment."""
    pilot = simulate_random(case, 2**13, np.random.default_rng(0))
    for name in case.targets:
        node, x = case.nodes[name], pilot.values[name]
        if states := get_states(node):
            yield from ((name, "state", state) for state in states)
        elif isinstance(node, str) and pilot.evaluate_formula(node).dtype == bool:
            yield from ((name, "state", state) for state in ("false", "true"))
        else:
            centre = float(np.average(x, weights=pilot.weights))
            yield from ((name, moment, centre) for moment in ("mean", "sd"))
            points = np.quantile(x, LEVELS, weights=pilot.weights, method="inverted_cdf")
            # Shift above any point mass, so that rounding error cannot change the CDF.
            yield from ((name, "cdf", float(point + 1e-6 * (1 + abs(point)))) for point in np.unique(points))


def evaluate_integrand(case, x, name, quantity, argument):
    if quantity == "state":
        return x == (get_states(case.nodes[name]) or ["false", "true"]).index(argument)
    return x <= argument if quantity == "cdf" else (x - argument) ** (1 if quantity == "mean" else 2)


def compute_reference(case, block_count):
    quantities = list(iterate_quantities(case))
    sums, totals, squares = np.zeros((REPLICATE_COUNT, len(quantities))), np.zeros(REPLICATE_COUNT), 0.0
    max_terms = np.zeros(len(quantities))
    for replicate in range(REPLICATE_COUNT):
        for simulation in iterate_sobol_simulations(
            case, BLOCK_SIZE, block_count, seed=1000 * block_count + replicate
        ):
            terms = np.array(
                [
                    simulation.weights * evaluate_integrand(case, simulation.values[q[0]], *q)
                    for q in quantities
                ]
            )
            sums[replicate] += terms.sum(axis=1)
            max_terms = np.maximum(max_terms, np.abs(terms).max(axis=1))
            totals[replicate] += simulation.weights.sum()
            squares += simulation.weights @ simulation.weights
    values = sums.sum(0) / totals.sum()
    margins = (
        4 * (sums - np.outer(totals, values)).std(0, ddof=1) / totals.mean() / math.sqrt(REPLICATE_COUNT)
    )
    margins = np.maximum(margins, 5 * max_terms / totals.sum())  # if a few draws dominate
    unsampled_probability = 5 * squares / totals.sum() ** 2  # of an event that no draw hit
    rows = []
    for index, (name, quantity, argument) in enumerate(quantities):
        value, margin = values[index], margins[index]
        if quantity == "mean":
            value += argument
        elif quantity == "sd":
            value = math.sqrt(max(value - values[index - 1] ** 2, 0))
            margin = margin / (2 * value) if value > 1e-9 else 0.0
        else:
            margin += unsampled_probability
        rows.append([name, quantity, argument, float(value), float(margin)])
    margin = 4 * totals.std(ddof=1) / totals.mean() / math.sqrt(REPLICATE_COUNT)
    return [
        *rows,
        ["", "log_evidence", None, math.log(totals.mean() / BLOCK_SIZE / block_count), float(margin)],
    ]


def iterate_errors(posterior, rows):
    """Yield (error less the margin, error, label) for each reference row, scaled to compare with `tol`."""
    sds = {name: value for name, quantity, _, value, _ in rows if quantity == "sd"}
    for name, quantity, argument, expected, margin in rows:
        if quantity == "log_evidence":
            actual, scale = posterior.log_evidence, RELATIVE_ERROR_FACTOR
        elif quantity == "state":
            actual, scale = (
                posterior[name].probs[argument],
                min(1, RELATIVE_ERROR_FACTOR * (expected + margin)),
            )
        elif quantity == "cdf":
            tail = min(expected, 1 - expected)
            actual, scale = (
                posterior[name].cdf(argument),
                min(1, RELATIVE_ERROR_FACTOR * tail) if tail >= 0.01 else 1,
            )
        else:
            actual = posterior[name].mean() if quantity == "mean" else posterior[name].std()
            scale = sds[name] if sds[name] > 1e-9 else 1
        difference = abs(float(actual) - expected) if math.isfinite(actual) else math.inf
        error = difference / scale if expected > margin or quantity != "state" else difference
        yield (
            max(difference - margin, 0) / scale,
            error,
            f"{name} {quantity}: {actual:.6g}, not {expected:.6g}".strip(),
        )
