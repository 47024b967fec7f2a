"""Centre a regression, to remove the posterior correlation between its two coefficients.

Observations of a + x b, with x far from 0, determine a + k b much better than a or b, where k is the mean
of x. That sum becomes the random variable and a becomes a function of it, which orthogonalizes the columns
of the design matrix (one Gram-Schmidt step).
"""

from dataclasses import replace
from graphlib import TopologicalSorter

import numpy as np

from finebayes.distributions.real_line import LocationScale
from finebayes.expressions.algebra import build_linear, build_sum, is_call, simplify, split_linear
from finebayes.expressions.tree import Draw, Name, substitute, walk
from finebayes.ir.graph import select_ancestors
from finebayes.ir.query import Query
from finebayes.ir.variable import Variable

_MIN_COSINE = 0.9
"""Two columns of the design matrix are orthogonalized if the cosine of their angle exceeds this."""


def center_regressions(query: Query, variables: dict[str, Variable]) -> dict[str, Variable]:
    """Return `variables` with each collinear pair of coefficients reparameterized, parents first."""
    centered_names: set[str] = set()
    for pair, rows in _collect_designs(query, variables).items():
        columns = dict(zip(pair, np.array(rows).T, strict=True))
        for a, b in (pair, pair[::-1]):
            x, y = columns[a], columns[b]
            is_collinear = _MIN_COSINE**2 < (x @ y) ** 2 / (x @ x) / (y @ y) < 1 - 1e-14
            if (
                is_collinear
                and centered_names.isdisjoint(pair)
                and _can_reparameterize(query, variables, a, b)
            ):
                variables = _reparameterize(variables, a, b, float(x @ y / (x @ x)))
                centered_names.update(pair)
    return variables


def _collect_designs(
    query: Query, variables: dict[str, Variable]
) -> dict[tuple[str, ...], list[list[float]]]:
    """Map each pair of names to its design matrix: a row for each observed sum of only those two."""
    designs: dict[tuple[str, ...], list[list[float]]] = {}
    for name, variable in variables.items():
        if len(variable.parents) < 2 or not variable.formula or not (name in query.evidence or variable.data):
            continue
        for part in walk(variable.formula):
            terms = split_linear(part)[1] if is_call(part, "add") and len(part.names) == 2 else []
            scales = {term.id: scale for term, scale in terms if isinstance(term, Name)}
            if len(scales) == len(terms) == 2:
                pair = tuple(sorted(scales))
                designs.setdefault(pair, []).append([scales[each] for each in pair])
    return designs


def _can_reparameterize(query: Query, variables: dict[str, Variable], a: str, b: str) -> bool:
    draw = variables[a].formula
    is_unobserved = a not in query.evidence and b not in query.evidence and not variables[a].data
    is_location_scale = isinstance(draw, Draw) and isinstance(draw.family, LocationScale)
    return is_unobserved and is_location_scale and a not in select_ancestors(variables, [b])


def _reparameterize(variables: dict[str, Variable], a: str, b: str, slope: float) -> dict[str, Variable]:
    """Add the variable a + slope * b, and replace `a` with a function of it and of `b`."""
    original, centered = variables[a], f"{a}#centred"
    assert original.formula is not None
    *shape, location, scale = original.formula.args
    draw = original.formula.with_args(
        (*shape, build_sum(location, build_linear(0, [(Name(b), slope)])), scale)
    )
    value = build_linear(0, [(Name(centered), 1.0), (Name(b), -slope)])

    rewritten = variables | {
        centered: replace(original, name=centered).with_formula(draw),
        a: original.with_formula(value),
    }
    for name, variable in variables.items():
        if variable.formula is not None and a in variable.parents:
            rewritten[name] = variable.with_formula(simplify(substitute(variable.formula, {a: value})))
    order = TopologicalSorter({name: variable.parents for name, variable in rewritten.items()})
    return {name: rewritten[name] for name in order.static_order()}
