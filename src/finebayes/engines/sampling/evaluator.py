"""Compile a formula with draws to a function of many draws at once.

Each draw reads one row, its slot, of an array of normal scores. A choice evaluates only the selected
option, so its options share their slots.
"""

from collections.abc import Sequence

import numpy as np

from finebayes.distributions.family import Values
from finebayes.distributions.numerics import mask_invalid
from finebayes.engines.sampling.custom_draw import CustomDraw
from finebayes.engines.sampling.quantiles import build_transport
from finebayes.errors import UnsuitedError
from finebayes.expressions.decimals import remove_rounding
from finebayes.expressions.evaluate import Compiler, Evaluator
from finebayes.expressions.functions import FUNCTIONS
from finebayes.expressions.tree import Apply, Call, Draw, Expr, Name, Number, walk
from finebayes.passes.merge_draws import merge_repeated_sum

_SOBOL_TERM_SLOTS = 12
"""The first terms of a compound sum take this many slots. The others are pseudo-random."""
_MAX_FIXED_TERM_SLOTS = 64
"""A sum with a constant count takes a slot for each draw, up to this many, so a proposal can move them."""
_MAX_TERMS, _MAX_TERMS_PER_BATCH = 1e6, 1e8
"""Beyond these, summing the terms one by one takes too long."""
_TERM_BLOCK_SIZE = 1 << 16
_COUNT = " count"
_CLOSED_FORM_FAMILIES = ("Normal", "LogNormal", "Uniform")


class Frame(dict[str, Values]):
    """The values of the names in n draws: numbers, arrays (..., n), or columns of data (m, 1)."""

    def __init__(self, scores: np.ndarray, rng: np.random.Generator) -> None:
        self.scores, self.rng, self.size = scores, rng, scores.shape[1]

    def get_score(self, slot: int) -> np.ndarray:
        return self.scores[slot]


class _Subframe(Frame):
    """Some draws of a frame. If `is_pseudorandom`, their scores are new and pseudo-random."""

    def __init__(self, parent: Frame, rows: np.ndarray, *, is_pseudorandom: bool = False) -> None:
        self.parent, self.rows, self.is_pseudorandom = parent, rows, is_pseudorandom
        self.rng, self.size = parent.rng, len(rows)

    def get_score(self, slot: int) -> Values:
        return (
            self.rng.standard_normal(self.size)
            if self.is_pseudorandom
            else self.parent.get_score(slot).take(self.rows)
        )

    def __missing__(self, name: str) -> Values:
        value = self.parent[name]
        if np.ndim(value) and value.shape[-1] > 1:
            value = value.take(self.rows, axis=-1)
        self[name] = value
        return value


def compile_formula(expr: Expr, slot: int = 0, *, exact: bool = False) -> tuple[Evaluator, int]:
    """The evaluator of a formula whose draws take the slots from `slot` on, and the next free slot."""
    compiler = _DrawCompiler(slot)
    return compiler.compile(expr, exact=exact), compiler.slot


class _DrawCompiler(Compiler):
    """Its evaluators take a `Frame`. They are not cached in the tree, as each draw has a slot of its own."""

    def __init__(self, slot: int) -> None:
        self.slot = slot

    def compile(self, expr: Expr, *, exact: bool = False) -> Evaluator:
        match expr:
            case Call("compound", (count, term)):
                return self._compile_compound(count, term, exact)
            case Call("choose" | "if") if (merged := _merge_choice_of_draws(expr)) is not None:
                return self.compile(merged)
            case Call("choose") if (constants := _tabulate_constants(expr)) is not None:
                return self._compile_lookup(*constants)
            case Call("choose", (selector, *options)):
                return self._compile_choice(selector, options, exact)
            case Call("if", (condition, then, otherwise)) if _is_expensive(then) or _is_expensive(otherwise):
                return self._compile_choice(Call("not", (condition,)), [then, otherwise], exact)
            case Draw() | CustomDraw():
                function = build_transport(expr) if isinstance(expr, Draw) else expr.function
                parts, slot = [self.compile(arg) for arg in expr.args], self.slot
                self.slot += 1
                return lambda frame: function(frame.get_score(slot), *[part(frame) for part in parts])
        return self.compile_operation(expr, exact=exact)

    def _compile_lookup(self, selectors: tuple[Expr, ...], array: np.ndarray) -> Evaluator:
        parts = [self.compile(selector, exact=True) for selector in selectors]
        padded = np.pad(array, (0, 1), constant_values=np.nan).ravel()

        def run(frame: Frame) -> Values:
            row: Values = np.intp(0)
            for part, count in zip(parts, array.shape, strict=True):
                row = row * (count + 1) + _get_option_index(part(frame), count)
            return padded.take(row)

        return run

    def _compile_choice(self, selector: Expr, options: Sequence[Expr], exact: bool) -> Evaluator:
        select = self.compile(selector, exact=True)
        evaluators, ends = zip(
            *(compile_formula(option, self.slot, exact=exact) for option in options), strict=True
        )
        count, self.slot = len(evaluators), max(ends)

        def run(frame: Frame) -> Values:
            index = select(frame)
            if np.ndim(index) > 1:  # it differs from one datum to the next
                return FUNCTIONS["choose"].evaluate(index, *[evaluator(frame) for evaluator in evaluators])
            position = _get_option_index(index, count)
            if (first := position.min()) == position.max():
                return evaluators[first](frame) if first < count else np.float64(np.nan)
            if count <= 4:
                groups = [np.flatnonzero(position == option) for option in range(count)]
            else:
                order = position.argsort(kind="stable")
                groups = np.split(order, position.take(order).searchsorted(np.arange(1, count + 1)))[:count]
            parts = [
                (rows, evaluators[i](_Subframe(frame, rows))) for i, rows in enumerate(groups) if len(rows)
            ]
            leading = max((np.shape(value)[:-1] for _, value in parts), default=())
            result = np.full((*leading, frame.size), np.nan)
            for rows, value in parts:
                result[..., rows] = value
            return result

        return run

    def _compile_compound(self, count: Expr, term: Expr, exact: bool) -> Evaluator:
        counter = self.compile(count, exact=True)

        def evaluate_counts(frame: Frame) -> np.ndarray:
            n = np.broadcast_to(counter(frame), frame.size)
            return mask_invalid(n, (n >= 0) & (n == np.floor(n)))

        if (closed_form := merge_repeated_sum(Name(_COUNT), term)) is not None:
            summed = self.compile(closed_form, exact=exact)

            def draw_closed_form(frame: Frame) -> Values:
                frame[_COUNT] = evaluate_counts(frame)
                return summed(frame)

            return draw_closed_form
        slots_each = max(compile_formula(term)[1], 1)
        is_short = isinstance(count, Number) and count.value * slots_each <= _MAX_FIXED_TERM_SLOTS
        slot_count = int(count.value) * slots_each if is_short else _SOBOL_TERM_SLOTS  # type: ignore[attr-defined]
        sobol_terms = [self.compile(term, exact=exact) for _ in range(max(slot_count // slots_each, 1))]

        def sum_terms(frame: Frame) -> Values:
            n = evaluate_counts(frame)
            total = np.where(n <= _MAX_TERMS, 0.0, np.nan)
            n = np.where(n <= _MAX_TERMS, n, 0).astype(np.intp)
            for index, evaluator in enumerate(sobol_terms):
                if len(rows := np.flatnonzero(n > index)):
                    total[rows] += evaluator(_Subframe(frame, rows))
            ends = np.maximum(n - len(sobol_terms), 0).cumsum()
            if ends[-1] > _MAX_TERMS_PER_BATCH:
                raise UnsuitedError(
                    f"A compound sum has about {ends[-1] / len(ends):,.0f} terms, too many to draw one "
                    "by one. Use method='mesh', or replace it with a normal distribution."
                )
            for start in range(0, ends[-1], _TERM_BLOCK_SIZE):
                rows = np.repeat(
                    np.arange(len(ends)), np.diff(ends.clip(start, start + _TERM_BLOCK_SIZE), prepend=start)
                )
                terms = np.broadcast_to(
                    sobol_terms[0](_Subframe(frame, rows, is_pseudorandom=True)), len(rows)
                )
                total += np.bincount(rows, terms, frame.size)
            return remove_rounding(total, np.abs(total) * (1 + n / 4)) if exact else total

        return sum_terms


def _is_expensive(expr: Expr) -> bool:
    return expr.is_random or any(isinstance(part, Apply) for part in walk(expr))


def _merge_choice_of_draws(expr: Expr) -> Draw | None:
    """A choice between draws of one closed-form family, as one draw with chosen parameters."""
    if isinstance(expr, Draw):
        return (
            expr
            if expr.family.name in _CLOSED_FORM_FAMILIES and not any(arg.args for arg in expr.args)
            else None
        )
    if not (isinstance(expr, Call) and expr.op in ("choose", "if")) or expr.args[0].is_random:
        return None
    draws: list[Draw] = []
    for option in expr.args[1:]:
        if (draw := _merge_choice_of_draws(option)) is None or (draws and draw.family != draws[0].family):
            return None
        draws.append(draw)
    columns = zip(*(draw.args for draw in draws), strict=True)
    return Draw(draws[0].family, tuple(Call(expr.op, (expr.args[0], *column)) for column in columns))


def _tabulate_constants(expr: Expr) -> tuple[tuple[Expr, ...], np.ndarray] | None:
    """Nested choices between numbers, as their selectors and an array with an axis for each."""
    if isinstance(expr, Number):
        return (), np.array(expr.value)
    if not (isinstance(expr, Call) and expr.op == "choose") or any(arg.is_random for arg in expr.args[1:]):
        return None
    parts = [_tabulate_constants(option) for option in expr.args[1:]]
    if len({part and (part[0], part[1].shape) for part in parts}) > 1 or parts[0] is None:
        return None
    return (expr.args[0], *parts[0][0]), np.array([part[1] for part in parts if part])


def _get_option_index(index: Values, count: int) -> np.ndarray:
    """The option that an index selects, or `count` if it selects none."""
    position = np.asarray(index).astype(np.uint16 if count < 1 << 16 else np.uint32)
    return np.where(position == index, np.minimum(position, count), position.dtype.type(count))
