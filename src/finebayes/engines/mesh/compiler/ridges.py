"""Reject a formula that is constant along a thin ridge of the posterior.

Once a + b is known precisely, the meshes of a and b represent the ridge only on average over their cells.
Another formula of a + b would then have the same numerical diffusion in every iteration.
"""

from itertools import chain

from finebayes.engines.mesh.program import Kind, Program
from finebayes.engines.mesh.refinement.pilot import Pilot
from finebayes.errors import UnsuitedError
from finebayes.expressions.tree import Draw, Expr

_MAX_NOISE_RATIO = 0.25
"""An observation with less noise, relative to the prior spread, makes a ridge thinner than a cell."""


def reject_parallel_ridges(program: Program) -> None:
    planes: dict[tuple[str, ...], list[tuple[str, Expr]]] = {}
    for name, unknown in program.unknowns.items():
        for part in unknown.parts:
            for expr in chain([part.outcome] * (not part.outcome.is_random), (cut.expr for cut in part.cuts)):
                plane = tuple(sorted(n for n in expr.names if program.unknowns[n].kind is Kind.REAL))
                if len(plane) == 2 and not unknown.shared_with:
                    planes.setdefault(plane, []).append((name, expr))
    pilot = Pilot(program.unknowns)
    for (a, b), readers in planes.items():
        if len({name for name, _ in readers}) < 2:
            continue
        for ridge, formula in readers:
            others = [(name, expr) for name, expr in readers if name != ridge]
            for other, expr in others if _is_thin(program, pilot, ridge) else ():
                if pilot.are_parallel(formula, expr, (a, b)):
                    raise UnsuitedError(
                        f"Node {program.unknowns[other].node!r} repeats the formula that the evidence on "
                        f"{program.unknowns[ridge].node!r} constrains. Write it as one node, "
                        "or use method='sample'."
                    )


def _is_thin(program: Program, pilot: Pilot, name: str) -> bool:
    unknown = program.unknowns[name]
    if unknown.observed:
        return unknown.dirac_value is not None
    draws = (
        draw
        for likelihood in program.likelihoods
        for _, draw in likelihood.branches
        if isinstance(draw, Draw) and name in draw.names and draw.names <= program.unknowns.keys()
    )
    return any(pilot.compute_noise_ratio(draw) < _MAX_NOISE_RATIO for draw in draws)
