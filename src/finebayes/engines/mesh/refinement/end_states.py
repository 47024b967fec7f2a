"""States for the mass that float64 cannot separate from a finite end of a support.

Beta(0.001, 0.001) has a quarter of its mass below 1e-290, and almost half within 1e-14 of 1. One atom
stands for each such interval. Its position within the interval is arbitrary, so it changes from one
iteration to the next: a result that depends on the position then fails the comparison of iterations.
"""

from finebayes.engines.mesh.refinement.size_function import MeshSizeFunction

_NEGLIGIBLE_MASS = 1e-12
_FRACTIONS = (0.9, 0.3)
"""The positions within the interval at any other end: both too far from it to count as a tie."""
_DECADES = 15.0
"""How far the position moves, at an end of 0. Normal floats reach 18 decades below the meshes."""


def compute_end_values(
    size_function: MeshSizeFunction, rank: float, parity: int, *, is_compared: bool = False
) -> dict[int, float]:
    """Return the position of each end state that a mesh needs, by side (0 is below).

    Parameters
    ----------
    rank
        A number in [0, 1) that differs between variables. With `parity` it sets the order of their end
        states, so that a comparison of two of them flips between iterations.
    is_compared
        Whether a formula compares it with another variable. Near an end other than 0, too few floats
        remain to order the two, so it gets no end state there.
    """
    limits, values = size_function.coordinate.get_limits(), {}
    decades = _DECADES - rank if parity else 1 + rank
    for side, end in size_function.coordinate.get_singular_ends().items():
        is_at_limit = size_function.x[-1] >= limits[1] if side else size_function.x[0] <= limits[0]
        if is_at_limit and size_function.masses[-side] > _NEGLIGIBLE_MASS and not (end and is_compared):
            values[side] = end + (limits[side] - end) * (_FRACTIONS[parity] if end else 10**-decades)
    return values
