"""Match the values of a formula with the point masses of a child."""

from collections.abc import Mapping

import numpy as np

from finebayes.engines.mesh.grid.mesh import Mesh
from finebayes.expressions.algebra import ZERO
from finebayes.expressions.calculus import differentiate
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.tree import Expr

AT_DIRAC = "#dirac "
"""The prefix, before a parent's name, of the column that says whether the parent is at a Dirac state."""


def match_atoms(
    outcome: Expr, at: Mapping[str, np.ndarray], y: np.ndarray, child: Mesh
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each value y of the formula, return the nearest atom, whether y equals it, and a Jacobian factor.

    A Dirac state represents a narrow interval, which the formula stretches as it maps it to the child's.
    """
    atom, hit = child.find_atoms(y)
    factor = np.ones(len(y))
    if child.dirac_states is not None:
        is_pending = child.dirac_states[atom]
        for name in sorted(outcome.names):
            if AT_DIRAC + name in at and (slope := differentiate(outcome, name)) != ZERO:
                speed = np.abs(evaluate(slope, at))
                stretched = is_pending & at[AT_DIRAC + name] & (speed > 0)
                hit |= stretched & (np.abs(y - child.atoms[atom]) <= 1e-11 * speed * np.abs(at[name]))
                factor, is_pending = np.where(stretched, 1 / speed, factor), is_pending & ~stretched
    return atom, hit, factor
