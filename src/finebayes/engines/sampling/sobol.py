"""Scrambled Sobol points as normal scores, for several independent replicates at once.

`sobol.npy` holds Joe and Kuo's direction numbers (SIAM J. Sci. Comput. 30, 2008), as SciPy's generator
expands them; `sobol.txt` has their licence. Reading it spares the second that scipy.stats takes to import.
"""

from functools import cache
from importlib.resources import files

import numpy as np
from scipy import special

REPLICATES = 16
"""Draws come interleaved: draw i belongs to replicate i % REPLICATES."""
_BITS = np.arange(32, dtype=np.uint32)
_CELL_BITS = 14
_EXACT_CELLS = 48
"""At either end of the table, where linear interpolation is too coarse."""
_SHIFT_BLOCK_SIZE = 512
"""Shifts are repeated to this length, as NumPy is slow over short rows."""


@cache
def load_direction_numbers() -> np.ndarray:
    """(bits of a point's index, dimensions), as 32-bit fractions."""
    with files(__package__).joinpath("sobol.npy").open("rb") as file:
        return np.load(file)


class Sobol:
    """Each replicate has its own random linear scramble. Dimensions past the table are pseudo-random."""

    def __init__(self, dimensions: int, rng: np.random.Generator) -> None:
        self.dimensions, self.rng = dimensions, rng
        self.width = min(dimensions, load_direction_numbers().shape[1])
        diagonal = np.uint32(1) << _BITS
        self._matrix = self._draw_bits(self.width, REPLICATES, 32) & (diagonal - np.uint32(1)) | diagonal
        self._directions: list[np.ndarray] = []
        self._head = np.zeros((self.width, 1, REPLICATES), np.uint32)

    def draw_shift(self) -> np.ndarray:
        """A random digital shift, which makes a further randomised copy of the sequence."""
        return self._draw_bits(self.width, REPLICATES)

    def fill(self, out: np.ndarray, start: int, digital_shift: np.ndarray) -> None:
        """Write points from `start` on into out (dimensions, count * REPLICATES).

        `count` is a power of two that divides `start`.
        """
        count = out.shape[1] // REPLICATES
        while (stored_count := self._head.shape[1]) < count:
            step = self._get_direction(stored_count.bit_length() - 1)[:, np.newaxis]
            self._head = np.concatenate([self._head, self._head ^ step], axis=1)
        for bit in range(start.bit_length()):
            if start >> bit & 1:
                digital_shift = digital_shift ^ self._get_direction(bit)
        run = min(_SHIFT_BLOCK_SIZE, out.shape[1])
        shape = self.width, out.shape[1] // run, run
        shifts = np.tile(digital_shift, run // REPLICATES)[:, np.newaxis]
        np.bitwise_xor(self._head[:, :count].reshape(shape), shifts, out=out[: self.width].reshape(shape))
        if self.width < self.dimensions:
            out[self.width :] = self._draw_bits(self.dimensions - self.width, out.shape[1])

    def _get_direction(self, bit: int) -> np.ndarray:
        while len(self._directions) <= bit:
            unscrambled = load_direction_numbers()[
                len(self._directions), : self.width, np.newaxis, np.newaxis
            ]
            self._directions.append(np.bitwise_xor.reduce(self._matrix * (unscrambled >> _BITS & 1), axis=2))
        return self._directions[bit]

    def _draw_bits(self, *shape: int) -> np.ndarray:
        return self.rng.integers(1 << 32, size=shape, dtype=np.uint32)


def to_fractions(points: np.ndarray) -> np.ndarray:
    return (points + 0.5) * 2.0**-32


def to_normal_scores(points: np.ndarray) -> np.ndarray:
    """The normal quantiles of 32-bit fractions (dimensions, n): interpolated, and exact in the tails."""
    intercepts, slopes = _get_chord_table()
    scores = np.empty(points.shape)
    rows = max(1, (1 << 14) // points.shape[1])  # few enough to stay in the cache
    for first in range(0, len(points), rows):
        part, out = points[first : first + rows].ravel(), scores[first : first + rows].ravel()
        cells = (part >> (32 - _CELL_BITS)).astype(np.intp)
        np.multiply(slopes.take(cells, mode="wrap"), part, out=out)
        out += intercepts.take(cells, mode="wrap")
        tails = np.flatnonzero(np.isnan(out))
        out[tails] = special.ndtri(to_fractions(part[tails]))
    return scores


@cache
def _get_chord_table() -> tuple[np.ndarray, np.ndarray]:
    width = 1 << (32 - _CELL_BITS)
    starts = np.arange(0, (1 << 32) + 1, width)
    scores = special.ndtri(starts * 2.0**-32)
    scores[:_EXACT_CELLS] = scores[-_EXACT_CELLS:] = np.nan
    slopes = np.diff(scores) / width
    return scores[:-1] - slopes * (starts[:-1] - 0.5), slopes
