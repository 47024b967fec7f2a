"""Convert results to data that strict JSON can represent."""

import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from finebayes.errors import QueryError
from finebayes.results.bounds import Bounds
from finebayes.results.credal_set import CredalSet

if TYPE_CHECKING:
    from finebayes.results.marginal import Marginal
    from finebayes.results.posterior import Posterior

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
_MAX_LISTED_VALUES = 24
"""The default number of bins. With more values, the histogram is the shorter description."""
_OMITTED_TAIL = 0.002
"""The mass on each side of a histogram, which would be invisible in a plot."""


def convert_to_json(value: Any) -> Any:
    """Convert tuples to lists, keys to strings, and non-finite floats to "Infinity", "-Infinity" or "NaN"."""
    if isinstance(value, float):
        if math.isfinite(value):
            return float(value)
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, dict):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    return [convert_to_json(item) for item in value] if isinstance(value, list | tuple) else value


def serialize_posterior(posterior: Posterior, bins: int, credal_set: CredalSet | None) -> dict[str, Any]:
    nodes = {name: serialize_marginal(marginal, bins, credal_set) for name, marginal in posterior.items()}
    report = asdict(posterior.report)
    header = {
        **{key: report.pop(key) for key in ("method", "error", "tol")},
        "converged": posterior.converged,
        "log_evidence": posterior.log_evidence,
        "report": report,
        "bounds": credal_set and {"class": credal_set.name, "size": credal_set.size, "note": credal_set.note},
    }
    return convert_to_json(header) | {"nodes": nodes}


def serialize_marginal(marginal: Marginal, bins: int, credal_set: CredalSet | None) -> dict[str, Any]:
    marginal = marginal.without_refinement()
    kind = marginal.kind
    fields = {"kind": kind, "label": marginal.label, "unit": marginal.unit, "observed": marginal.observed}
    if kind == "states" or _has_few_values(marginal, kind):
        fields["probs"] = marginal.probs
    if kind != "states" or marginal.variable.values:
        fields["mean"], fields["sd"] = marginal.mean(), marginal.std()
        fields["quantiles"] = dict(zip(LEVELS, marginal.ppf(LEVELS).tolist(), strict=True))
        fields["histogram"] = _build_histogram(marginal, kind, bins)
    if kind == "mixed":
        fields["atoms"] = np.transpose(marginal.atoms()).tolist()
    if credal_set:
        fields["bounds"] = _serialize_bounds(Bounds(marginal, credal_set), fields)
    return convert_to_json(fields)


def _has_few_values(marginal: Marginal, kind: str) -> bool:
    if kind not in ("integer", "points"):
        return False
    try:
        return len(marginal.atoms()[0]) <= _MAX_LISTED_VALUES
    except QueryError:  # too many to list
        return False


def _serialize_bounds(bounds: Bounds, fields: dict[str, Any]) -> dict[str, Any]:
    bound_fields: dict[str, Any] = {"probs": bounds.probs} if "probs" in fields else {}
    if "mean" in fields:
        bound_fields["mean"] = bounds.mean()
        bound_fields["quantiles"] = dict(zip(LEVELS, np.transpose(bounds.ppf(LEVELS)).tolist(), strict=True))
    return bound_fields


def _build_histogram(marginal: Marginal, kind: str, bins: int) -> dict[str, list[float]]:
    """Return equal-width bins over the central range, without a mixed node's point masses."""
    low, p10, p90, high = marginal.ppf([_OMITTED_TAIL, 0.1, 0.9, 1 - _OMITTED_TAIL]).tolist()
    if p10 < p90:  # a heavy tail must not squeeze the bulk into one bin
        low, high = max(low, p10 - 2.5 * (p90 - p10)), min(high, p90 + 2.5 * (p90 - p10))
    if not math.isfinite(high - low):
        return {"edges": [], "masses": []}
    if kind == "integer":
        width = math.ceil((high - low + 1) / bins)
        edges = (
            math.floor(low) - 0.5 + width * np.arange(math.ceil((high - math.floor(low) + 1) / width) + 1.0)
        )
    else:
        edges = np.linspace(low, high, bins + 1) if low < high else np.array([low - 0.5, low + 0.5])
    cuts = np.append(np.nextafter(edges[0], -math.inf), edges[1:])  # the first bin includes its left edge
    masses = np.diff(marginal.cdf(cuts))
    if kind == "mixed":
        values, weights = marginal.atoms()
        masses -= np.diff(np.append(0.0, weights.cumsum())[values.searchsorted(cuts, side="right")])
    return {"edges": edges.tolist(), "masses": np.maximum(masses, 0.0).tolist()}
