"""Merge the draws of a formula where their family is closed under the operation, as normals are in sums."""

import math
from collections.abc import Callable, Iterable

from finebayes.distributions.registry import FAMILIES
from finebayes.expressions.algebra import (
    ONE,
    ZERO,
    build_linear,
    build_powers,
    build_product,
    build_sum,
    simplify,
    split_linear,
    split_powers,
)
from finebayes.expressions.facts import instantiate_fact
from finebayes.expressions.tree import Call, Draw, Expr, Number, call

NORMAL, LOGNORMAL, GAMMA = FAMILIES["Normal"], FAMILIES["LogNormal"], FAMILIES["Gamma"]
BERNOULLI, BINOMIAL, POISSON = FAMILIES["Bernoulli"], FAMILIES["Binomial"], FAMILIES["Poisson"]
_MAX_VARIANCE_TERMS = 2
"""A merged variance with more terms would couple more parents in one table than the separate draws do."""

type _Terms = list[tuple[Expr, float]]
"""Formulas with their coefficients in a sum, or with their exponents in a product."""


def merge_draws(expr: Expr, have_same_inputs: Callable[[Iterable[Expr]], bool]) -> Expr:
    """Return a formula with the distribution of `expr` and fewer draws, or `expr` if there is none.

    Only the root operation is rewritten, so the caller merges the arguments first. A choice between draws
    becomes one draw only if `have_same_inputs` confirms that this adds no axis to their table.
    """
    match expr:
        case Draw(family, (Draw(inner, (mean, inner_sd)), outer_sd)) if family == inner == NORMAL:
            sd = _combine_sds([inner_sd, outer_sd])
            return expr if sd is None else Draw(NORMAL, (mean, sd))
        case Draw(family, (Draw(inner, (mean,)), p)) if family == BINOMIAL and inner == POISSON:
            return Draw(POISSON, (simplify(build_product(mean, p)),))
        case Call("exp", (Draw(family, args),)) if family == NORMAL:
            return Draw(LOGNORMAL, args)
        case Call("log", (Draw(family, args),)) if family == LOGNORMAL:
            return Draw(NORMAL, args)
        case Call("eq", (Draw(family) as draw, Number(1.0))) if family == BERNOULLI:
            return draw
        case Call("if" | "choose" as op, (selector, Draw(family), *_)) if not selector.is_random:
            options = expr.args[1:]
            is_one_family = all(isinstance(option, Draw) and option.family == family for option in options)
            if is_one_family and have_same_inputs(options) and have_same_inputs([selector, ONE]):
                columns = zip(*(option.args for option in options), strict=True)
                return Draw(
                    family,
                    tuple(
                        column[0] if len(set(column)) == 1 else call(op, selector, *column)
                        for column in columns
                    ),
                )
        case Call("compound", (count, term)):
            return merge_repeated_sum(count, term) or expr
        case Call("mul" | "div" | "pow" as op, _):
            return _merge_product(expr) or (merge_sum(expr) if op != "pow" else None) or expr
        case Call("add" | "neg", _):
            return merge_sum(expr) or expr
    return expr


def _combine_sds(sds: list[Expr]) -> Expr | None:
    if len(sds) == 1:
        return sds[0]
    squares = [sd.args[0] if isinstance(sd, Call) and sd.op == "sqrt" else call("pow", sd, 2) for sd in sds]
    variance = simplify(build_linear(*split_linear(simplify(build_sum(*squares)))))
    if variance.is_random or len(split_linear(variance)[1]) > _MAX_VARIANCE_TERMS:
        return None
    return simplify(call("sqrt", variance))


def _compute_normal_parameters(shift: Expr, terms: _Terms) -> tuple[Expr, Expr] | None:
    """Return the mean and the sd of `shift` plus a weighted sum of independent normal draws."""
    sd = _combine_sds([simplify(build_product(Number(abs(scale)), draw.args[1])) for draw, scale in terms])
    mean = build_sum(shift, build_linear(0, [(draw.args[0], scale) for draw, scale in terms]))
    return None if sd is None else (simplify(build_linear(*split_linear(mean))), sd)


def _select_draws(parts: _Terms, *families: str) -> _Terms:
    return [
        (x, weight) for x, weight in parts if isinstance(x, Draw) and x.family.name in families and weight
    ]


def _remove_terms(parts: _Terms, removed: _Terms) -> _Terms:
    removed_ids = {id(part) for part, _ in removed}  # by identity, because equal draws are independent
    return [(part, weight) for part, weight in parts if id(part) not in removed_ids]


def _merge_product(expr: Expr) -> Expr | None:
    constant, factors = split_powers(expr)
    draws = _select_draws(factors, "LogNormal")
    rest = _remove_terms(factors, draws)
    if not draws or constant <= 0 or (rest and len(draws) == 1):
        return None
    parameters = _compute_normal_parameters(Number(math.log(constant)), draws)
    return parameters and build_powers(1, [(Draw(LOGNORMAL, parameters), 1), *rest])


def merge_sum(expr: Expr) -> Expr | None:
    """Merge the draws among the terms of a sum. Return None if no rule applies."""
    constant, terms = split_linear(expr)
    if normals := _select_draws(terms, "Normal"):
        parameters = _compute_normal_parameters(
            build_linear(constant, _remove_terms(terms, normals)), normals
        )
        return parameters and Draw(NORMAL, parameters)
    merged_terms = _merge_additive_draws(terms)
    for index, (draw, scale) in enumerate(merged_terms):
        rest = build_linear(constant, merged_terms[:index] + merged_terms[index + 1 :])
        if isinstance(draw, Draw) and scale > 0 and not rest.is_random:
            transformed = _transform_draw(draw, Number(scale), rest)
            if transformed is not None:
                return transformed
    return build_linear(constant, merged_terms) if len(merged_terms) < len(terms) else None


def _transform_draw(draw: Draw, scale: Expr, shift: Expr) -> Expr | None:
    """Return shift + scale * draw as one draw, if its family is closed under that map. Requires scale > 0."""
    family = draw.family
    # A variable shift would make both ends of a bounded support move, which costs more than the sum.
    can_shift = shift == ZERO or len(family.locations) == 1 or (family.locations and not shift.names)
    if not (can_shift and (family.locations or family.scales)):
        return None

    def transform_parameter(parameter: str, arg: Expr) -> Expr:
        if parameter in family.locations:
            return build_sum(shift, build_product(scale, arg))
        if parameter not in family.scales:
            return arg
        return call("div", arg, scale) if parameter == "rate" else build_product(scale, arg)

    return Draw(
        family, tuple(map(simplify, map(transform_parameter, family.parameters, draw.args, strict=True)))
    )


def _merge_additive_draws(terms: _Terms) -> _Terms:
    """Merge the gamma terms that share a rate and a coefficient, and the Poisson terms likewise."""
    groups: dict[tuple[Expr | None, float], _Terms] = {}
    for draw, scale in _select_draws(terms, "Gamma", "Exponential"):
        groups.setdefault((draw.args[-1], scale), []).append((draw, scale))
    for draw, scale in _select_draws(terms, "Poisson"):
        groups.setdefault((None, scale), []).append((draw, scale))
    for (rate, scale), members in groups.items():
        if len(members) > 1 and not (rate and rate.is_random):
            size = simplify(build_sum(*(ONE if rate and len(d.args) == 1 else d.args[0] for d, _ in members)))
            terms = [
                (Draw(GAMMA, (size, rate)) if rate else Draw(POISSON, (size,)), scale),
                *_remove_terms(terms, members),
            ]
    return terms


def merge_repeated_sum(count: Expr, term: Expr) -> Expr | None:
    """Return the sum of `count` draws of `term` in closed form, or None.

    The result reads `count` twice, so `count` must not contain a draw.
    """
    if not term.is_random:
        return build_product(count, term)
    if count.is_random or not isinstance(term, Draw) or any(arg.is_random for arg in term.args):
        return None
    if not term.family.repeated_sum:
        return None
    return call("if", call("gt", count, 0), instantiate_fact(term.family.repeated_sum, term, count=count), 0)
