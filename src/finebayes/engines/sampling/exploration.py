"""Search the remote regions that can move an answer although a run would seldom draw them.

These are heavy tails, tails that run out to a vague prior, tails that the query asks for, and rare branches.
A region that matters joins the proposal. One that cannot be resolved is bounded and counted as error.
"""

import math
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from finebayes.engines.protocol import ZeroLikelihoodError
from finebayes.engines.sampling.adaptation import (
    BRANCH_ITERATIONS,
    FIT_COST,
    SearchError,
    fit_posterior,
    get_training_size,
)
from finebayes.engines.sampling.branches import Branch, list_branches
from finebayes.engines.sampling.compiled import CompiledProgram
from finebayes.engines.sampling.context import NEGLIGIBLE_PROBABILITY, Context, Task
from finebayes.engines.sampling.float_range import estimate_float_errors
from finebayes.engines.sampling.influence import PINNED, Moments, compute_influence
from finebayes.engines.sampling.linearity import is_generalized_linear
from finebayes.engines.sampling.mixture_fit import compute_effective_size, count_isolated_modes
from finebayes.engines.sampling.proposal import Gaussian, Proposal, Stream
from finebayes.engines.sampling.sample import Sample, SortedDraws, draw_pilot, draw_sample
from finebayes.engines.sampling.tails import Region, Tail, follow_tail
from finebayes.expressions.algebra import is_call
from finebayes.expressions.tree import Name, walk

_TAIL_WORK_SHARE, _BRANCH_WORK_SHARE = 0.4, 0.1
"""Of the budget."""
_MAX_BRANCH_WORK = 2e8
"""A real model has many branches that cannot be taken, and each costs a whole search."""
_BRANCH_WORK_AT_UNIT_TOL = 3e7
"""For all branches together. It grows as `tol` falls, and stays below the cost of a wide model's run."""
_TRIAL_SIZE, _MIN_TRIAL_SIZE = 32, 3
"""The draws that are forced into a branch, and the fewest that must take it."""
_MAX_HEAVY_TAIL_SLOTS = 50
"""In more dimensions a tail cannot be followed far, and the run's own error has to show a heavy one."""
_NEGLIGIBLE_SHARE = 0.05
"""Of `tol`: a region with a smaller effect is left out."""
_MAX_COVERED_EFFECT = 100
"""A draw's weight times its influence. Above this, a run would need too many draws to average it out."""
_MIN_PINNED_SHARE, _MAX_PINNED_SHARE = 0.02, 0.5
_MIN_VAGUE_RATIO, _MAX_VAGUE_RATIO = 100, 1e8
"""Of a prior's reach over the posterior's spread. The pilot covers less; more is an unbounded prior."""
_MAX_PILOT_TAIL = 1e-3
"""The pilot resolves tails down to this probability by itself."""
_MIN_BRANCH_SIZE = 3
"""The effective draws of the pilot that show a branch's effect."""
_MIN_BRANCH_PROBABILITY = 1e-30
_MAX_ISOLATED_MODES, _LOST_MODE_ERROR = 4, 0.05
"""Tempering loses modes of under about 1 % of the mass. Many isolated ones suggest that it has."""
_MANY_MODES = "The posterior has many narrow modes, and sampling may have missed some. Use method='mesh'."
_HEAVY_TAIL = (
    "Its tail falls about as fast as the slowest power that has a mean or a variance, so sampling cannot "
    "estimate those. Use method='mesh', or cap the node."
)
_REMOTE_TAIL = (
    "Its posterior may have a thin tail that runs out to its prior, or down to `tail`, and sampling could "
    "not follow that. Narrow the priors, or raise `tol`, `tail` or `seconds`."
)
_RARE_BRANCH = (
    "A branch of its formula may have a large effect, and no draw was found in it. Use method='mesh'."
)


class Bias(NamedTuple):
    """A bound on the error from a region that could not be explored."""

    error: float
    obstacle: str
    influence: float = math.inf
    """That of one draw in the region, if it is known and a run can draw the region."""

    def get_error(self, draw_count: float) -> float:
        """A region that `draw_count` draws have missed has a probability of about its reciprocal at most."""
        return min(self.error, self.influence / draw_count)


def explore_posterior(
    program: CompiledProgram, components: list[Gaussian], context: Context
) -> Task[Exploration]:
    pilot = yield from draw_pilot(program, components, context)
    if not pilot.weights.any():
        raise ZeroLikelihoodError
    exploration = Exploration(program, components, pilot, context)
    if _may_have_lost_modes(program, components):
        for name in program.query.targets:
            exploration.add_bias(name, _LOST_MODE_ERROR, _MANY_MODES)
    for search in (exploration.search_branches, exploration.search_tails):
        yield from search()
        if exploration.components is not components:
            components = exploration.components
            exploration.pilot = yield from draw_pilot(program, components, context)
    for error in (yield from estimate_float_errors(program, exploration.pilot, exploration.moments, context)):
        exploration.add_bias(*error)
    return exploration


class Exploration:
    """The proposal's components, a pilot sample from them, and what the searches have found."""

    def __init__(
        self, program: CompiledProgram, components: list[Gaussian], pilot: Sample, context: Context
    ) -> None:
        self.program, self.components, self.pilot, self.context = program, components, pilot, context
        self.min_effect = _NEGLIGIBLE_SHARE * program.query.tol
        self.moments = {name: Moments.from_tail_indices(*each) for name, each in program.tail_indices.items()}
        """Of the targets with heavy tails."""
        self.biases: list[tuple[str, Bias]] = []
        """Each with its target, or with '' for the evidence."""
        self._regions: list[tuple[Region, np.ndarray]] = []
        """Those that matter, each with the influence of its draws."""

    def add_bias(self, name: str, error: float, obstacle: str, influence: float = math.inf) -> None:
        if error > self.min_effect:
            self.biases.append((name, Bias(min(error, 1.0), obstacle, influence)))

    def search_branches(self) -> Task[None]:
        """Search for each branch upstream of a numeric target that the pilot has seldom drawn."""
        program, context = self.program, self.context
        names = program.numeric_targets
        if not (branches := list_branches(program.source, map(Name, names))):
            return
        allowance = _BRANCH_WORK_AT_UNIT_TOL / math.sqrt(program.query.tol)
        work_limit = min(context.get_work_limit(_BRANCH_WORK_SHARE), context.work + allowance)
        for branch in (yield from self._screen_branches(branches)):
            yield from self._search_branch(branch, work_limit)

    def _screen_branches(self, branches: list[Branch]) -> Task[list[Branch]]:
        """Drop the branches that the pilot has often drawn, and those whose draws have ordinary values.

        To see a branch's values, the names that it sets equal to a constant are set so in a few draws.
        """
        program, pilot, context = self.program, self.pilot, self.context
        monitored = program.select((), monitors=[branch.condition for branch in branches], is_prior=True)
        masks = (yield from monitored.evaluate_outputs(pilot.scores, context)) == 1
        rare = [
            (branch, mask & (pilot.weights > 0))
            for branch, mask in zip(branches, masks, strict=True)
            if compute_effective_size(weights := pilot.weights[mask]) < _MIN_BRANCH_SIZE
            and weights.sum() < 0.5
        ]
        if not rare:
            return []
        names, owners = program.numeric_targets, np.repeat(np.arange(len(rare)), _TRIAL_SIZE)
        overrides: dict[str, np.ndarray] = defaultdict(lambda: np.full(len(owners), np.nan))
        for index, (branch, _) in enumerate(rare):
            for name, value in branch.assignments.items():
                overrides[name][owners == index] = value
        scores = pilot.scores[:, context.rng.choice(len(pilot.weights), len(owners), p=pilot.weights)]
        forced = program.select(names, monitors=[branch.condition for branch, _ in rare], is_prior=True)
        outputs = yield from forced.evaluate_outputs(scores, context, overrides)
        suspects = []
        for index, (branch, mask) in enumerate(rare):
            is_taken = (owners == index) & (outputs[len(names) + index] == 1)
            values = [np.append(pilot.values[n][mask], outputs[i, is_taken]) for i, n in enumerate(names)]
            if len(values[0]) < _MIN_TRIAL_SIZE or any(map(self._has_outlier, names, values, strict=True)):
                suspects.append(branch)
        return suspects

    def _has_outlier(self, name: str, values: np.ndarray) -> bool:
        draws, moments = self.pilot.sort_draws(name), self.moments.get(name, Moments())
        return bool((compute_influence(draws, moments, 1.0, (values, 1.0)) > _MAX_COVERED_EFFECT / 2).any())

    def _search_branch(self, branch: Branch, work_limit: float) -> Task[None]:
        program, pilot, context = self.program, self.pilot, self.context
        names = [
            n
            for n in program.numeric_targets
            if branch.condition.names <= set(program.source.list_ancestors([n]))
        ]
        restricted = program.select((), condition=branch.condition)
        log_floor = math.log(_MIN_BRANCH_PROBABILITY) + min(
            pilot.log_evidence - pilot.log_likelihood.max(), 0.0
        )
        sample_work = get_training_size(restricted.get_slots()) * (restricted.cost + FIT_COST)
        try:
            if context.work > work_limit or sample_work > _MAX_BRANCH_WORK / 5:
                raise SearchError(0.0)
            work_limit = min(
                work_limit, context.work + min(BRANCH_ITERATIONS * sample_work, _MAX_BRANCH_WORK)
            )
            components = yield from fit_posterior(restricted, context, log_floor, work_limit)
        except SearchError as failure:
            if failure.log_bound > log_floor and math.isfinite(branch.jump):
                (name,) = branch.root.names
                influence = float((branch.jump / np.float64(pilot.sort_draws(name).spread)) ** 2 / 2)
                self.add_bias(name, math.exp(failure.log_bound) * influence, _RARE_BRANCH, influence)
            return
        restricted = program.select(names, condition=branch.condition)
        proposal = Proposal.for_training(program.dimensions, components)
        sample = yield from draw_sample(
            restricted, proposal, get_training_size(restricted.get_slots()), context
        )
        region = Region.from_sample(components, sample, sample.weights > 0, pilot.log_evidence)
        for name in names:
            self._add_region(region, name)

    def search_tails(self) -> Task[None]:
        """Follow each tail that is heavy, that has a vague prior, or that the query asks for."""
        program, work_limit = self.program, self.context.get_work_limit(_TAIL_WORK_SHARE)
        prior = yield from self._draw_prior()
        for name in program.numeric_targets:
            yield from self._search_target_tails(name, prior.get(name), work_limit)

    def _draw_prior(self) -> Task[dict[str, np.ndarray]]:
        """Unweighted draws of the targets, if the evidence may leave a ridge that runs out to the prior."""
        program = self.program
        if not (program.is_weighted and program.numeric_targets):
            return {}
        if program.is_centered:
            yield from self.context.spend(program.compile_work)
            program = CompiledProgram(program.query, program.measure)
        if is_generalized_linear(program.source, program.likelihood_names):
            return {}
        program = program.select(program.numeric_targets, is_prior=True)
        return (yield from draw_sample(program, Proposal(program.dimensions), 1024, self.context)).values

    def _search_target_tails(self, name: str, prior: np.ndarray | None, work_limit: float) -> Task[None]:
        program, context = self.program, self.context
        draws, moments = self.pilot.sort_draws(name), self.moments.get(name, Moments())
        is_heavy = moments.order == 1 or (moments.order == 2 and _looks_heavy(draws))
        is_heavy = is_heavy and len(program.get_slots([name])) <= _MAX_HEAVY_TAIL_SLOTS
        log_query_mass = math.log(program.query.tail / 3) if program.query.tail < _MAX_PILOT_TAIL else 0.0
        indices = list(program.tail_indices.get(name, (math.inf, math.inf)))
        tails: list[tuple[Tail, float, bool]] = []
        for side, sign in enumerate((-1, 1)):
            order, scale = moments.order, moments.get_scale(draws)
            reach = sign * (program.source.ranges[name][side] - draws.median)
            is_unbounded = is_heavy and math.isinf(reach)
            if not is_heavy:  # twice the distance of the farthest prior draw is beyond any likely value
                reach = (
                    0.0
                    if prior is None
                    else min(reach, 2 * np.nanmax(sign * (prior - draws.median), initial=0.0))
                )
            ratio = min(reach / scale, _MAX_VAGUE_RATIO) if scale and not is_unbounded else 0.0
            influence = ratio**order if ratio > _MIN_VAGUE_RATIO else 0.0
            log_goal = min(log_query_mass, -math.log1p(influence / self.min_effect))
            if is_unbounded:
                log_goal = min(log_goal, math.log(NEGLIGIBLE_PROBABILITY))
            if not log_goal or not scale:
                continue

            def is_done(
                tail: Tail,
                log_goal: float = log_goal,
                order: int = order * is_unbounded,
                scale: float = scale,
            ) -> bool:
                is_resolved = tail.extrapolate_moment(order, scale) < self.min_effect
                is_resolved = is_resolved or math.isfinite(tail.bound_index())
                return (tail.log_mass < log_goal and is_resolved) or context.work > work_limit

            tail = yield from follow_tail(program, self.pilot, name, sign, is_done, context)
            if is_unbounded:
                indices[side] = min(indices[side], tail.bound_index())
                self.moments[name] = moments = Moments.from_tail_indices(*indices)
            tails.append((tail, influence, is_unbounded))
        for tail, influence, is_unbounded in tails:
            if is_unbounded and tail.is_informative:
                self.add_bias(
                    name, tail.extrapolate_moment(moments.order, moments.get_scale(draws)), _HEAVY_TAIL
                )
            if not tail.is_exhausted:
                self.add_bias(name, math.exp(tail.log_mass) * influence, _REMOTE_TAIL)
                if (
                    tail.log_mass > log_query_mass
                ):  # then only a run with many draws beyond `tail` resolves it
                    self.add_bias(name, 1.0, _REMOTE_TAIL, 1 / program.query.tail)
            for region in tail.regions:
                self._add_region(region, name)

    def _add_region(self, region: Region, name: str) -> None:
        moments, values = self.moments.get(name, Moments()), region.values[name]
        draws, mass, tail = self.pilot.sort_draws(name), region.masses.sum(), self.program.query.tail
        # A region far below `tail` changes no tail probability that the query asks for.
        tail_mass = (
            np.maximum(np.interp(values, draws.values, draws.tail_mass, 0, 0), mass)
            if mass > tail / 100
            else 1.0
        )
        influence = compute_influence(draws, moments, tail, (values, tail_mass))
        if region.masses @ influence > self.min_effect:
            self._regions.append((region, influence))
            self.components = self._cover_region(self.components, region, influence)

    def cover_regions(self, components: list[Gaussian]) -> list[Gaussian]:
        """Add the components of each region that these would seldom draw."""
        for region, influence in self._regions:
            components = self._cover_region(components, region, influence)
        return components

    def _cover_region(
        self, components: list[Gaussian], region: Region, influence: np.ndarray
    ) -> list[Gaussian]:
        dimensions, effects = self.program.dimensions, region.masses * influence
        log_weights = region.log_likelihood - self.pilot.log_evidence
        if components:
            stream = Stream(Proposal.for_estimation(dimensions, components), self.context.rng, 4096)
            log_weights = log_weights + stream.compute_log_ratio(region.scores)
        is_uncovered = np.exp(log_weights) * influence > _MAX_COVERED_EFFECT
        if not effects @ is_uncovered > max(self.min_effect, effects.sum() / 4):
            return components
        scale = np.clip(effects.sum(), _MIN_PINNED_SHARE, _MAX_PINNED_SHARE) / sum(
            g.share for g in region.components
        )
        pinned = [replace(g, share=g.share * scale, group=PINNED) for g in region.components]
        return (components or [Gaussian.create_standard(dimensions)]) + pinned


def _may_have_lost_modes(program: CompiledProgram, components: list[Gaussian]) -> bool:
    count = count_isolated_modes(components)
    formulas = (each.formula for each in program.query.select_relevant().values() if each.formula)
    periodic = (is_call(part, "sin", "cos", "tan", "mod") for formula in formulas for part in walk(formula))
    return count > _MAX_ISOLATED_MODES or (count > 1 and any(periodic))


def _looks_heavy(draws: SortedDraws) -> bool:
    """Whether the last thousandth of the probability holds over a quarter of the variance."""
    is_far = draws.tail_mass < 1e-3
    offsets = (draws.values[is_far] - draws.median) * np.sqrt(draws.weights[is_far]) / draws.spread
    return bool(offsets @ offsets > 0.25)
