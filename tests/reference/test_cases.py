"""The reference cases in `cases`, whose answers come from closed forms, quadrature and enumeration."""

import json
import math
import warnings
from pathlib import Path

import pytest

import finebayes as fb

CASES = Path(__file__).parent / "cases"
RUNS = [
    ("core", "mesh", 1e-5),
    ("core", "flat", 1e-2),
    *((group, "auto", 1e-4) for group in ("core", "hard", "robust", "bounds", "refuse")),
    *((group, "auto", 1e-3) for group in ("numerics", "parameters")),
    ("wide", "auto", 3e-3),
    ("files", "auto", 1e-8),
]
RELATIVE = 10  # tails, densities and the evidence may be off by this many times tol


def list_parameters():
    for group, method, tol in RUNS:
        for case in json.loads((CASES / group / "cases.json").read_text(encoding="utf-8")):
            yield pytest.param(CASES / group / case["file"], case, method, tol, id=f"{case['name']}-{method}")


def list_quantities(marginal, expected, is_sampled):
    """Yield (label, actual, expected, the error that tol=1 allows)."""
    sd = expected.get("sd") or 1.0

    def get_scale(probability):
        return min(1.0, RELATIVE * probability) if probability > 1e-12 else 1.0

    for name, function in (("mean", marginal.mean), ("sd", marginal.std)):
        if name in expected:
            yield name, function(), expected[name], sd
    if expected.get("no_mean"):
        yield "has a mean", math.isfinite(marginal.mean()), False, 0.0
    for x, p in expected.get("cdf", []):
        yield f"cdf({x})", marginal.cdf(x), p, 1.0
    for x, p in expected.get("tail", []):
        yield f"sf({x})", marginal.sf(x), p, get_scale(p)
    for x, density in [] if is_sampled else expected.get("pdf", []):
        yield f"pdf({x})", marginal.pdf(x), density, RELATIVE * density
    for state, p in expected.get("probs", {}).items():
        yield f"P({state})", marginal.probs[state], p, get_scale(p)
    if arguments := dict(expected.get("breakdown", {})):
        k = arguments.pop("k")
        yield "breakdown", marginal.breakdown(**arguments), k, RELATIVE * k
    if "bounds" in expected:
        for label, actual, pair, scale in list_bounds(marginal, expected["bounds"], sd):
            yield from ((f"bound on {label}", actual[end], pair[end], scale) for end in (0, 1))


def list_bounds(marginal, expected, sd):
    classes = ("k", "contamination", "variation", "bounded")
    bounds = marginal.bounds(**{name: expected[name] for name in classes if name in expected})
    yield from (
        (f"P({state})", bounds.probs[state], pair, 1.0) for state, pair in expected.get("probs", {}).items()
    )
    yield from ((f"cdf({x})", bounds.cdf(x), pair, 1.0) for x, *pair in expected.get("cdf", []))
    yield from ((f"ppf({q})", bounds.ppf(q), pair, RELATIVE * sd) for q, *pair in expected.get("ppf", []))
    for name, scale in (("mean", sd), ("var", RELATIVE * sd * sd)):
        if name in expected:
            yield name, getattr(bounds, name)(), expected[name], scale


def run_case(path, case, method, tol):
    expected = case.get("expect", {})
    tails = [p for node in expected.values() for _, p in node.get("tail", [])]
    with warnings.catch_warnings(action="ignore", category=fb.ConvergenceWarning):
        return fb.load(path).infer(
            case.get("evidence"),
            targets=list(expected) or None,
            tol=tol,
            tail=min(tails, default=1e-2),
            method=case.get("method", method),
            scenario=case.get("scenario"),
            seconds=600,
        )


@pytest.mark.parametrize(("path", "case", "method", "tol"), list(list_parameters()))
def test_reference_case(path, case, method, tol):
    if "error_mentions" in case:
        with pytest.raises(fb.FinebayesError) as raised:
            run_case(path, case, method, tol)
        message = str(raised.value).replace(str(path), "").replace(path.name, "")
        assert [word for word in case["error_mentions"] if word not in message] == []
        return
    try:
        posterior = run_case(path, case, method, tol)
    except fb.FinebayesError:
        assert case.get("optional")  # at the limits of float64, a refusal is an honest answer
        return
    if not posterior.converged:
        assert case.get("optional"), posterior.report.advice
        return
    quantities = [
        (f"{name} {label}", *values)
        for name, expected in case.get("expect", {}).items()
        for label, *values in list_quantities(posterior[name], expected, posterior.method == "sample")
    ]
    quantities += [(code, eval(code, {"result": posterior}), *rest) for code, *rest in case.get("checks", [])]
    if "log_evidence" in case:
        quantities.append(("log_evidence", posterior.log_evidence, case["log_evidence"], RELATIVE))
    for label, actual, expected, scale in quantities:
        assert actual == pytest.approx(expected, rel=0, abs=scale * (tol + case.get("noise", 0.0))), label
