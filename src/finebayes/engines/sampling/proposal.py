"""Proposals over normal scores, as defensive mixtures (Hesterberg 1995).

Each Gaussian component is paired with a Student's t, and a share of the draws comes from a stretched prior.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import special

from finebayes.engines.sampling.sobol import REPLICATES, Sobol, to_fractions, to_normal_scores


@dataclass(frozen=True, eq=False)
class Gaussian:
    """It differs from the standard normal by its mean, and by its scales along a few orthogonal axes."""

    share: float
    mean: np.ndarray
    axes: np.ndarray
    """(rank, dimensions)."""
    scales: np.ndarray
    group: object = None
    """The region that it was fitted to; None for the bulk."""

    @staticmethod
    def create_standard(dimensions: int, share: float = 1.0) -> Gaussian:
        return Gaussian(share, np.zeros(dimensions), np.zeros((0, dimensions)), np.zeros(0))

    @cached_property
    def log_volume(self) -> float:
        return float(np.log(self.scales).sum())

    def widen(self) -> Gaussian:
        """A little wider than its fit, so that the weights fall away in the tails."""
        return replace(self, scales=self.scales * (1 + 0.25 / math.sqrt(len(self.scales) or 1)))

    def transform(self, z: np.ndarray) -> None:
        """Turn standard normal scores (dimensions, n) into draws of this Gaussian, in place."""
        if len(self.scales):
            z += (self.axes.T * (self.scales - 1)) @ (self.axes @ z)
        z += self.mean[:, np.newaxis]

    def compute_distances(self, z: np.ndarray, norms: np.ndarray) -> np.ndarray:
        """Squared Mahalanobis distances. `norms` are the squared lengths of the draws."""
        rank, dimensions = self.axes.shape
        along = self.axes @ z
        along -= (self.axes @ self.mean)[:, np.newaxis]
        along *= along
        if rank == dimensions:
            return self.scales**-2 @ along
        return np.maximum(
            (self.scales**-2 - 1) @ along + norms - 2 * self.mean @ z + self.mean @ self.mean, 0
        )


def compute_squared_norms(z: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", z, z)


class StretchedPrior:
    """The standard normal with each tail stretched, so that a typical draw is far out in about one score.

    It finds what one rare draw can cause, however many others there are.
    """

    def __init__(self, dimensions: int, *, is_joint: bool = False) -> None:
        """With `is_joint`, a typical draw is far out in a few scores at once."""
        each = 0.4 / max(dimensions, 1)
        self.start = -special.ndtri(min(0.45, 4 * each) if is_joint else min(0.25, each))
        self.curvature = (self.start + 0.8) ** 2 * (2.0 if is_joint else 0.8)

    def transform(self, z: np.ndarray) -> None:
        excess = z - z.clip(-self.start, self.start)
        z += self.curvature * excess * np.abs(excess)

    def compute_log_ratio(self, z: np.ndarray) -> np.ndarray:
        """The log of its density over the standard normal's."""
        flat = np.flatnonzero(np.abs(z) > self.start)
        size = np.abs(z.take(flat))
        slope = np.sqrt(1 + 4 * self.curvature * (size - self.start))
        origin = self.start + (slope - 1) / (2 * self.curvature)
        return np.bincount(flat % z.shape[1], (size * size - origin * origin) / 2 - np.log(slope), z.shape[1])


@dataclass(frozen=True, eq=False)
class Proposal:
    """Without components, it draws from the prior."""

    dimensions: int
    components: Sequence[Gaussian] = ()
    student_share: float = 1 / 8
    """Of each component's draws, those from its Student's t with 2 degrees of freedom."""
    stretched_share: float = 0.0
    jointly_stretched_share: float = 0.0

    @staticmethod
    def for_training(dimensions: int, components: Sequence[Gaussian]) -> Proposal:
        """Overdispersed, so that a fit can move beyond the components."""
        share = 1 / 16 if components else 1 / 4
        return Proposal(dimensions, components, 1 / 4, share, share)

    @staticmethod
    def for_estimation(dimensions: int, components: Sequence[Gaussian]) -> Proposal:
        return Proposal(dimensions, components, 1 / 8, 1 / 32 if components else 0.0)

    @property
    def cost(self) -> float:
        """The counted operations that it adds to a draw."""
        work = sum(15 + self.dimensions * (0.5 + 0.1 * len(g.scales)) for g in self.components)
        return work + 5 * self.dimensions * bool(self.stretched_share)


class Stream:
    """Successive batches of a proposal's draws. Each part of the mixture has a Sobol sequence of its own."""

    def __init__(self, proposal: Proposal, rng: np.random.Generator, batch_size: int) -> None:
        """`batch_size` is approximate: each part's count is rounded to a power of two."""
        self.dimensions = proposal.dimensions
        stretched_share = {False: proposal.stretched_share, True: proposal.jointly_stretched_share}
        self.stretched_priors = [
            StretchedPrior(self.dimensions, is_joint=is_joint)
            for is_joint, share in stretched_share.items()
            if share
        ]
        self.components = [gaussian.widen() for gaussian in proposal.components]
        rest, student_share = 1 - sum(stretched_share.values()), proposal.student_share
        total = sum(gaussian.share for gaussian in self.components)
        shares = [
            rest * g.share / total * part
            for g in self.components
            for part in (1 - student_share, student_share)
        ]
        shares = (shares or [rest]) + [share for share in stretched_share.values() if share]
        self.counts = [1 << max(0, round(math.log2(share * batch_size / REPLICATES))) for share in shares]
        self.size = sum(self.counts) * REPLICATES
        self.shares = np.array(self.counts) / sum(self.counts)
        self.sobol = Sobol(self.dimensions + bool(self.components), rng)
        self.shifts = [self.sobol.draw_shift() for _ in shares]
        self.batch_count = 0
        """The batches so far, each of `size` draws."""

    def draw_batches(self, batch_count: int = 1) -> tuple[np.ndarray, np.ndarray | None]:
        """Scores (dimensions, batch_count * size), and the log of the prior's density over the proposal's.

        `batch_count` is a power of two that divides the count so far.
        """
        points = np.empty((self.sobol.dimensions, batch_count * self.size), np.uint32)
        ends = np.cumsum([0, *self.counts]) * (batch_count * REPLICATES)
        parts = [slice(*pair) for pair in pairwise(ends)]
        for part, count, shift in zip(parts, self.counts, self.shifts, strict=True):
            self.sobol.fill(points[:, part], self.batch_count * count, shift)
        self.batch_count += batch_count
        z = to_normal_scores(points[: self.dimensions])
        for index, gaussian in enumerate(self.components):
            normal, student = parts[2 * index : 2 * index + 2]
            z[:, student] /= np.sqrt(-np.log(to_fractions(points[-1, student])))
            gaussian.transform(z[:, normal.start : student.stop])
        for index, stretched_prior in enumerate(self.stretched_priors, -len(self.stretched_priors)):
            stretched_prior.transform(z[:, parts[index]])
        return z, self.compute_log_ratio(z) if len(parts) > 1 else None

    def compute_log_ratio(self, z: np.ndarray) -> np.ndarray:
        norms, half = compute_squared_norms(z), self.dimensions / 2
        logs = np.zeros((len(self.shares), z.shape[1]))
        for index, gaussian in enumerate(self.components):
            distances = gaussian.compute_distances(z, norms)
            distances *= 0.5
            logs[2 * index] = -gaussian.log_volume - distances
            logs[2 * index + 1] = special.gammaln(1 + half) - gaussian.log_volume
            logs[2 * index + 1] -= (1 + half) * np.log(1 + distances)
        if self.components:
            logs[: 2 * len(self.components)] += norms / 2
        for index, stretched_prior in enumerate(self.stretched_priors, -len(self.stretched_priors)):
            logs[index] = stretched_prior.compute_log_ratio(z)
        top = logs.max(axis=0)
        logs -= top
        np.maximum(logs, -100, out=logs)  # underflow is slow
        return -top - np.log(self.shares @ np.exp(logs, out=logs))
