"""The tail behaviour of a draw, as a shifted and scaled standard member of its family."""

from dataclasses import replace

from finebayes.analysis.tails.behaviour import (
    INF,
    MINUS_INFINITY,
    PLUS_INFINITY,
    ZERO_FROM_ABOVE,
    Limit,
    Proof,
    Span,
    TailBehaviour,
    add,
    build_constant,
    divide,
    exponential,
    multiply,
    power,
    select_best_proofs,
)
from finebayes.distributions.family import Family
from finebayes.distributions.real_line import LocationScale
from finebayes.distributions.truncated import Truncated
from finebayes.expressions.intervals import ANYTHING, Range

_HALF_LINE = Range(0.0, INF)
_JUST_ABOVE = 1 + 1e-9


def analyze_draw(family: Family, args: list[TailBehaviour], bit: int) -> TailBehaviour:
    """The limits, span and atoms of a draw under its prior. `bit` stands for the draw's own randomness."""
    if isinstance(family, Truncated):
        return _analyze_truncation(
            analyze_draw(family.base, args[:-2], bit), args[-2].number, args[-1].number, bit
        )

    def build_standard(
        bounds: Range, *limits: tuple[Limit, Proof | None], shape: TailBehaviour | None = None
    ) -> TailBehaviour:
        span = Span(bounds.low, bounds.high, Proof(1.0, bit))
        return TailBehaviour(
            bounds, bit | (shape.draws if shape else 0), select_best_proofs(limits), span, is_never_zero=True
        )

    def build_gamma(shape: TailBehaviour) -> TailBehaviour:
        return build_standard(_HALF_LINE, (ZERO_FROM_ABOVE, _prove_from_shape(shape, bit)), shape=shape)

    match family.name, args:
        case "StudentT" | "Cauchy", (*df, loc, scale):
            shape = df[0] if df else build_constant(1.0)
            proof = _prove_from_shape(shape, bit)
            return add(
                loc,
                multiply(
                    _restrict_to_positive(scale),
                    build_standard(ANYTHING, (PLUS_INFINITY, proof), (MINUS_INFINITY, proof), shape=shape),
                ),
            )
        case _, (loc, scale) if isinstance(family, LocationScale):
            return add(loc, multiply(_restrict_to_positive(scale), build_standard(ANYTHING)))
        case "LogNormal", (mu, sigma):
            return exponential(add(mu, multiply(_restrict_to_positive(sigma), build_standard(ANYTHING))))
        case "Exponential", (rate,):
            return divide(build_gamma(build_constant(1.0)), _restrict_to_positive(rate))
        case "Gamma", (shape, rate):
            return divide(build_gamma(shape), _restrict_to_positive(rate))
        case "ChiSquared", (df,):
            return build_gamma(multiply(df, build_constant(0.5)))
        case "InverseGamma", (shape, scale):
            return divide(_restrict_to_positive(scale), build_gamma(shape))
        case "Weibull", (shape, scale):
            return multiply(_restrict_to_positive(scale), build_gamma(shape))
        case "Pareto", (shape, scale):
            return multiply(
                _restrict_to_positive(scale),
                build_standard(Range(1.0, INF), (PLUS_INFINITY, _prove_from_shape(shape, bit)), shape=shape),
            )
        case "GeneralizedPareto", (shape, loc, scale) if shape.may_be_between(0, INF):
            heavy = build_standard(
                _HALF_LINE, (PLUS_INFINITY, _prove_from_shape(_invert_shape(shape), bit)), shape=shape
            )
            return add(loc, multiply(_restrict_to_positive(scale), replace(heavy, span=None)))
        case "Beta", (a, b):
            return build_standard(
                Range(0.0, 1.0),
                (ZERO_FROM_ABOVE, _prove_from_shape(a, bit)),
                ((1.0, -1), _prove_from_shape(b, bit)),
            )
        case "Uniform", (low, high) if low.number == 0:
            ends = (ZERO_FROM_ABOVE, Proof(1.0, bit)), ((1.0, -1), Proof(1.0, bit))
            return multiply(_restrict_to_positive(high), build_standard(Range(0.0, 1.0), *ends))
        case "Uniform" | "Triangular" | "PERT", (low, *mode, high) if (
            low.number is not None and high.number is not None
        ):
            orders = _compute_end_orders(
                family.name, low.number, mode[0].number if mode else None, high.number
            )
            ends = ((low.number, 1), Proof(orders[0], bit)), ((high.number, -1), Proof(orders[1], bit))
            return build_standard(Range(low.number, high.number), *ends)
        case "Poisson", (mean,):
            return TailBehaviour(
                _HALF_LINE,
                limits=dict(mean.iterate_proofs(PLUS_INFINITY)),
                atoms=(0.0, 1.0, 2.0) * mean.may_be_between(0, INF),
            )
        case "Geometric" | "NegativeBinomial", (*n, p) if not any(size.draws for size in n):
            return TailBehaviour(
                _HALF_LINE,
                limits=dict(power(p, -1.0).iterate_proofs(PLUS_INFINITY)),
                atoms=(0.0, 1.0, 2.0) * p.may_be_between(0, 1),
            )
        case "Bernoulli" | "Binomial", (*n, p) if all(size.is_surely_between(0, INF) for size in n):
            return TailBehaviour(_HALF_LINE, atoms=(0.0, 1.0) * p.may_be_between(0, 1))
        case "Categorical", _:
            return TailBehaviour(
                _HALF_LINE, atoms=tuple(float(k) for k, p in enumerate(args) if p.may_be_between(0, INF))
            )
    return TailBehaviour(ANYTHING)


def _restrict_to_positive(scale: TailBehaviour) -> TailBehaviour:
    """A parameter, given that it is positive."""
    bounds = scale.range._replace(low=max(scale.range.low, 0.0))
    return TailBehaviour(
        bounds, scale.draws, dict(scale.iterate_proofs(PLUS_INFINITY, ZERO_FROM_ABOVE)), is_never_zero=True
    )


def _compute_end_orders(family: str, low: float, mode: float | None, high: float) -> tuple[float, float]:
    if family == "Uniform":
        return 1.0, 1.0
    if family == "Triangular":
        return 1.0 + (mode != low), 1.0 + (mode != high)
    fraction = None if mode is None or low == high else (mode - low) / (high - low)
    return (5.0, 5.0) if fraction is None else (1 + 4 * fraction, 5 - 4 * fraction)


def _invert_shape(shape: TailBehaviour) -> TailBehaviour:
    """Return 1 / shape, with the limits at its smallest values."""
    result = power(shape, -1.0)
    boundaries = {
        (1 / point, 1): p for (point, side), p in shape.limits.items() if 0 < point < INF and side < 0
    }
    atoms = tuple(1 / atom for atom in shape.atoms if atom > 0)
    return replace(result, limits=boundaries, atoms=atoms)


def _prove_from_shape(shape: TailBehaviour, bit: int) -> Proof | None:
    """Return a proof for a draw whose tail index is `shape`, from the smallest value that it can take."""
    proofs = [Proof(atom, bit, shape.draws) for atom in shape.atoms if atom > 0]
    if 0 < shape.range.high < INF:
        proofs.append(Proof(shape.range.high, bit))
    if shape.span and shape.span.high > 0:
        low = max(shape.span.low, 0.0)
        proofs.append(Proof(low * _JUST_ABOVE + 1e-100, bit, shape.draws))
    for (point, side), boundary in shape.limits.items():
        # The moment of this order is near 1 / (shape - point), so the shape drives it too.
        if 0 < point < INF and side > 0 and boundary.order <= 1:
            proofs.append(Proof(point, bit | shape.draws, shape.draws))
    return min(proofs, default=None)


def _analyze_truncation(
    untruncated: TailBehaviour, low: float | None, high: float | None, bit: int
) -> TailBehaviour:
    """Only what the draw's own randomness proves is kept, as truncation reweights it given its parents."""
    if low is None or high is None:
        return TailBehaviour(ANYTHING)
    kept = [
        ((point, side), proof)
        for (point, side), proof in [
            *untruncated.limits.items(),
            *untruncated.iterate_proofs((low, 1), (high, -1)),
        ]
        if proof.driver & bit and (low <= point < high if side > 0 else low < point <= high)
    ]
    span = untruncated.span
    if span and span.proof.driver == bit and max(span.low, low) < min(span.high, high):
        return TailBehaviour(
            ANYTHING,
            limits=select_best_proofs(kept),
            span=Span(max(span.low, low), min(span.high, high), span.proof),
        )
    return TailBehaviour(ANYTHING, limits=select_best_proofs(kept))
