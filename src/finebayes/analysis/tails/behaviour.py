"""Abstract interpretation of a value's tails: proofs that a moment diverges, and their arithmetic.

A proof fixes every draw but one, its driver, and follows the value as the driver approaches a limit. If a
moment is infinite on a set of the other draws that has positive probability, it is infinite. A set of draws
is a bit mask.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from finebayes.expressions.intervals import Range
from finebayes.expressions.ranges import compute_image

INF = math.inf
type Limit = tuple[float, int]
"""A point, and the side from which it is approached: 1 for above, -1 for below."""
PLUS_INFINITY, MINUS_INFINITY, ZERO_FROM_ABOVE, ZERO_FROM_BELOW = (INF, -1), (-INF, 1), (0.0, 1), (0.0, -1)
_MARGIN = 1e-12


class Proof(NamedTuple):
    """The moment of this order is infinite: that of |X| at an infinite limit, else of 1 / |X - limit|."""

    order: float
    driver: int
    assumed: int = 0
    """The other draws that must fall in some set of positive probability."""


class Span(NamedTuple):
    """An open interval where the density is locally bounded away from 0."""

    low: float
    high: float
    proof: Proof


@dataclass(frozen=True)
class TailBehaviour:
    range: Range
    """Bounds that hold surely."""
    draws: int = 0
    """The draws that the value depends on."""
    limits: Mapping[Limit, Proof] = field(default_factory=dict)
    span: Span | None = None
    atoms: tuple[float, ...] = ()
    """Some values that have positive probability."""
    is_never_zero: bool = False

    @property
    def number(self) -> float | None:
        return self.range.low if self.range.low == self.range.high else None

    def get_proof(self, limit: Limit) -> Proof | None:
        if self.span and self.span.low + _MARGIN < limit[0] < self.span.high - _MARGIN:
            return min(self.span.proof, self.limits.get(limit, self.span.proof))
        return self.limits.get(limit)

    def iterate_proofs(self, *limits: Limit) -> Iterator[tuple[Limit, Proof]]:
        return ((limit, proof) for limit in limits if (proof := self.get_proof(limit)))

    def is_surely_between(self, low: float, high: float) -> bool:
        """Whether it lies strictly between two numbers with probability 1."""
        above = low < self.range.low or (self.is_never_zero and low == self.range.low == 0)
        below = self.range.high < high or high == INF or (self.is_never_zero and high == self.range.high == 0)
        return (above or low == -INF) and below

    def may_be_between(self, low: float, high: float) -> bool:
        """Whether it is proved to lie strictly between two numbers with positive probability."""
        if self.span and max(low, self.span.low) + _MARGIN < min(high, self.span.high):
            return True
        return self.is_surely_between(low, high) or any(low < atom < high for atom in self.atoms)

    def condition_proof(self, proof: Proof, low: float, high: float) -> Proof | None:
        """The proof, if it still holds with this value held fixed between two numbers."""
        if self.draws & proof.driver:
            return None
        if self.is_surely_between(low, high):
            return proof
        if self.draws & proof.assumed or not self.may_be_between(low, high):
            return None
        return proof._replace(assumed=proof.assumed | self.draws)


def build_constant(value: float) -> TailBehaviour:
    return TailBehaviour(Range(value, value, float(value).is_integer()), atoms=(value,))


def select_best_proofs(proofs: Iterable[tuple[Limit, Proof | None]]) -> dict[Limit, Proof]:
    limits: dict[Limit, Proof] = {}
    for limit, proof in proofs:
        if proof:
            limits[limit] = min(proof, limits.get(limit, proof))
    return limits


def build_unproved(op: str, *args: TailBehaviour) -> TailBehaviour:
    """The result of an operation, with nothing proved but its bounds."""
    draws = 0
    for arg in args:
        draws |= arg.draws
    return TailBehaviour(compute_image(op, *(arg.range for arg in args)), draws)


def is_nonzero(x: TailBehaviour) -> bool:
    return x.is_never_zero or x.range.low > 0 or x.range.high < 0


def map_span(span: Span | None, function: Callable[[float], float], low: float = -INF) -> Span | None:
    """The image of the part above `low`, under a smooth function that rises or falls strictly."""
    if span is None or span.high <= low:
        return None
    first, last = sorted((function(max(span.low, low)), function(span.high)))
    return Span(first, last, span.proof) if first < last else None


def _apply_affine(x: TailBehaviour, slope: float, shift: float, result: TailBehaviour) -> TailBehaviour:
    if not slope or not math.isfinite(slope + shift):
        return result

    def transform(value: float) -> float:
        return slope * value + shift

    limits = select_best_proofs(
        ((transform(point), side if slope > 0 else -side), proof)
        for (point, side), proof in x.limits.items()
        if math.isinf(point) == math.isinf(transform(point))
    )
    return replace(
        result, limits=limits, span=map_span(x.span, transform), atoms=tuple(map(transform, x.atoms))
    )


def negate(x: TailBehaviour) -> TailBehaviour:
    return multiply(x, build_constant(-1.0))


def add(x: TailBehaviour, y: TailBehaviour) -> TailBehaviour:
    result = build_unproved("add", x, y)
    if min(x.range.low, y.range.low) >= 0 and (is_nonzero(x) or is_nonzero(y)):
        result = replace(result, is_never_zero=True)
    proofs, span = [], None
    for operand, other in ((x, y), (y, x)):
        if other.number is not None:
            return _apply_affine(operand, 1.0, other.number, result)
        for limit, proof in operand.iterate_proofs(PLUS_INFINITY, MINUS_INFINITY):
            cannot_cancel = other.range.low > -INF if limit == PLUS_INFINITY else other.range.high < INF
            if cannot_cancel or not other.draws & proof.driver:
                proofs.append((limit, proof))
        if operand.span and operand.span[:2] == (-INF, INF) and not other.draws & operand.span.proof.driver:
            span = operand.span
    if span is None and x.span and y.span and (proof_of_sum := y.condition_proof(x.span.proof, *y.span[:2])):
        proof_of_sum = proof_of_sum._replace(assumed=proof_of_sum.assumed | y.draws)
        span = (
            None
            if x.draws & y.draws
            else Span(x.span.low + y.span.low, x.span.high + y.span.high, proof_of_sum)
        )
    return replace(result, limits=select_best_proofs(proofs), span=span)


def multiply(x: TailBehaviour, y: TailBehaviour) -> TailBehaviour:
    result = replace(build_unproved("mul", x, y), is_never_zero=is_nonzero(x) and is_nonzero(y))
    proofs, span = [], None
    for operand, other in ((x, y), (y, x)):
        if other.number is not None:
            return _apply_affine(operand, other.number, 0.0, result)
        for (point, side), proof in operand.iterate_proofs(
            PLUS_INFINITY, MINUS_INFINITY, ZERO_FROM_ABOVE, ZERO_FROM_BELOW
        ):
            cannot_cancel = point and other.range.low > 0
            proofs.append(((point, side), proof if cannot_cancel else other.condition_proof(proof, 0, INF)))
            proofs.append(((-point, -side), other.condition_proof(proof, -INF, 0)))
        if (
            operand.span
            and operand.span[:2] in ((0, INF), (-INF, INF))
            and (conditioned := other.condition_proof(operand.span.proof, 0, INF))
        ):
            span = operand.span._replace(proof=conditioned)
    return replace(result, limits=select_best_proofs(proofs), span=span)


def power(x: TailBehaviour, exponent: float) -> TailBehaviour:
    result = replace(build_unproved("pow", x, build_constant(exponent)), is_never_zero=is_nonzero(x))
    if not exponent or math.isinf(exponent):
        return result
    proofs = []
    for (point, side), proof in x.iterate_proofs(
        PLUS_INFINITY, ZERO_FROM_ABOVE, *((MINUS_INFINITY, ZERO_FROM_BELOW) if exponent % 1 == 0 else ())
    ):
        image, sign = PLUS_INFINITY if bool(point) == (exponent > 0) else ZERO_FROM_ABOVE, 1
        if (point, side) in (MINUS_INFINITY, ZERO_FROM_BELOW) and exponent % 2:
            sign = -1
        proofs.append(((sign * image[0], sign * image[1]), proof._replace(order=proof.order / abs(exponent))))
    span = map_span(
        x.span,
        lambda end: compute_image("pow", build_constant(end).range, build_constant(exponent).range).low,
        0.0,
    )
    return replace(result, limits=select_best_proofs(proofs), span=span)


def divide(x: TailBehaviour, y: TailBehaviour) -> TailBehaviour:
    return multiply(x, build_constant(1 / y.number) if y.number else power(y, -1.0))


def absolute(x: TailBehaviour) -> TailBehaviour:
    limits = select_best_proofs(
        (PLUS_INFINITY if point else ZERO_FROM_ABOVE, p)
        for (point, _), p in x.iterate_proofs(PLUS_INFINITY, MINUS_INFINITY, ZERO_FROM_ABOVE, ZERO_FROM_BELOW)
    )
    return replace(
        build_unproved("abs", x),
        limits=limits,
        span=map_span(x.span, float, 0.0),
        is_never_zero=is_nonzero(x),
    )


def exponential(x: TailBehaviour) -> TailBehaviour:
    """The exponential of a power tail has no moment at all."""
    limits = {
        PLUS_INFINITY if limit == PLUS_INFINITY else ZERO_FROM_ABOVE: p._replace(order=0.0)
        for limit, p in x.iterate_proofs(PLUS_INFINITY, MINUS_INFINITY)
    }
    span = map_span(x.span, lambda end: compute_image("exp", build_constant(end).range).low)
    return replace(build_unproved("exp", x), limits=limits, span=span, is_never_zero=True)


def logarithm(x: TailBehaviour) -> TailBehaviour:
    return replace(
        build_unproved("log", x), span=map_span(x.span, lambda end: math.log(end) if end else -INF, 0.0)
    )


def maximum(x: TailBehaviour, y: TailBehaviour) -> TailBehaviour:
    limits = select_best_proofs([*x.iterate_proofs(PLUS_INFINITY), *y.iterate_proofs(PLUS_INFINITY)])
    span = map_span(x.span, float, y.range.high) or map_span(y.span, float, x.range.high)
    return replace(
        build_unproved("max", x, y), limits=limits, span=span, is_never_zero=is_nonzero(x) and is_nonzero(y)
    )


def minimum(x: TailBehaviour, y: TailBehaviour) -> TailBehaviour:
    return negate(maximum(negate(x), negate(y)))
