"""Recognise generalised linear models, whose posteriors have no remote ridge or plateau."""

from functools import cache, partial

from finebayes.distributions.family import Family
from finebayes.engines.sampling.program import Program
from finebayes.expressions.tree import Apply, Call, Draw, Expr, Name, Number

_MAX_DEPTH = 100


def is_generalized_linear(program: Program, names: list[str]) -> bool:
    """Whether the factors, and the draws among `names`, are log-concave in linear predictors."""

    @cache
    def is_affine(expr: Expr, depth: int = 0) -> bool:
        match expr:
            case Name(name) if name in program.steps and not isinstance(program.steps[name], Draw):
                return depth < _MAX_DEPTH and is_affine(program.steps[name], depth + 1)
            case Call("add" | "neg", terms):
                return all(is_affine(term, depth) for term in terms)
            case Call("mul", factors) | Call("div", (*factors, Number())):
                varying = [factor for factor in factors if factor.names & program.steps.keys()]
                return len(varying) < 2 and all(is_affine(factor, depth) for factor in varying)
        return isinstance(expr, Name | Number)

    def has_linear_link(expr: Expr) -> bool:
        if isinstance(expr, Name) and isinstance(step := program.steps.get(expr.id), Call):
            expr = step
        return is_affine(expr.args[0] if isinstance(expr, Call) and expr.op in ("exp", "logistic") else expr)

    def is_log_concave(family: object, args: tuple[Expr, ...]) -> bool:
        if not isinstance(family, Family):
            return False
        if family.name in ("Normal", "LogNormal"):
            return is_affine(args[0]) and len(args[1].names) < 2
        return not family.has_power_tail and all(map(has_linear_link if family.integer else is_affine, args))

    def is_linear_factor(log: Expr) -> bool:
        match log:
            case Call("add", terms):
                return all(map(is_linear_factor, terms))
            case Apply(partial(args=(family,)), (value, *args)) | Apply(
                object(__self__=family), (value, *args)
            ):
                return is_affine(value) and is_log_concave(family, tuple(args))
        return not log.names

    draws = [step for name in names if (step := program.steps[name]).is_random and step.names]
    return all(is_linear_factor(factor.log) for factor in program.factors) and all(
        isinstance(draw, Draw) and is_log_concave(draw.family, draw.args) for draw in draws
    )
