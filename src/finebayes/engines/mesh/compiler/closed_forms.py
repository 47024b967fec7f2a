"""Find the targets that need no mesh, because rewriting has reduced each to a parametric draw."""

import math
from collections.abc import Mapping

from finebayes.engines.mesh.program import Unknown, list_ancestors
from finebayes.expressions.algebra import ONE, split_linear
from finebayes.expressions.tree import Draw, Expr, Name, Number
from finebayes.marginals.parametric import ParametricDistribution, build_parametric
from finebayes.passes.merge_draws import NORMAL


def find_closed_forms(
    unknowns: Mapping[str, Unknown], targets: Mapping[str, Expr]
) -> dict[str, ParametricDistribution]:
    names = {target: value.id for target, value in targets.items() if isinstance(value, Name)}
    distributions: dict[str, ParametricDistribution] = {}
    for name in list_ancestors(unknowns, names.values()):
        unknown = unknowns[name]
        if not unknown.is_evidence_ancestor and len(unknown.parts) == 1 and unknown.parts[0].guard == ONE:
            distribution = _derive_distribution(unknown.parts[0].outcome, distributions)
            if distribution is not None:
                distributions[name] = distribution
    return {target: distributions[name] for target, name in names.items() if name in distributions}


def _derive_distribution(
    outcome: Expr, distributions: Mapping[str, ParametricDistribution]
) -> ParametricDistribution | None:
    """Return the distribution of a draw with constant parameters, or of the next normal in a chain of
    normals.
    """
    if not isinstance(outcome, Draw):
        return None
    constants = tuple(arg.value for arg in outcome.args if isinstance(arg, Number))
    if len(constants) == len(outcome.args):
        return build_parametric(outcome.family, constants)
    match outcome.family == NORMAL and split_linear(outcome.args[0]), outcome.args[-1]:
        case (shift, [(Name(parent), slope)]), Number(sd) if (
            parent in distributions and distributions[parent].family == NORMAL
        ):
            mean, spread = distributions[parent].parameters
            return build_parametric(NORMAL, (shift + slope * mean, math.hypot(slope * spread, sd)))
    return None
