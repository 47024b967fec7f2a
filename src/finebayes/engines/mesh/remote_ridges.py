"""Follow a nonlinear likelihood's ridge or plateau beyond what the meshes resolve.

Under vague priors, v * x / (k + x) fits almost as well at any large v and k of one ratio. That ridge is far
thinner than a cell, and it can dominate a variance with a mass of 1e-9. Each input is therefore moved
outwards in geometric steps, while the others are integrated by Laplace's method.
"""

import math
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from finebayes.engines.mesh.grid.coordinates import IDENTITY, Coordinate, Log, Logit
from finebayes.engines.mesh.program import COUNT, Kind, Likelihood, Program, Unknown, is_plain_root
from finebayes.engines.mesh.refinement.iteration import Iteration
from finebayes.engines.mesh.tables.likelihoods import compute_data_logs
from finebayes.expressions.algebra import is_call
from finebayes.expressions.calculus import differentiate
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.tree import Draw

_MIN_VAGUE_RATIO = 100.0
"""Of a prior's range over the posterior's spread. The meshes themselves cover less."""
_PRIOR_SCORES = np.array([-5.0, 5.0])
_GROWTH, _MAX_STEPS = 1.6, 50
_LAPLACE_ERROR = 3.0
"""The factor by which Laplace's method may overestimate a mass."""
_MAX_NEWTON_STEPS, _MIN_GAIN = 20, 0.02
_STEP_LENGTHS = np.append(0.0, 2.0 ** np.arange(-10, 4))


def list_vague_inputs(current: Iteration) -> list[tuple[str, tuple[str, ...]]]:
    """List each input of a nonlinear likelihood that has a vague prior, with that likelihood's scope."""
    program = current.program
    scopes = dict.fromkeys(each.scope for each in program.likelihoods if _may_level_off(each, program))
    return [
        (name, scope)
        for scope in scopes
        for name in scope
        if program.unknowns[name].kind is Kind.REAL
        and np.ptp(_get_prior_range(program.unknowns[name]))
        > _MIN_VAGUE_RATIO * _compute_quartiles(current, name)[1]
    ]


def compute_plateau_weight(current: Iteration) -> float:
    """Return the largest weight in a variance of mass on a plateau along one input alone, or else 1."""
    unknowns = current.program.unknowns
    return max(
        (
            (np.ptp(_get_prior_range(unknowns[name])) / _compute_quartiles(current, name)[1]) ** 2
            for name, scope in list_vague_inputs(current)
            if sum(unknowns[each].kind is Kind.REAL for each in scope) == 1
        ),
        default=1.0,
    )


def estimate_ridge_errors(current: Iteration, tol: float) -> Iterator[tuple[str, float]]:
    """Yield nodes, each with the relative change of its sd from mass that `current` lacks along a ridge."""
    for name, scope in list_vague_inputs(current):
        ridge = _Ridge(current, name, scope)
        yield current.program.unknowns[name].node, sum(ridge.estimate_error(side, tol) for side in (-1, 1))


def _may_level_off(likelihood: Likelihood, program: Program) -> bool:
    """Whether a location, or a parameter of several inputs, is more than a link function of a linear one."""
    real = {name for name in likelihood.scope if program.unknowns[name].kind is Kind.REAL}
    predictors = (
        arg.args[0] if is_call(arg, "exp", "logistic") else arg
        for _, draw in likelihood.branches
        for index, arg in enumerate(draw.args)
        if len(arg.names & real) > 1 or not index or draw.family.integer  # type: ignore[attr-defined]
    )
    return any(differentiate(each, name).names & real for each in predictors for name in each.names & real)


def _get_prior(unknown: Unknown) -> tuple[Draw, list[float]] | None:
    draw = unknown.parts[0].outcome if is_plain_root(unknown) else None
    return (draw, [evaluate(arg, {}) for arg in draw.args]) if isinstance(draw, Draw) else None


def _get_prior_range(unknown: Unknown) -> np.ndarray:
    """It is empty for an unknown with parents, whose prior is rarely vague."""
    prior = _get_prior(unknown)
    return prior[0].family.approximate_quantile(_PRIOR_SCORES, *prior[1]) if prior else np.zeros(2)


def _compute_quartiles(current: Iteration, name: str) -> tuple[float, float]:
    """Return the median and the interquartile range."""
    points = current.meshes[name].points
    order = points.argsort()
    masses = np.abs(current.masses[name])[order]
    low, median, high = np.interp([0.25, 0.5, 0.75], masses.cumsum() - masses / 2, points[order])
    return median, high - low


def _choose_unbounded_coordinate(unknown: Unknown) -> Coordinate:
    low, high, _ = unknown.range
    if math.isfinite(low):
        return Logit(low, high) if math.isfinite(high) else Log(low, 1.0)
    return Log(high, -1.0) if math.isfinite(high) else IDENTITY


class _Ridge:
    """The marginal density of one input, from the likelihoods within `scope` and the priors of its roots."""

    def __init__(self, current: Iteration, name: str, scope: tuple[str, ...]) -> None:
        program = current.program
        self.current, self.name = current, name
        self.likelihoods = [each for each in program.likelihoods if set(each.scope) <= set(scope)]
        self.modes = {each: current.meshes[each].points[current.masses[each].argmax()] for each in scope}
        real = [program.unknowns[each] for each in scope if program.unknowns[each].kind is Kind.REAL]
        self.priors = {each.name: prior for each in real if (prior := _get_prior(each))}
        self.coordinates = {
            each.name: _choose_unbounded_coordinate(each) for each in real if each.name != name
        }

    def estimate_error(self, side: int, tol: float) -> float:
        points, masses = self.current.meshes[self.name].points, self.current.masses[self.name]
        median, spread = _compute_quartiles(self.current, self.name)
        variance = np.abs(masses) @ (points - median) ** 2
        reach = side * (_get_prior_range(self.current.program.unknowns[self.name])[int(side > 0)] - median)
        # Each other input may widen in proportion to the distance, which multiplies the mass.
        negligible = math.log(tol) - (3 + len(self.coordinates)) * math.log(max(reach / spread, 1.0))
        error, previous, start = 0.0, math.inf, 0.0
        for distance, log_density in self._walk(median, side * spread):
            if abs(distance) > reach or not log_density > negligible:
                break
            if math.isfinite(previous):
                mass = math.exp(min(previous, log_density, 0.0)) * abs(distance - start) / (2 * spread)
                held = np.abs(masses)[side * (points - median) > abs(start)].sum()
                error += max(mass - _LAPLACE_ERROR * held, 0.0) * (1 + distance**2 / variance)
            previous, start = log_density, distance
        return error

    def _walk(self, median: float, first_step: float) -> Iterator[tuple[float, float]]:
        """Yield distances from the median, each with the log density there relative to that at the median."""
        medians, spreads = np.reshape(
            [_compute_quartiles(self.current, name) for name in self.coordinates], (-1, 2)
        ).T
        coordinates = self.coordinates.values()
        u = np.array([each.to_u(x) for each, x in zip(coordinates, medians, strict=True)])
        basis = np.diag(
            [
                spread / each.compute_slope(x)
                for each, x, spread in zip(coordinates, medians, spreads, strict=True)
            ]
        )
        u, basis, peak = _integrate_laplace(self._bind(median), u[None], basis)
        shift = np.zeros_like(u)
        for distance in first_step * _GROWTH ** np.arange(_MAX_STEPS):
            self.current.budget.check_deadline()
            # The ridge may be straight in the distance, in its logarithm or in its reciprocal.
            guesses = u + np.array([[0.0], [1 / _GROWTH], [1.0], [_GROWTH]]) * shift
            moved, basis, log_mass = _integrate_laplace(self._bind(median + distance), guesses, basis)
            u, shift = moved, moved - u
            yield distance, log_mass - peak

    def _bind(self, value: float) -> Callable[[np.ndarray], np.ndarray]:
        """Return the log density of the other inputs' coordinates, which have shape (point, input)."""

        def compute_logs(u: np.ndarray) -> np.ndarray:
            at, logs = self.modes | {self.name: value}, np.zeros(len(u))
            for (name, coordinate), column in zip(self.coordinates.items(), u.T, strict=True):
                at[name] = coordinate.to_x(column)
                logs += np.log(coordinate.compute_slope(at[name]))
            for name, (draw, parameters) in self.priors.items():
                logs += draw.family.logpdf(at[name], *parameters)
            for likelihood in self.likelihoods:
                data = {key: column[:, None] for key, column in likelihood.columns.items()}
                logs += (compute_data_logs(likelihood, at | data, 1.0) * data[COUNT]).sum(axis=0)
            return np.fmax(logs, -np.inf)

        return compute_logs


def _integrate_laplace(
    compute_logs: Callable[[np.ndarray], np.ndarray], guesses: np.ndarray, basis: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return a mode, a basis that whitens the density there, and the log of its integral up to a constant.

    Newton's method takes finite differences along `basis`, so they shrink as the ridge narrows.
    """
    logs = compute_logs(guesses)
    u = guesses[logs.argmax()]
    if not len(u):
        return u, basis, logs[0]
    stencil = np.array(list(product((-0.5, 0.0, 0.5), repeat=len(u))))
    pairs = (stencil[:, :, None] * stencil[:, None, :]).reshape(len(stencil), -1)
    fit = np.linalg.pinv(np.column_stack([np.ones(len(stencil)), stencil, -pairs / 2]))
    height = -math.inf
    for _ in range(_MAX_NEWTON_STEPS):
        logs = compute_logs(u + stencil @ basis.T)
        if not np.isfinite(logs).all():
            basis = basis / 10
            continue
        gradient, precision = np.split((fit @ (logs - logs.max()))[1:], [len(u)])
        curvatures, axes = np.linalg.eigh(precision.reshape(len(u), len(u)))
        scales = np.clip(np.abs(curvatures), 1e-2, 1e8) ** -0.5
        basis = basis @ axes * scales
        candidates = u + _STEP_LENGTHS[:, None] * (basis @ (scales * (gradient @ axes)))
        logs = compute_logs(candidates)
        u, height = candidates[logs.argmax()], logs.max()
        if height - logs[0] < _MIN_GAIN and np.abs(np.log(scales)).max() < 1:
            break
    return u, basis, height + np.linalg.slogdet(basis)[1]
