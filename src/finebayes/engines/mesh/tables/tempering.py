"""Raise likelihoods to a power that the meshes resolve, and increase it as the meshes contract
(annealing).
"""

from collections.abc import Mapping

import numpy as np

from finebayes.engines.mesh.grid.mesh import Mesh
from finebayes.engines.mesh.program import ROW

_GROWTH = 4.0
"""The factor by which a power grows in one iteration, which halves the width of a normal likelihood."""
MAX_CURVATURE = 8.0
"""The largest second difference of a log likelihood, from point to point, at which no peak is missed."""
_NEGLIGIBLE, _NEGLIGIBLE_IF_WIDE = 1e-11, 1e-4
"""The mass of a cell below which its peaks are ignored; larger for tables of three or more axes."""
_STENCIL = np.arange(-1, 4)[:, None]


class Tempering:
    def __init__(self, power: float) -> None:
        self.power = power
        """The exponent of every density. It is below 1 to find evidence that is far in the tails."""
        self.powers: dict[tuple[str, ...], float] = {}
        """The exponents of the likelihoods, by scope."""
        self.is_forced = False
        """Whether the exponents grow even if the meshes cannot resolve the result, as on a thin ridge."""
        self.stalled = False

    def is_finished(self) -> bool:
        return self.power == 1 and all(power == 1 for power in self.powers.values())

    def increase_power(self) -> None:
        self.power, self.stalled = min(self.power * _GROWTH, 1.0), False

    def temper_likelihood(
        self, scope: tuple[str, ...], logs: np.ndarray, meshes: Mapping[str, Mesh]
    ) -> np.ndarray:
        """Return `logs` times the largest exponent at which the meshes resolve its peaks.

        In a batch, the median row sets the exponent. Narrower rows stay flatter, which keeps all their modes.
        """
        curvatures = np.maximum(compute_peak_curvatures(scope, logs, meshes), MAX_CURVATURE)
        max_curvature = np.sort(curvatures)[len(curvatures) // 2]
        power, last = MAX_CURVATURE / max_curvature, self.powers.get(scope, 0.0)
        if power < min(_GROWTH * last, 1):
            self.stalled = True
            power = _GROWTH * last if self.is_forced else max(power, last)
        power = self.powers[scope] = min(power, self.power)
        if len(curvatures) > 1:
            return (logs.T * (power * np.minimum(max_curvature / curvatures, 1))).T
        return logs * power if power < 1 else logs


def compute_peak_curvatures(
    scope: tuple[str, ...], logs: np.ndarray, meshes: Mapping[str, Mesh]
) -> np.ndarray:
    """Return, for each row of a batch, the largest second difference at a peak that may be the highest."""
    names = [name for name in scope if name != ROW]
    logs = logs.reshape(-1, *(meshes[name].size for name in names))
    negligible = _NEGLIGIBLE if len(names) < 3 else _NEGLIGIBLE_IF_WIDE
    # Only a peak in cells of non-negligible mass counts.
    masses = np.ix_(*(meshes[name].broadcast_to_states(1.0, meshes[name].importance) for name in names))
    heights = logs + sum(np.log(mass > negligible) for mass in masses)
    tops, curvatures = heights.reshape(len(logs), -1).max(axis=1), np.zeros(len(logs))
    for axis, name in enumerate(names, 1):
        start = len(meshes[name].atoms)
        along, height = (each.swapaxes(axis, -1)[..., start:] for each in (logs, heights))
        *outer, index = np.nonzero(
            (along[..., 1:-1] > along[..., :-2]) & (along[..., 1:-1] >= along[..., 2:])
        )
        stencil = index + _STENCIL
        is_inside = (stencil >= 0) & (stencil < along.shape[-1])
        far_left, left, peak, right, far_right = np.where(
            is_inside, along[*outer, stencil * is_inside], -np.inf
        )
        # A steep drop on one side does not bound a peak's width, so use wider stencils too.
        curvature = np.minimum(2 * peak - left - right, peak - np.maximum(far_left, far_right))
        # The true peak near a local maximum may be as high as the global one.
        counts = (curvature < np.inf) & (height[*outer, index + 1] + curvature / 6 > tops[outer[0]] - 5)
        np.maximum.at(curvatures, outer[0][counts], curvature[counts])
    return curvatures
