"""Posteriors and draws of a wide discrete network, by Rao-Blackwellised blocked Gibbs sampling.

Every iteration starts new chains from the particle filter, weighted by its evidence estimate. So the answer
is right even where no block can move a chain between modes, and the replicates then show the variance.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from finebayes.engines.protocol import ZeroLikelihoodError
from finebayes.engines.sampling.accumulators import CONFIDENCE, StateAccumulator
from finebayes.engines.sampling.context import (
    NEGLIGIBLE_PROBABILITY,
    RELATIVE_TOLERANCE_FACTOR,
    Context,
    Task,
    run_task,
)
from finebayes.engines.sampling.gibbs.blocks import Block, choose_blocks
from finebayes.engines.sampling.gibbs.particles import ParticleFilter
from finebayes.engines.sampling.gibbs.tables import build_tables
from finebayes.engines.sampling.run import EVIDENCE
from finebayes.engines.sampling.sobol import REPLICATES
from finebayes.engines.solution import Solution
from finebayes.ir.evidence import Exactly, compute_state_likelihood
from finebayes.ir.query import Query

_MAX_CHAINS = 2048
_FIRST_CHAINS_PER_REPLICATE = 32
"""The first iteration is small, to give an early answer."""
_PARTICLES_PER_CHAIN = 4
_GROUP_COUNT = 4
"""Iterations are independent, so cycling through this many sets of sums gives more replicates."""
_BURN_IN = 2
_RARE_PROBABILITY = 1e-3
"""A state below this gets a run of its own."""
_MAX_EMPTY_ITERATIONS = 8
"""After this many without a particle that agrees with the evidence, the likelihood is taken to be 0."""
_SETUP_WORK_PER_TABLE = 4e5


class GibbsSampler:
    """`create` builds one."""

    def __init__(
        self, query: Query, particle_filter: ParticleFilter, blocks: list[Block], context: Context
    ) -> None:
        self.query, self.filter, self.blocks, self.context = query, particle_filter, blocks, context
        self.tables = tables = particle_filter.tables
        self.targets = {tables.indices[name]: name for name in query.targets if name in tables.indices}
        max_entries = max((block.entries for block in blocks), default=0)
        bytes_per_chain = 2 * _PARTICLES_PER_CHAIN * len(tables.sizes) + 40 * max_entries
        max_chains = np.clip(query.budget.memory / 2 / bytes_per_chain, REPLICATES, _MAX_CHAINS)
        self.chains_per_replicate = int(max_chains) // REPLICATES
        self.accumulators = {
            v: StateAccumulator(tables.sizes[v], _GROUP_COUNT * REPLICATES) for v in self.targets
        }
        self.chain_counts = dict.fromkeys(self.targets, 0)
        """For each target, the chains that have reported it."""
        self.totals, self.log_scale = np.zeros(REPLICATES), -math.inf
        """The sum of each replicate's evidence estimates, over the exponential of `log_scale`."""
        self.particle_count, self.iteration_count = 0, 0

    @staticmethod
    def create(query: Query, context: Context) -> Task[GibbsSampler]:
        tables = build_tables(query.select_relevant(), query.evidence)
        yield from context.spend(_SETUP_WORK_PER_TABLE * len(tables.scopes))
        if (
            tables.log_constant == -math.inf
            or (particle_filter := ParticleFilter(tables)).log_constant == -math.inf
        ):
            raise ZeroLikelihoodError
        targets = [tables.indices[name] for name in query.targets if name in tables.indices]
        blocks = yield from choose_blocks(tables, targets, context, cover_all=False)
        return GibbsSampler(query, particle_filter, blocks, context)

    @property
    def log_evidence(self) -> float:
        return self.log_scale + float(np.log(self.totals.mean() / self.particle_count))

    @property
    def evidence_error(self) -> float:
        variation = self.totals.std(ddof=1) / self.totals.mean() if self.totals.any() else math.inf
        return CONFIDENCE * variation / math.sqrt(REPLICATES) / RELATIVE_TOLERANCE_FACTOR

    def get_unseen_mass(self, variable: int) -> float:
        """A bound on the probability of the neighbours' states that no chain has had."""
        return CONFIDENCE / self.chain_counts[variable]

    def start_chains(self, particle_count: int, chain_count: int) -> Task[tuple[np.ndarray, np.ndarray]]:
        """The states of new chains, and the weight of each replicate. The counts are per replicate."""
        log_evidence, states = yield from self.filter.run(particle_count, chain_count, self.context)
        if self.log_scale == -math.inf:
            self.log_scale = log_evidence.max()
        weights = np.nan_to_num(np.exp(np.minimum(log_evidence - self.log_scale, 200)))
        self.totals = self.totals + particle_count * weights
        self.particle_count += particle_count
        return states, weights

    def run_iteration(self, chain_count: int, blocks: list[Block]) -> Task[None]:
        states, weights = yield from self.start_chains(
            chain_count * _PARTICLES_PER_CHAIN, chain_count if blocks else 0
        )
        first = self.iteration_count % _GROUP_COUNT * REPLICATES
        for block in blocks:
            yield from self.context.spend(block.estimate_work(states.shape[1]))
            for variable, probabilities in block.update(states, self.context.rng).items():
                sums = np.nan_to_num(probabilities.reshape(-1, REPLICATES, chain_count).sum(axis=2))
                self.accumulators[variable].sums[:, first : first + REPLICATES] += sums * weights
        for variable in {variable for block in blocks for variable in block.reported}:
            self.chain_counts[variable] += states.shape[1]
        self.iteration_count += 1

    def run_to_tolerance(
        self, on_errors: Callable[[dict[str, float]], None] = lambda _: None
    ) -> Task[dict[str, float]]:
        """The error of each target without its rare states, and that of the evidence."""
        tol, blocks, start_work = self.query.tol, self.blocks, self.context.work
        # Among many targets, the error of one is more often underestimated.
        margin = math.sqrt(1 + 0.09 * math.log(len(self.targets) or 1))
        chain_count = min(self.chains_per_replicate, _FIRST_CHAINS_PER_REPLICATE)
        while True:
            yield from self.run_iteration(chain_count, blocks)
            chain_count = self.chains_per_replicate
            if not self.totals.any():
                if self.iteration_count > _MAX_EMPTY_ITERATIONS:
                    raise ZeroLikelihoodError
                continue
            errors = {
                name: margin * self.accumulators[v].compute_error(_RARE_PROBABILITY, self.get_unseen_mass(v))
                for v, name in self.targets.items()
            } | {EVIDENCE: self.evidence_error}
            on_errors(errors)
            if self.iteration_count > 1 and max(errors.values()) <= tol:
                return errors
            if self.iteration_count >= _GROUP_COUNT:
                # The chains start from the posterior, so the blocks of converged targets can be skipped.
                pending = {variable for variable, name in self.targets.items() if errors[name] > tol}
                blocks = [
                    b for b in self.blocks if pending and not (b.reported and pending.isdisjoint(b.reported))
                ]
                # Skipped blocks make later iterations cheaper than those so far.
                if self.context.exceeds_budget(
                    (self.context.work - start_work) / 4, max(errors.values()) / tol
                ):
                    return errors

    def build_solution(self, errors: Mapping[str, float], refined: Mapping[str, np.ndarray]) -> Solution:
        """`refined` replaces the marginals of some targets."""
        query, fixed = self.query, self.tables.fixed
        marginals = {name: self.accumulators[v].build_marginal() for v, name in self.targets.items()}
        for name in fixed.keys() & query.targets:
            marginals[name] = compute_state_likelihood(
                Exactly(fixed[name]), len(query.variables[name].states or ())
            )
        worst, draw_count = max(errors, key=errors.__getitem__), self.particle_count * REPLICATES
        obstacle = f"{draw_count:,} draws are not enough. Raise `tol` or `seconds`, or name fewer targets."
        return Solution(
            {name: refined.get(name, marginals[name]) for name in query.targets},
            self.log_evidence,
            float(errors[worst]),
            "sample",
            rounds=self.iteration_count,
            draws=draw_count,
            limiting_node=query.variables[worst or next(iter(query.evidence or query.targets))].node,
            obstacle=obstacle if errors[worst] > query.tol else "",
        )


def is_ruled_out(query: Query) -> bool:
    """Whether the zeros of the tables rule out the evidence, by propagation."""
    tables = build_tables(query.select_relevant(), query.evidence)
    return tables.log_constant == -math.inf or ParticleFilter(tables).log_constant == -math.inf


def solve_by_gibbs(context: Context) -> Task[Solution]:
    """After the first iteration and until it returns, `context` holds an unconverged solution."""
    tol, refined = context.query.tol, dict[str, np.ndarray]()
    sampler = yield from GibbsSampler.create(context.query, context)

    def report_errors(errors: dict[str, float]) -> None:
        errors = {name: max(error, 1.01 * tol) for name, error in errors.items()}
        context.error, context.get_solution = (
            max(errors.values()),
            partial(sampler.build_solution, errors, refined),
        )

    errors = yield from sampler.run_to_tolerance(report_errors)
    state_errors = {
        v: np.where(
            sampler.filter.get_possible_states(v), each.compute_errors(sampler.get_unseen_mass(v)), 0.0
        )
        for v, each in sampler.accumulators.items()
    }
    report_errors(
        errors | {n: max(errors[n], min(state_errors[v].max(), 1.0)) for v, n in sampler.targets.items()}
    )
    for variable, name in sampler.targets.items():
        probabilities, own_errors = sampler.accumulators[variable].build_marginal(), state_errors[variable]
        for state in np.flatnonzero((own_errors > max(tol, errors[name])) & (max(errors.values()) <= tol)):
            probability, error = yield from _estimate_rare_state(sampler, name, int(state))
            if error < own_errors[state]:
                probabilities[state], own_errors[state] = probability, error
        refined[name] = probabilities / probabilities.sum()
        errors[name] = max(errors[name], min(own_errors.max(), 1.0))
    return sampler.build_solution(errors, refined)


def _estimate_rare_state(sampler: GibbsSampler, name: str, state: int) -> Task[tuple[float, float]]:
    """Its probability and the error of that, as P(evidence, state) / P(evidence)."""
    query, context = sampler.query, sampler.context
    state_count = sampler.tables.sizes[sampler.tables.indices[name]]
    weight = (
        compute_state_likelihood(query.evidence[name], state_count)[state] if name in query.evidence else 1.0
    )
    joint_query = replace(
        query, evidence={**query.evidence, name: Exactly(state)}, targets=(), tol=query.tol / 2
    )
    try:
        joint = yield from GibbsSampler.create(joint_query, context)
        yield from joint.run_to_tolerance()
    except ZeroLikelihoodError:
        return 0.0, 0.0 if is_ruled_out(joint_query) else math.inf
    while sampler.evidence_error > 0.85 * query.tol:
        yield from sampler.run_iteration(sampler.chains_per_replicate, [])
    probability = weight * math.exp(joint.log_evidence - sampler.log_evidence)
    is_negligible = probability < NEGLIGIBLE_PROBABILITY / 20
    return probability, 0.0 if is_negligible else math.hypot(joint.evidence_error, sampler.evidence_error)


def draw_chains(context: Context, row_size: int, chain_length: int) -> dict[str, np.ndarray]:
    """For each target, (replicates, at least `row_size`) states: whole chains, one after another."""
    query = context.query
    sampler = run_task(GibbsSampler.create(replace(query, targets=()), context))
    tables = sampler.tables
    names = [name for name in query.targets if name in tables.indices]
    targets = [tables.indices[name] for name in names]
    blocks = run_task(choose_blocks(tables, [], context, cover_all=True))
    batches: list[np.ndarray] = []
    failure_count = 0
    while (remaining := -(-row_size // chain_length) - sum(batch.shape[2] for batch in batches)) > 0:
        count = min(remaining, sampler.chains_per_replicate)
        states, weights = run_task(
            sampler.start_chains(_PARTICLES_PER_CHAIN * sampler.chains_per_replicate, count)
        )
        if not weights.all():
            if (failure_count := failure_count + 1) > _MAX_EMPTY_ITERATIONS + len(batches):
                raise ZeroLikelihoodError
            continue
        sweeps = []
        for _ in range(_BURN_IN + chain_length - 1):
            for block in blocks:
                block.update(states, context.rng)
            sweeps.append(states[targets].reshape(len(targets), REPLICATES, count))
        batches.append(np.stack(sweeps[-chain_length:], axis=-1))
    joined = np.concatenate(batches, axis=2)
    shape = REPLICATES, joined.shape[2] * chain_length
    columns = dict(zip(names, joined.reshape(len(targets), *shape) + 0.0, strict=True))
    return {n: columns[n] if n in columns else np.full(shape, float(tables.fixed[n])) for n in query.targets}
