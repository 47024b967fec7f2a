"""Find the targets that take every value of an arithmetic progression between their extremes."""

import math
from typing import NamedTuple

from finebayes.engines.sampling.program import Program
from finebayes.expressions.algebra import split_linear
from finebayes.expressions.tree import Call, Draw, Expr, Name, Number

_MAX_DEPTH = 100


class Lattice(NamedTuple):
    """The values `offset + k * step`, for integers k."""

    step: float
    offset: float


def find_lattice(program: Program, expr: Expr, depth: int = 0) -> Lattice | None:
    """The lattice of an integer draw, of a rounded continuous value, or of a sum of those with one step."""
    match expr:
        case _ if depth > _MAX_DEPTH:
            return None
        case Name(name):
            return find_lattice(program, program.steps[name], depth + 1)
        case Draw(family):
            return Lattice(1.0, 0.0) if family.integer else None
        case Call("floor" | "ceil" | "round", (value,)) if not program.is_discrete(value):
            return Lattice(1.0, 0.0)
        case Call("min" | "max", (value, Number(limit)) | (Number(limit), value)):
            lattice = find_lattice(program, value, depth + 1)
            return lattice if lattice and ((limit - lattice.offset) / lattice.step).is_integer() else None
        case Call("add" | "mul" | "neg" | "div"):
            offset, terms = split_linear(expr)
            steps = []
            for term, coefficient in terms:
                if term == expr or not (
                    lattice := find_lattice(program, term, 2 * depth + 1 if terms[1:] else depth + 1)
                ):
                    return None
                steps.append(abs(coefficient) * lattice.step)
                offset += coefficient * lattice.offset
            if steps and steps[0] and math.isclose(min(steps), max(steps), rel_tol=1e-14):
                return Lattice(steps[0], offset)
    return None
