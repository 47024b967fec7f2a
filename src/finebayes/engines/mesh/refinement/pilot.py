"""Initial size functions, from a small stratified forward sample whose tails are mostly stretched."""

from collections.abc import Iterable, Mapping
from functools import cache, cached_property

import numpy as np
from scipy import special

from finebayes.distributions.numerics import clip, replace_nan
from finebayes.engines.mesh.grid.coordinates import IDENTITY, LARGEST
from finebayes.engines.mesh.program import Kind, Unknown, has_kinks, list_ancestors
from finebayes.engines.mesh.refinement.outliers import MIN_DRAW_COUNT, list_outliers
from finebayes.engines.mesh.refinement.size_function import (
    MeshSizeFunction,
    choose_coordinate,
    get_mesh_limits,
)
from finebayes.expressions.calculus import differentiate
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.signatures import CATEGORICAL
from finebayes.expressions.tree import Draw, Expr

_PLAIN_COUNT, _DRAW_COUNT = 64, 256
"""The number of draws that are not stretched, and of all draws."""
_STRETCH = 2.5
"""The factor on the other draws' normal scores, which then reach about 7."""
_COLUMN_COUNT = 127
"""The number of independent permutations: a prime, so that repeated structures do not share one."""
ROOT_SCORE = 6.5
"""The normal score up to which the first mesh of a root extends."""
_ROOT_SCORES = np.linspace(-ROOT_SCORE, ROOT_SCORE, 27)
_FAR_SCORES = np.concatenate([[-37, -26, -18, -13, -9.5], _ROOT_SCORES, [9.5, 13, 18, 26, 37]])
_SLICE_COUNT = 24
_WEIGHT_WITHOUT_SPREAD = 1e25
"""If a target is constant but for its jumps, they count down to a probability of about 1e-30."""
_MIN_FAR_DISTANCE = 1e3
"""In standard deviations. A value beyond the pilot's range has probability below 1e-12, so a nearer one
adds less than 1e-6 to the variance."""
_MIN_FORCED_PROBABILITY = 1e-35
"""A less probable state cannot be told from an unused Dirac state."""


@cache
def _build_scores() -> np.ndarray:
    """Return stratified normal scores, (column, draw), shuffled within the plain and the stretched draws."""
    rng = np.random.default_rng(0)
    strata = (
        special.ndtri((np.arange(count) + 0.5) / count)
        for count in (_PLAIN_COUNT, _DRAW_COUNT - _PLAIN_COUNT)
    )
    return np.hstack([rng.permuted(np.tile(scores, (_COLUMN_COUNT, 1)), axis=1) for scores in strata])


class Pilot:
    """A small forward sample, drawn on demand.

    Parameters
    ----------
    reach
        The factor by which the tails are stretched further.
    with_outliers
        Whether some draws are replaced by the values of rare branches, so that descendants cover them.
    """

    def __init__(
        self, unknowns: Mapping[str, Unknown], reach: float = 1.0, *, with_outliers: bool = False
    ) -> None:
        self.unknowns, self.reach, self.with_outliers = unknowns, reach, with_outliers
        self.with_jumps: set[str] = set()
        """The variables that have been given an outlier, and their descendants."""
        self.draws: dict[str, np.ndarray] = {}
        self._column = 0

    @cached_property
    def stretch(self) -> np.ndarray:
        return np.where(np.arange(_DRAW_COUNT) < _PLAIN_COUNT, 1.0, _STRETCH * self.reach)

    def draw_from_marginal(self, name: str, values: np.ndarray, masses: np.ndarray) -> None:
        """Take an unknown's draws from a marginal that is already known."""
        exponents = 1 / self.stretch[[0, -1], None] ** 2
        below = (np.abs(masses) ** exponents).cumsum(axis=1)
        levels = special.ndtr(self._take_scores())
        plain, stretched = (row.searchsorted(levels * row[-1]) for row in below)
        self.draws[name] = values[np.concatenate([plain[:_PLAIN_COUNT], stretched[_PLAIN_COUNT:]])]

    def build_size_function(self, unknown: Unknown) -> MeshSizeFunction:
        outcome = unknown.parts[0].outcome if len(unknown.parts) == 1 else None
        if not unknown.parents and isinstance(outcome, Draw):
            scores = _FAR_SCORES if unknown.is_evidence_ancestor else _ROOT_SCORES * self.reach
            x = outcome.family.approximate_quantile(scores, *(evaluate(arg, {}) for arg in outcome.args))
            middles = np.abs(scores[1:] + scores[:-1]) / 2
            shares = np.maximum(np.exp(-0.08 * middles**2) * 0.5, 0.06 * (middles > 7))
            if (
                unknown.kind is Kind.REAL
            ):  # quantiles cluster at a smooth end, where the density needs no cells
                ends = np.logical_and(unknown.smooth_ends, np.isfinite(unknown.range[:2]))
                widths, crowded = x[1:] - x[:-1], np.where(scores[1:] <= 0, *ends)
                shares = np.where(crowded, np.fmin(shares, 0.5 * widths / widths[len(widths) // 2]), shares)
        else:
            x = np.sort(self._draw_ancestors([unknown.name])[unknown.name])
            low, high, integer = unknown.range  # a draw at an end of the support is a point mass
            x = x[(x > low - integer) & (x < high + integer) & (np.abs(x) < LARGEST)]
            x = x[np.concatenate([[True], x[1:] > x[:-1]])] if len(x) else x
            if len(x) > _SLICE_COUNT:
                x = x[np.linspace(0, len(x) - 1, _SLICE_COUNT + 1).astype(int)]
            scores = 2 * special.ndtri(np.linspace(0.002, 0.998, len(x)))
            shares = np.ones(max(len(x) - 1, 0))
        return _build_from_quantiles(unknown, x, scores, shares)

    def compute_jump_weight(self, target: Expr) -> float:
        """Return the greatest squared distance of a target's outliers from its bulk, in variances."""
        values = evaluate(target, self._draw_ancestors(target.names))
        if self.with_jumps.isdisjoint(target.names):
            return 1.0
        ordinary = values[:_PLAIN_COUNT][np.isfinite(values[:_PLAIN_COUNT])]
        if not len(ordinary):
            return 1.0
        distance = np.abs(values[np.isfinite(values)] - np.median(ordinary)).max()
        spread = _estimate_spread(values) or ordinary.std()
        return (
            float(max(distance / spread, 1.0) ** 2) if spread else _WEIGHT_WITHOUT_SPREAD if distance else 1.0
        )

    def estimate_maximum(self, name: str) -> float:
        """Return a value that an unknown exceeds with a probability of about 1e-12."""
        return float(np.nanmax(self._draw_ancestors([name])[name]))

    def compute_noise_ratio(self, draw: Draw) -> float:
        """Return a draw's conditional spread, relative to the spread of its centre."""
        centre, spread = self._compute_centre_and_spread(draw, self._draw_ancestors(draw.names))
        return float(np.sort(spread[:_PLAIN_COUNT])[_PLAIN_COUNT // 2] / _estimate_spread(centre))

    def are_parallel(self, first: Expr, second: Expr, names: tuple[str, str]) -> bool:
        """Whether two formulas have the same level curves in the plane of two unknowns."""
        at = self._draw_ancestors(first.names | second.names)
        (a, b), (c, d) = (
            [evaluate(differentiate(expr, name), at) for name in names] for expr in (first, second)
        )
        return bool(np.mean(np.abs(a * d - b * c) < 1e-3 * np.abs(a * d)) > 0.5)

    def list_lattice_parents(self, unknown: Unknown) -> list[str]:
        """List the integer parents whose unit steps are visible in a real unknown's density."""
        parents = []
        for name in unknown.parents:
            if self.unknowns[name].kind is Kind.INTEGER and not self.unknowns[name].is_enumerated:
                at = self._draw_ancestors(unknown.parents)
                for part in unknown.parts:
                    centre, spread = self._compute_centre_and_spread(part.outcome, at)
                    moved, _ = self._compute_centre_and_spread(part.outcome, {**at, name: at[name] + 1})
                    if (np.abs(moved - centre) > spread)[:_PLAIN_COUNT].mean() > 0.1:
                        parents.append(name)
        return parents

    def _compute_centre_and_spread(
        self, outcome: Expr, at: Mapping[str, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        zeros = np.zeros(_DRAW_COUNT)
        if isinstance(outcome, Draw):
            parameters = [evaluate(arg, at) for arg in outcome.args]
            low, centre, high = (
                outcome.family.approximate_quantile(np.array([[-1.0], [0], [1]]), *parameters) + zeros
            )
            return centre, np.minimum(centre - low, high - centre)
        real = (name for name in outcome.names if self.unknowns[name].kind is Kind.REAL)
        spreads = (
            np.abs(evaluate(differentiate(outcome, name), at)) * _estimate_spread(at[name]) / 2
            for name in real
        )
        return evaluate(outcome, at) + zeros, sum(spreads, zeros)

    def _take_scores(self) -> np.ndarray:
        self._column += 1
        return _build_scores()[self._column % _COLUMN_COUNT]

    def _draw_ancestors(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        missing = [name for name in sorted(names) if name not in self.draws]
        for name in list_ancestors(self.unknowns, missing, self.draws):
            self.draws[name] = self._draw_unknown(self.unknowns[name])
            if not self.with_jumps.isdisjoint(self.unknowns[name].parents):
                self.with_jumps.add(name)
        return self.draws

    def _draw_unknown(self, unknown: Unknown) -> np.ndarray:
        if unknown.defining_formula is not None:
            return np.asarray(
                evaluate(unknown.defining_formula, self._draw_ancestors(unknown.defining_formula.names))
            )
        if unknown.shared_with:
            ranks = self._take_scores() + 20 * (self.stretch > 1)
            return self._draw_ancestors([unknown.shared_with])[unknown.shared_with][ranks.argsort()]
        at = {name: self.draws[name] for name in unknown.parents}
        if unknown.column is not None and unknown.values is not None:
            return np.random.default_rng(0).choice(unknown.values, _DRAW_COUNT)
        if unknown.table is not None:
            rows = unknown.table[tuple(replace_nan(column).astype(int) for column in at.values())]
            return self._draw_options(unknown, rows).astype(float)
        values = [self._draw_outcome(unknown, part.outcome, at) for part in unknown.parts]
        if len(values) == 1:
            drawn, counts = values[0], [_DRAW_COUNT]
        else:
            probabilities = np.stack(
                [evaluate(part.guard, at) + np.zeros(_DRAW_COUNT) for part in unknown.parts], axis=1
            )
            picks = self._draw_options(unknown, probabilities)
            drawn = np.stack(values)[picks, np.arange(_DRAW_COUNT)]
            counts = np.bincount(picks, minlength=len(values)).tolist()
        if self.with_outliers and (unknown.parents or len(values) > 1):
            drawn = self._add_outliers(unknown, drawn, counts, at)
        if (
            unknown.is_evidence_ancestor and unknown.kind is not Kind.FINITE
        ):  # an observation may have narrowed its range
            low, high, _ = unknown.range
            mirrored = np.where(
                drawn < low, low + _estimate_spread(drawn) * np.abs(self._take_scores()), drawn
            )
            drawn = np.clip(
                np.where(
                    drawn > high, high - _estimate_spread(drawn) * np.abs(self._take_scores()), mirrored
                ),
                low,
                high,
            )
        return drawn

    def _add_outliers(
        self, unknown: Unknown, drawn: np.ndarray, counts: list[int], at: Mapping[str, np.ndarray]
    ) -> np.ndarray:
        """Replace some stretched draws by the possible values that lie outside the range of the draws."""
        supports = {name: self.unknowns[name].range for name in at}
        near: list[float] = []
        far: list[float] = []
        for part, count in zip(unknown.parts, counts, strict=True):
            part_near, part_far = list_outliers(part, count, at, supports)
            near, far = near + part_near + self._try_undrawn_values(unknown, part.outcome, at), far + part_far
        is_condition = unknown.values is not None and len(unknown.values) == 2
        if is_condition and any(part.cuts or part.curves for part in unknown.parts):
            near += unknown.range[:2]
        if not near and not far:
            return drawn
        low, high = np.fmin.reduce(drawn), np.fmax.reduce(drawn)
        margin = _MIN_FAR_DISTANCE * _estimate_spread(drawn)
        values = np.clip(
            [*near, *(x for x in far if not low - margin <= x <= high + margin)], *unknown.range[:2]
        )
        values = np.round(values) if unknown.range.integer else values
        values = np.unique(values[~((values >= low) & (values <= high))])
        if not len(values) and not (
            is_condition and np.bincount(drawn > low, minlength=2).min() < MIN_DRAW_COUNT
        ):
            return drawn
        return self._insert_values(unknown, drawn, values[[0, -1]] if len(values) > 2 else values)

    def _try_undrawn_values(
        self, unknown: Unknown, outcome: Expr, at: Mapping[str, np.ndarray]
    ) -> list[float]:
        """Return the extremes of a piecewise outcome at the values of finite parents that no draw took."""
        extremes: list[float] = []
        for name in sorted(outcome.names) if unknown.values is None else ():
            values = self.unknowns[name].values
            if (
                values is not None
                and len(values) > 2
                and len(undrawn := np.setdiff1d(values, at[name]))
                and has_kinks(outcome)
            ):
                drawn = self._draw_outcome(unknown, outcome, {**at, name: np.resize(undrawn, _DRAW_COUNT)})
                extremes += [np.fmin.reduce(drawn), np.fmax.reduce(drawn)]
        return [value for value in extremes if np.isfinite(value)]

    def _insert_values(self, unknown: Unknown, drawn: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Insert each value twice: where other variables insert theirs, and on its own."""
        self.with_jumps.add(unknown.name)
        ranks = np.arange(len(values))
        drawn = drawn.copy()
        drawn[_PLAIN_COUNT + (ranks + 7 * len(self.with_jumps)) % (_DRAW_COUNT - _PLAIN_COUNT)] = values
        drawn[_PLAIN_COUNT + ranks % (_DRAW_COUNT - _PLAIN_COUNT)] = values
        return drawn

    def _draw_outcome(self, unknown: Unknown, outcome: Expr, at: dict[str, np.ndarray]) -> np.ndarray:
        if not isinstance(outcome, Draw):
            return evaluate(outcome, at) + np.zeros(_DRAW_COUNT)
        parameters = [evaluate(arg, at) for arg in outcome.args]
        if unknown.values is not None and outcome.family.integer:
            logs = outcome.family.logpdf(unknown.values[:, None], *parameters)
            return unknown.values[self._draw_options(unknown, np.exp(logs).T)]
        drawn = outcome.family.approximate_quantile(
            clip(self._take_scores() * self.stretch, -38, 38), *parameters
        )
        return np.asarray(np.round(drawn) if outcome.family.integer else drawn)

    def _draw_options(self, unknown: Unknown, probabilities: np.ndarray) -> np.ndarray:
        """Draw option indices from probabilities of shape ([draw,] option), flattened if stretched."""
        below = (np.fmax(probabilities, 0) ** (1 / self.stretch[:, None] ** 2)).cumsum(axis=1)
        picks = (below[:, :-1] < special.ndtr(self._take_scores())[:, None] * below[:, -1:]).sum(axis=1)
        # A draw of a count has a smooth tail, which the meshes cover by extrapolation.
        if self.with_outliers and (
            probabilities.shape[-1] == 2 or unknown.table is not None or _is_categorical(unknown)
        ):
            is_possible = np.fmax.reduce(np.atleast_2d(probabilities)) > _MIN_FORCED_PROBABILITY
            is_rare = np.bincount(picks, minlength=probabilities.shape[-1]) < 3 * MIN_DRAW_COUNT
            if len(unknown.parts) < 2 and (is_possible & is_rare).any():
                return self._insert_values(unknown, picks, np.flatnonzero(is_possible & is_rare))
        return np.asarray(picks)


def _is_categorical(unknown: Unknown) -> bool:
    return any(
        isinstance(part.outcome, Draw) and part.outcome.family == CATEGORICAL for part in unknown.parts
    )


def _estimate_spread(draws: np.ndarray) -> float:
    """Return about one standard deviation of the plain draws, from their quartiles."""
    ordered = np.sort(draws[:_PLAIN_COUNT])
    return float(replace_nan(ordered[3 * _PLAIN_COUNT // 4] - ordered[_PLAIN_COUNT // 4])) / 1.35


def _build_from_quantiles(
    unknown: Unknown, x: np.ndarray, scores: np.ndarray, shares: np.ndarray
) -> MeshSizeFunction:
    """`x` holds increasing quantiles at about these normal scores, and `shares` the share of the cells
    between them.
    """
    half = 0.5 * (unknown.kind is Kind.INTEGER)
    first, last = max(unknown.range.low - half, -LARGEST), min(unknown.range.high + half, LARGEST)
    inner = x[(x > first) & (x < last)]
    if len(inner) < 4 or inner[0] == inner[-1]:
        x, scores, shares = _choose_fallback_range(x, first, last), np.linspace(-3, 3, 9), np.ones(8)
        inner = x[1:-1]
    quartiles = np.interp((-0.67, 0, 0.67), scores, clip(x, first, last))
    coordinate = choose_coordinate(unknown, inner[0], inner[-1], quartiles)
    low, high = get_mesh_limits(unknown, coordinate)
    u = coordinate.to_u(clip(x, low, high))
    margin = 0.06 * (u[-1] - u[0]) if unknown.parents or unknown.defining_formula else 0.0
    margin = margin if coordinate == IDENTITY else min(margin, 0.7)
    x = clip(
        np.concatenate(
            [[coordinate.to_x(u[0] - margin) - half], x, [coordinate.to_x(u[-1] + margin) + half]]
        ),
        low,
        high,
    )
    # A support that ends nearby is covered whole.
    if unknown.smooth_ends[0] and x[0] - low < x[-1] - x[0]:
        x[0] = low
    if unknown.smooth_ends[1] and high - x[-1] < x[-1] - x[0]:
        x[-1] = high
    tails = special.ndtr(-np.abs(scores))
    masses = np.concatenate(
        [tails[:1], np.maximum(np.abs(tails[1:] - tails[:-1]), 0.1 * tails[1:]), tails[-1:]]
    )
    wide = x[1:] > x[:-1]
    widths = np.diff(coordinate.to_u(x))[wide]
    shares = np.concatenate([[0.0], shares, [0.0]])[wide] + 0.03 * widths / widths.sum()
    return MeshSizeFunction(
        np.append(x[:-1][wide], x[-1]), masses[wide] / masses[wide].sum(), shares / shares.sum(), coordinate
    )


def _choose_fallback_range(x: np.ndarray, first: float, last: float) -> np.ndarray:
    """Return an initial range for when almost no draw lies inside the support."""
    x = x[np.abs(x) < LARGEST]
    middle = float(np.clip(np.median(x), first, last)) if len(x) else min(max(0.0, first), last)
    width = (float(np.ptp(x)) if len(x) else 0.0) or abs(middle) or 1.0
    return np.linspace(max(first, middle - width), min(last, middle + width), 9)
