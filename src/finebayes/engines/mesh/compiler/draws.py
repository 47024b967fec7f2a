"""Lower the draws in a formula to unknowns."""

from collections.abc import Iterable

import numpy as np

from finebayes.engines.mesh.compiler.builder import ProgramBuilder
from finebayes.engines.mesh.compiler.compounds import lower_compound_sum
from finebayes.engines.mesh.compiler.decomposition import (
    decompose_formula,
    fits_in_table,
    reduce_to_one_input,
)
from finebayes.engines.mesh.compiler.inline_common_ancestors import AncestorInliner
from finebayes.engines.mesh.compiler.order_statistics import lower_order_statistics
from finebayes.engines.mesh.grid.coordinates import LARGEST
from finebayes.engines.mesh.program import has_kinks
from finebayes.engines.mesh.refinement.pilot import ROOT_SCORE
from finebayes.expressions.algebra import ONE, build_difference, is_call, simplify
from finebayes.expressions.branches import Branch, combine_guards, list_alternatives
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.tree import Call, Draw, Expr, Name, Number, walk
from finebayes.passes.merge_draws import BERNOULLI, merge_draws


class DrawLowering:
    def __init__(self, builder: ProgramBuilder) -> None:
        self.builder = builder
        self.inliner = AncestorInliner(builder)
        self.drawn = 0
        """The number of draws that have been given an unknown."""
        self.origins: dict[int, tuple[Expr, str]] = {}
        """By the identity of each draw that was inlined into its only reader: the draw and its node."""

    def merge_formula(self, expr: Expr) -> Expr:
        """Return the formula with as few draws as closure under sums and products allows."""
        if not expr.is_random and not is_call(expr, "compound"):
            return expr
        args: tuple[Expr, ...]
        if is_call(expr, "compound"):
            count, term = expr.args
            nested = any(is_call(part, "compound") for part in walk(term))  # its count is fresh for each term
            args = self.lower_formula(self.merge_formula(count)), term if nested else self.merge_formula(term)
        else:
            args = tuple(map(self.merge_formula, expr.args))
        unmerged = expr.with_args(args)
        merged = merge_draws(unmerged, self._have_same_inputs)
        return unmerged if merged is not unmerged and _overflows(merged) else merged

    def lower_formula(self, expr: Expr) -> Expr:
        """Return an equivalent formula that has no draws and fits in one table."""
        expr = self.materialize_draws(expr)
        if not expr.args:
            return expr
        if (folded := self.builder.fold_saturated(expr)) != expr:
            expr = simplify(folded)
        return decompose_formula(
            self.builder, lower_order_statistics(self.builder, self.inliner.inline_common_ancestors(expr))
        )

    def materialize_draws(self, expr: Expr) -> Expr:
        """Replace each draw, and each choice among draws, by an unknown."""
        if is_call(expr, "compound"):
            self.drawn += 1
            count, term = expr.args
            return lower_compound_sum(
                self.builder, self.lower_formula(count), lambda: self.lower_formula(self.merge_formula(term))
            )
        if not expr.is_random:
            return simplify(expr)
        if isinstance(expr, Draw) or is_choice(expr):
            options = self.split_mixture(expr)
            if isinstance(expr, Draw) or fits_in_table(
                self.builder, *(part for option in options for part in option)
            ):
                return self.add_mixture(options, node=self.origins.get(id(expr), (expr, None))[1])
        return simplify(expr.with_args(tuple(map(self.materialize_draws, expr.args))))

    def add_mixture(self, options: list[Branch], states: int | None = None, node: str | None = None) -> Name:
        self.drawn += 1
        unknown = self.builder.build_unknown(
            [Branch(guard, self.reduce_scope(draw)) for guard, draw in options], states
        )
        unknown.node = node or unknown.node
        return self.builder.add_unknown(unknown)

    def split_mixture(self, expr: Expr) -> list[Branch]:
        """Return the formula as a mixture of deterministic formulas and of draws with deterministic
        arguments.
        """
        if isinstance(expr, Draw):
            return [Branch(ONE, self.materialize_arguments(expr))]
        if not is_choice(expr):
            return [Branch(ONE, self.lower_formula(expr))]
        assert isinstance(expr, Call)
        selector, *outcomes = expr.args
        if expr.op == "if" and isinstance(selector, Draw) and selector.family == BERNOULLI:
            probability = reduce_to_one_input(self.builder, self.lower_formula(selector.args[0]))
            choices = [
                Branch(probability, outcomes[0]),
                Branch(build_difference(ONE, probability), outcomes[1]),
            ]
        else:
            selector = self.lower_formula(selector)
            if self.builder.get_meshed_names(selector) and len(selector.names) > 1:
                selector = self.builder.materialize_formula(selector)
            choices = list_alternatives(Call(expr.op, (selector, *outcomes)))
        return [
            Branch(combine_guards(guard, inner), outcome)
            for guard, option in choices
            for inner, outcome in self.split_mixture(option)
        ]

    def materialize_arguments(self, draw: Draw) -> Expr:
        return Draw(draw.family, tuple(map(self.materialize_draws, draw.args)))

    def reduce_scope(self, draw: Expr) -> Expr:
        """Return a draw whose arguments each read one meshed unknown, unless they share the same two."""
        if not isinstance(draw, Draw) or len(draw.names) <= 1:
            return draw
        builder = self.builder
        args = [self.lower_formula(arg) for arg in draw.args]
        reads = [builder.get_meshed_names(arg) for arg in args]
        if sum(map(len, reads)) > len(builder.get_meshed_names(*args)) and fits_in_table(builder, *args):
            kinked = any(len(names) > 1 and has_kinks(arg) for arg, names in zip(args, reads, strict=True))
            if (
                not kinked
                and len({find_core(arg) for arg in args if len(builder.get_meshed_names(arg)) > 1}) != 1
            ):
                return Draw(draw.family, tuple(args))
        wide = not fits_in_table(builder, *args)
        return Draw(
            draw.family,
            tuple(
                reduce_to_one_input(builder, a) if wide or len(names) > 1 else a
                for a, names in zip(args, reads, strict=True)
            ),
        )

    def _have_same_inputs(self, exprs: Iterable[Expr]) -> bool:
        parts = list(exprs)
        nested = any(arg.is_random for part in parts for arg in part.args)
        return not nested and len({frozenset(self.builder.get_meshed_names(part)) for part in parts}) == 1


def _overflows(expr: Expr) -> bool:
    """Whether it is a draw beyond the range of a mesh, as exp(Normal(1000, 1)) is once it is merged."""
    if not isinstance(expr, Draw) or not all(isinstance(arg, Number) for arg in expr.args):
        return False
    parameters = (evaluate(arg, {}) for arg in expr.args)
    return bool(expr.family.approximate_quantile(np.float64(ROOT_SCORE), *parameters) >= LARGEST)


def is_choice(expr: Expr) -> bool:
    """Whether it is an `if` or a `choose` among formulas that hold draws."""
    return is_call(expr, "if", "choose") and any(option.is_random for option in expr.args[1:])


def find_core(expr: Expr) -> Expr:
    """Return the innermost subexpression that still reads all the formula's names."""
    while len(reading := [arg for arg in expr.args if arg.names]) == 1:
        expr = reading[0]
    return expr.with_args(tuple(reading)) if is_call(expr, "add", "mul") else expr
