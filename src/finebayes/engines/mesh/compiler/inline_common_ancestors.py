"""Inline a formula's inputs that share an ancestor, since separate meshes lose ties and small differences."""

from dataclasses import replace
from itertools import islice

from finebayes.distributions.real_line import LocationScale
from finebayes.engines.mesh.compiler.builder import ProgramBuilder
from finebayes.engines.mesh.compiler.decomposition import (
    decompose_formula,
    fits_in_table,
    group_independent_parts,
)
from finebayes.engines.mesh.compiler.order_statistics import has_order_statistic
from finebayes.engines.mesh.refinement.pilot import Pilot
from finebayes.errors import UnsuitedError
from finebayes.expressions.algebra import (
    ONE,
    ZERO,
    build_difference,
    build_product,
    build_sum,
    count_occurrences,
    simplify,
)
from finebayes.expressions.branches import Branch
from finebayes.expressions.tree import Draw, Expr, call, substitute, walk
from finebayes.passes.merge_draws import LOGNORMAL, NORMAL

_MAX_ANCESTORS = 40
"""The limit on the search, which is quadratic in it."""
_MAX_SIZE = 1000
"""The operations at which inlining stops: it doubles the formula at each step of a nonlinear recurrence."""
_NARROW, _VERY_NARROW = 0.25, 0.05
"""The noise ratios below which a draw is rewritten as location plus noise, and below which it must be."""


class AncestorInliner:
    def __init__(self, builder: ProgramBuilder) -> None:
        self.builder = builder
        self.pilot = Pilot(builder.unknowns)
        self.with_noise: dict[str, Expr | None] = {}
        """Narrow draws, each rewritten as its location plus an independent noise."""

    def inline_common_ancestors(self, expr: Expr) -> Expr:
        """Return the formula in terms of the common ancestors if that fits in a table, else unchanged."""
        builder, inlined, expanded = self.builder, expr, []
        for _ in range(_MAX_ANCESTORS):
            name = self._find_dependent_input(builder.get_meshed_names(inlined))
            if name is None:
                break
            expanded.append(name)
            inlined = substitute(inlined, {name: self._get_definition(name) or self._reject_dependence(name)})
            if next(islice(walk(inlined), _MAX_SIZE, None), None):
                return self._keep_formula(expr, expanded)
        if not expanded:
            return expr
        inlined = simplify(inlined)
        if not (fits_in_table(builder, inlined) or has_order_statistic(builder, inlined)):
            inlined = group_independent_parts(builder, inlined)
            repeats = any(
                count > 1 and name in builder.meshed for name, count in count_occurrences(inlined).items()
            )
            if repeats and not fits_in_table(builder, inlined):
                return self._keep_formula(expr, expanded)
        for name in [name for name in expanded if name not in builder.formulas]:
            self._replace_definition(name)
        return inlined

    def _keep_formula(self, expr: Expr, expanded: list[str]) -> Expr:
        """Return the original formula, unless separate meshes cannot resolve the noise of an input."""
        for name in expanded:
            if name not in self.builder.formulas and self._find_tight_parents(name):
                self._reject_dependence(name)
        return expr

    def _reject_dependence(self, name: str) -> Expr:
        raise UnsuitedError(
            f"Node {self.builder.node!r} combines {self.builder.unknowns[name].node!r} with a value that it "
            "depends on with less noise than a mesh resolves. Use method='sample'."
        )

    def _find_tight_parents(self, name: str) -> set[str]:
        """Return the meshed unknowns that some draw of this one depends on with very little noise."""
        draws = (part.outcome for part in self.builder.unknowns[name].parts if isinstance(part.outcome, Draw))
        return self.builder.get_meshed_names(
            *(
                d
                for d in draws
                if self.builder.get_meshed_names(d) and self.pilot.compute_noise_ratio(d) < _VERY_NARROW
            )
        )

    def _find_dependent_input(self, inputs: set[str]) -> str | None:
        """Return an input that has a definition and shares an ancestor with another input."""
        if not 2 <= len(inputs) <= _MAX_ANCESTORS or not self._may_share_ancestor(inputs):
            return None
        ancestors = {name: self._collect_ancestors(name, through_all_draws=False) for name in sorted(inputs)}
        for name, own in sorted(ancestors.items(), key=lambda item: -len(item[1])):
            if len(own) > 1 and any(other != name and own & theirs for other, theirs in ancestors.items()):
                return name
        return None

    def _may_share_ancestor(self, inputs: set[str]) -> bool:
        """A cheap necessary condition, which treats every draw as narrow."""
        ancestors = [self._collect_ancestors(name, through_all_draws=True) for name in inputs]
        return len(set().union(*ancestors)) < sum(map(len, ancestors))

    def _collect_ancestors(self, name: str, *, through_all_draws: bool) -> set[str]:
        ancestors, pending = {name}, [name]
        while pending and len(ancestors) < _MAX_ANCESTORS:
            current = pending.pop(0)
            if through_all_draws:
                parents = self.builder.meshed.intersection(self.builder.unknowns[current].parents)
            else:
                definition = self._get_definition(current)
                parents = (
                    self._find_tight_parents(current)
                    if definition is None
                    else self.builder.get_meshed_names(definition)
                )
            pending.extend(sorted(parents - ancestors))
            ancestors |= parents
        return ancestors

    def _get_definition(self, name: str) -> Expr | None:
        if name in self.builder.formulas:
            return self.builder.formulas[name]
        if name not in self.with_noise:
            self.with_noise[name] = self._split_location_and_noise(name)
        return self.with_noise[name]

    def _split_location_and_noise(self, name: str) -> Expr | None:
        builder, parts = self.builder, self.builder.unknowns[name].parts
        draw = parts[0].outcome if len(parts) == 1 and parts[0].guard == ONE else None
        if (
            not isinstance(draw, Draw)
            or not builder.get_meshed_names(draw)
            or not self.pilot.compute_noise_ratio(draw) < _NARROW
        ):
            return None
        if isinstance(draw.family, LocationScale) or draw.family == LOGNORMAL:
            *shape, location, scale = draw.args
            noise = Draw(NORMAL if draw.family == LOGNORMAL else draw.family, (*shape, ZERO, ONE))
        elif len(draw.family.locations) == len(draw.args):
            location, scale = draw.args[0], ONE
            noise = Draw(draw.family, tuple(build_difference(arg, location) for arg in draw.args))
        else:
            return None
        if builder.get_meshed_names(noise):
            return None
        value = build_sum(
            location, build_product(scale, builder.add_unknown(builder.build_unknown([Branch(ONE, noise)])))
        )
        return call("exp", value) if draw.family == LOGNORMAL else value

    def _replace_definition(self, name: str) -> None:
        builder, old = self.builder, self.builder.unknowns[name]
        formula = builder.formulas[name] = decompose_formula(builder, self.with_noise[name] or ZERO)
        new = builder.build_unknown([Branch(ONE, formula)], name=name)
        builder.unknowns[name] = replace(old, parents=new.parents, parts=new.parts)
