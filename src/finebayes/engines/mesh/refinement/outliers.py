"""Bound, by interval arithmetic, the values of a variable that the pilot sample is too small to contain.

A branch of probability 1e-10 still dominates the variance if its value is 1e6 standard deviations away,
and an iteration cannot detect it unless the first mesh covers that value.
"""

import math
from collections.abc import Mapping
from itertools import product

import numpy as np

from finebayes.engines.mesh.program import Part, has_kinks
from finebayes.expressions.algebra import count_occurrences
from finebayes.expressions.branches import Branch, combine_guards, split_branches
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.intervals import Range
from finebayes.expressions.ranges import compute_range, narrow_ranges
from finebayes.expressions.tree import Call, Draw, Expr

MIN_DRAW_COUNT = 4
"""A branch or a value with fewer pilot draws than this counts as rare."""
_SCORES = np.array([-3.0, 3.0])
_MIN_EXCESS, _MIN_EXCESS_IF_OVERESTIMATED = 3.0, 1e3
"""A term has a spike if its enclosure is this many times wider than its sampled range.

Interval arithmetic is exact for a term that reads its variable once, and overestimates otherwise.
"""


def list_outliers(
    part: Part, draw_count: int, draws: Mapping[str, np.ndarray], supports: Mapping[str, Range]
) -> tuple[list[float], list[float]]:
    """List the extreme values of the part's rare branches and spikes.

    Parameters
    ----------
    draw_count
        How many pilot draws took this part.
    draws, supports
        The pilot draws and the supports of its parents.

    Returns
    -------
    tuple
        The values reached within the range of the parents' draws, and those reached only beyond it.
    """
    rare = (
        [Branch(part.guard, part.outcome)]
        if draw_count < MIN_DRAW_COUNT
        else _list_rare_branches(part, draws)
    )
    if not rare and not part.curves:
        return [], []
    box = {name: _compute_hull(column, supports[name]) for name, column in draws.items()}
    near: list[float] = []
    far: list[float] = []
    if _has_spike(part, draws, box):
        near += _enclose(part.outcome, box)
    if part.curves:
        wide = box | {each.name: _widen_hull(draws[each.name], supports[each.name]) for each in part.curves}
        far += _enclose(part.outcome, wide) if _has_spike(part, draws, wide) else []
    for guard, outcome in rare:
        if compute_range(guard, box).high > 0:
            near += _enclose(outcome, narrow_ranges(box, guard, True))
            continue
        wide = box | {name: _widen_hull(draws[name], supports[name]) for name in guard.names}
        if compute_range(guard, wide).high > 0:
            far += _enclose(outcome, narrow_ranges(wide, guard, True))
    return near, far


def _list_rare_branches(part: Part, draws: Mapping[str, np.ndarray]) -> list[Branch]:
    """List the choices within a draw's parameters that few pilot draws took."""
    draw = part.outcome
    if not (isinstance(draw, Draw) and part.cuts and has_kinks(draw)):
        return []
    cut_names = {name for cut in part.cuts for name in cut.expr.names}
    return [
        Branch(combine_guards(part.guard, guard), Draw(draw.family, parameters.args))
        for guard, parameters in split_branches(Call("of", draw.args), cut_names)
        if guard.names and np.count_nonzero(evaluate(guard, draws) > 0) < MIN_DRAW_COUNT
    ]


def _has_spike(part: Part, draws: Mapping[str, np.ndarray], box: Mapping[str, Range]) -> bool:
    for curve in part.curves:
        for term in (term for term in curve.terms if term.names <= draws.keys()):
            low, high, _ = compute_range(term, box)
            values = evaluate(term, draws)
            excess = _MIN_EXCESS if count_occurrences(term)[curve.name] == 1 else _MIN_EXCESS_IF_OVERESTIMATED
            if excess * (np.fmax.reduce(values) - np.fmin.reduce(values)) < high - low < math.inf:
                return True
    return False


def _enclose(outcome: Expr, box: Mapping[str, Range]) -> list[float]:
    """Return the finite ends of a formula's range, or of the bulk of a draw."""
    if isinstance(outcome, Draw):
        corners = np.array(list(product(*(compute_range(arg, box)[:2] for arg in outcome.args))))
        values = outcome.family.approximate_quantile(_SCORES[:, None], *corners.T)
    else:
        values = np.array(compute_range(outcome, box)[:2])
    values = values[np.isfinite(values)]
    return [float(values.min()), float(values.max())] if len(values) else []


def _compute_hull(draws: np.ndarray, support: Range) -> Range:
    low, high = float(np.fmin.reduce(draws)), float(np.fmax.reduce(draws))
    return Range(low, high, support.integer) if low <= high else support


def _widen_hull(draws: np.ndarray, support: Range) -> Range:
    """Double the hull in an arcsinh coordinate, which is logarithmic in heavy tails."""
    ordered = np.sort(draws[~np.isnan(draws)])
    if not len(ordered):
        return support
    # Most draws are stretched, so these levels are about the quartiles of the distribution.
    low, first, median, third, high = ordered[
        (np.array([0, 0.4, 0.5, 0.6, 1]) * (len(ordered) - 1)).astype(int)
    ]
    scale = 1.5 * (third - first)
    if not 0 < scale < math.inf:
        return support
    low, high = median + scale * np.sinh(2 * np.arcsinh((np.array([low, high]) - median) / scale))
    return Range(float(max(low, support.low)), float(min(high, support.high)))
