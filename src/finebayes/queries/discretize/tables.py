"""Conditional tables, by integrating over the inside of each parent's state."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from finebayes.analysis.likelihood import Interval, NoClosedFormError, build_log_probability
from finebayes.engines.sampling.evaluator import Frame, compile_formula
from finebayes.engines.sampling.sobol import REPLICATES, Sobol, to_fractions, to_normal_scores
from finebayes.expressions.evaluate import Evaluator
from finebayes.expressions.tree import Expr, Name
from finebayes.queries.discretize.axis import Axis

_EVALUATIONS_PER_TABLE = 2e6
"""Keeps one table to a fraction of a second. The points for each row are within the following limits."""
_MIN_POINTS, _MAX_POINTS = 16, 4096
_BLOCK_POINTS = 1 << 16
_LOW, _HIGH = Name(" low"), Name(" high")


def integrate_table(formula: Expr, parents: Mapping[str, Axis], node_axis: Axis) -> np.ndarray:
    """Return (*parent state counts, state_count). A row where `formula` is always undefined is uniform."""
    edges = np.array([-np.inf, *node_axis.cuts, np.inf])
    rows = []
    if (log_probability := _build_interval_routine(formula)) is not None:
        lows, highs = edges[:-1, np.newaxis], edges[1:, np.newaxis]
        for frame, weights in generate_frames(parents, 0, len(node_axis)):
            logs = [log_probability(_set_interval(frame, *ends)) for ends in zip(lows, highs, strict=True)]
            rows.append(np.transpose([_sum_weighted(log, weights) for log in logs]))
    else:
        routine, slots = compile_formula(formula, exact=True)
        for frame, weights in generate_frames(parents, slots, 1):
            values = np.broadcast_to(routine(frame), frame.size).reshape(weights.shape)
            cells = (
                node_axis.cuts.searchsorted(values) + len(node_axis) * np.arange(len(weights))[:, np.newaxis]
            )
            sums = np.bincount(
                cells.ravel(), (weights * ~np.isnan(values)).ravel(), len(weights) * len(node_axis)
            )
            rows.append(sums.reshape(-1, len(node_axis)))
    return normalize_rows(np.concatenate(rows).reshape(*map(len, parents.values()), len(node_axis)))


def compute_exact_masses(formula: Expr, lows: np.ndarray, highs: np.ndarray) -> np.ndarray | None:
    """Return the probability of each range, or None unless `formula` has no parents and a closed form."""
    if formula.names or (log_probability := _build_interval_routine(formula)) is None:
        return None
    frame = Frame(np.empty((0, len(lows))), np.random.default_rng(0))
    return np.exp(log_probability(_set_interval(frame, lows, highs)))


def compute_log_mean(logs: Sequence[Expr], parents: Mapping[str, Axis]) -> np.ndarray:
    """Return the log of the mean of exp(sum(`logs`)) inside each joint state of `parents`."""
    routines, blocks = [compile_formula(log)[0] for log in logs], []
    for frame, weights in generate_frames(parents, 0, len(routines)):
        total = np.broadcast_to(sum(routine(frame) for routine in routines), frame.size)
        total = np.fmax(total, -np.inf).reshape(weights.shape)
        maximum = np.maximum(total.max(axis=1), -1e300)
        blocks.append(
            maximum + np.log((weights * np.exp(total - maximum[:, np.newaxis])).sum(1) / weights.sum(1))
        )
    return np.concatenate(blocks).reshape(tuple(map(len, parents.values())))


def normalize_rows(weights: np.ndarray) -> np.ndarray:
    weights = weights + ~(weights.sum(axis=-1, keepdims=True) > 0)
    return weights / weights.sum(axis=-1, keepdims=True)


def generate_frames(parents: Mapping[str, Axis], slots: int, cost: int) -> Iterator[tuple[Frame, np.ndarray]]:
    """Yield blocks of Sobol points in the parents' joint states, with weights (row_count, point_count)."""
    shape = tuple(map(len, parents.values()))
    count, dimensions = math.prod(shape), len(parents) + slots
    size = 1
    if slots or not all(axis.is_pointwise for axis in parents.values()):
        size = 2 ** int(
            math.log2(min(max(_EVALUATIONS_PER_TABLE / (count * cost), _MIN_POINTS), _MAX_POINTS))
        )
    rng = np.random.default_rng(0)
    sobol, bits = Sobol(dimensions + 1, rng), np.empty((dimensions + 1, size * REPLICATES), np.uint32)
    sobol.fill(bits, 0, sobol.draw_shift())
    u, scores = (
        x.reshape(len(x), size, REPLICATES).transpose(0, 2, 1)
        for x in (to_fractions(bits), to_normal_scores(bits))
    )
    for first in range(0, count, step := max(_BLOCK_POINTS // size, 1)):
        rows = np.arange(first, min(first + step, count))
        replicate = rng.integers(REPLICATES, size=len(rows))  # so that the rows' errors average out
        frame = Frame(scores[len(parents) : dimensions, replicate].reshape(slots, len(rows) * size), rng)
        weights = np.ones((len(rows), size))
        for i, (name, axis) in enumerate(parents.items()):
            states = rows // math.prod(shape[i + 1 :]) % shape[i]
            values, factor = axis.draw_values(states[:, np.newaxis], u[i, replicate])
            frame[name], weights = values.ravel(), weights * factor
        yield frame, weights


def _build_interval_routine(formula: Expr) -> Evaluator | None:
    """Compile a range's log probability, which is smoother than counting draws, if it has a closed form."""
    try:
        return (
            compile_formula(build_log_probability(formula, Interval(_LOW, _HIGH, includes_low=False)))[0]
            if formula.is_random
            else None
        )
    except NoClosedFormError:
        return None


def _set_interval(frame: Frame, low: np.ndarray, high: np.ndarray) -> Frame:
    frame[_LOW.id], frame[_HIGH.id] = low, high
    return frame


def _sum_weighted(log: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (np.broadcast_to(np.fmax(np.exp(log), 0.0), weights.size).reshape(weights.shape) * weights).sum(
        axis=1
    )
