"""Fit a Gaussian mixture to weighted draws by expectation-maximisation (EM), splitting components."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from finebayes.engines.sampling.context import Context, Task
from finebayes.engines.sampling.proposal import Gaussian, compute_squared_norms

MAX_COMPONENTS = 16
"""Each adds to the cost of every draw's weight."""
_MAX_COVARIANCE_DIMENSIONS = 400
"""Past this many scores, only their means are fitted."""
_MIN_RELATIVE_SHARE = 0.25
"""Of an equal share. A light component keeps its draws, as its mode may gain weight later."""
_NEGLIGIBLE_SHARE = 1e-7
_MIN_ISOLATION = 100.0
"""In standard deviations of the wider of two components."""
_SPLIT_DRAWS = 4096
"""A split is tried on a subsample of this size."""
_WORK_PER_COMPONENT = 1e6
"""The overhead of its fit and its trial split."""


def compute_effective_size(weights: np.ndarray) -> float:
    """Kish's effective sample size."""
    top = weights.max(initial=0.0)
    return float((weights.sum() / top) ** 2 / np.square(weights / top).sum()) if top > 0 else 0.0


def get_min_fit_size(dimensions: int) -> int:
    """The fewest effective draws from which to fit a Gaussian."""
    return 16 + 4 * min(dimensions, _MAX_COVARIANCE_DIMENSIONS)


def refit_mixture(
    gaussians: Sequence[Gaussian],
    z: np.ndarray,
    weights: np.ndarray,
    slots: np.ndarray,
    context: Context,
    max_components: int = MAX_COMPONENTS,
) -> Task[list[Gaussian]]:
    """One EM step towards the draws `z` (dimensions, n), in `slots` alone. No `gaussians` means the prior."""
    dimensions = len(z)
    gaussians = gaussians or [Gaussian.create_standard(dimensions)]
    rows = np.flatnonzero(weights > 1e-14 * weights.max())
    yield from context.spend(len(rows) * (len(slots) + 10) * (5 + len(gaussians) * (2 + len(slots) / 20)))
    z, weights = z[slots].take(rows, axis=1), weights[rows] / weights.sum()
    norms = compute_squared_norms(z)
    mixture = [replace(g, mean=g.mean[slots], axes=g.axes[:, slots]) for g in gaussians]
    responsibilities = _compute_responsibilities(mixture, z, norms)[0] * weights
    components: list[Gaussian] = []
    spare_count = max_components - len(mixture)
    for index in np.argsort(-responsibilities.sum(axis=1)):
        responsibility = responsibilities[index]
        if not responsibility.sum() > _NEGLIGIBLE_SHARE:
            spare_count += 1
            continue
        members = np.flatnonzero(responsibility > 1e-3 * weights)
        yield from context.spend(_WORK_PER_COMPONENT + len(members) * len(slots) * (35 + len(slots) / 20))
        parts = _update_component(
            mixture[index], z.take(members, axis=1), responsibility[members], may_split=spare_count > 0
        )
        spare_count -= len(parts) - 1
        components += parts
    min_share = _MIN_RELATIVE_SHARE / len(components)
    return [_embed_component(g, slots, dimensions, max(g.share, min_share)) for g in components]


def count_isolated_modes(components: Sequence[Gaussian]) -> int:
    """Count the groups of components whose draws would never reach the other groups."""
    if len(components) < 2:
        return 1
    means = np.array([each.mean for each in components]).T
    distances = np.array([each.compute_distances(means, compute_squared_norms(means)) for each in components])
    is_near = np.minimum(distances, distances.T) < _MIN_ISOLATION**2
    return int(np.count_nonzero(~np.tril(is_near, -1).any(axis=1)))


def _update_component(
    old: Gaussian, z: np.ndarray, weights: np.ndarray, *, may_split: bool
) -> list[Gaussian]:
    share, dimensions = weights.sum(), len(z)
    if len(weights) < 3:
        return [replace(old, share=share)] if share > 1e-4 else []
    weights = truncate_weights(weights, get_min_fit_size(dimensions))
    parent = _fit_gaussian(z, weights, old)
    size = compute_effective_size(weights)
    if not may_split or size < 3 * get_min_fit_size(dimensions) or dimensions > _MAX_COVARIANCE_DIMENSIONS:
        return [replace(parent, share=share)]
    stride = max(1, len(weights) // max(_SPLIT_DRAWS, 30 * dimensions)) | 1
    children = _split_component(parent, z[:, ::stride].copy(), weights[::stride], share)
    return [replace(child, share=child.share * share) for child in children]


def truncate_weights(weights: np.ndarray, count: int) -> np.ndarray:
    """Truncate the greatest weights until the effective size is about `count`, and normalise them."""
    if compute_effective_size(weights) < count:
        count = min(count, len(weights) // 2 + 1)
        ranked = np.sort(weights)[::-1]
        capped_sums = np.arange(count) * ranked[:count] + ranked[::-1].cumsum()[::-1][:count]
        level = np.argmax(np.append(capped_sums[:-1] >= count / 2 * ranked[: count - 1], True))
        weights = np.minimum(weights, ranked[level])
    return weights / weights.sum()


def _fit_gaussian(z: np.ndarray, weights: np.ndarray, old: Gaussian | None = None) -> Gaussian:
    """The weighted moments, with insignificant differences from the standard normal removed."""
    share, dimensions = weights.sum(), len(z)
    weights = weights / share
    size, mean = 1 / (weights @ weights), z @ weights
    if dimensions > _MAX_COVARIANCE_DIMENSIONS or (old is not None and size < dimensions + 2):
        return replace(old or Gaussian.create_standard(dimensions), mean=mean, share=share)
    centred = (z - mean[:, np.newaxis]) * np.sqrt(weights)
    variances, axes = np.linalg.eigh(centred @ centred.T)
    scales = np.sqrt(np.abs(variances))
    if scales[0] < 1e-6 * scales[-1] and centred.shape[1] >= dimensions:  # squares have lost the thin axes
        axes, scales, _ = np.linalg.svd(centred, full_matrices=False)
    noise = min((math.sqrt(dimensions) + 1.5) / math.sqrt(size), 0.6)
    kept = np.abs(scales - 1) > noise
    axes, scales = axes.T[kept], np.maximum(scales[kept], 1e-15 * (1 + np.abs(mean).max()))
    residual_mean = mean - axes.T @ (axes @ mean)
    insignificant = residual_mean * (np.abs(residual_mean) < 2.5 / math.sqrt(size))
    return Gaussian(share, mean - insignificant + axes.T @ (axes @ insignificant), axes, scales)


def _split_component(parent: Gaussian, z: np.ndarray, weights: np.ndarray, share: float) -> list[Gaussian]:
    """Two Gaussians, if they fit clearly better than one. Their shares sum to 1."""
    weights = weights / weights.sum()
    norms, size, dimensions = compute_squared_norms(z), compute_effective_size(weights), len(z)
    projections = np.vstack([z, parent.axes @ z])
    projections -= (projections @ weights)[:, np.newaxis]
    projections /= np.sqrt((projections * projections) @ weights + 1e-300)[:, np.newaxis]
    squares = projections * projections
    skew = (squares * projections) @ weights
    best = np.argmin((squares * squares) @ weights - skew**2)  # least for two separate clusters
    responsibilities = (
        np.array([projections[best] > skew[best] / 2, projections[best] <= skew[best] / 2]) * weights
    )
    before = _compute_responsibilities([parent], z, norms)[1] @ weights
    for _ in range(4):
        if min(map(compute_effective_size, responsibilities)) < get_min_fit_size(dimensions) / 2:
            return [replace(parent, share=1.0)]
        children = [_fit_gaussian(z, responsibility) for responsibility in responsibilities]
        responsibilities, log_density = _compute_responsibilities(children, z, norms)
        responsibilities *= weights
    parameters = dimensions * (1 + max(len(child.scales) for child in children) / 2) + 2
    improvement = log_density @ weights - before - 2 * parameters / size
    return children if improvement > min(0.3, 0.02 + 0.01 / share) else [replace(parent, share=1.0)]


def _compute_responsibilities(
    mixture: Sequence[Gaussian], z: np.ndarray, norms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each component's responsibility for each draw, and the log density of the mixture."""
    total = sum(g.share for g in mixture)
    logs = np.array(
        [math.log(g.share / total) - g.log_volume - g.compute_distances(z, norms) / 2 for g in mixture]
    )
    top = logs.max(axis=0)
    parts = np.exp(np.maximum(logs - top, -100))
    density = parts.sum(axis=0)
    return parts / density, top + np.log(density)


def _embed_component(gaussian: Gaussian, slots: np.ndarray, dimensions: int, share: float) -> Gaussian:
    mean, axes = np.zeros(dimensions), np.zeros((len(gaussian.scales), dimensions))
    mean[slots], axes[:, slots] = gaussian.mean, gaussian.axes
    return Gaussian(share, mean, axes, gaussian.scales)
