"""Joint draws of a query's targets, equally weighted. A node with states gives its state's index.

They depend on the seed and the counted budget alone: no deadline applies.
"""

import math
import warnings

import numpy as np

from finebayes.engines.protocol import ZeroLikelihoodError
from finebayes.engines.sampling.compiled import CompiledProgram
from finebayes.engines.sampling.context import Context, run_task
from finebayes.engines.sampling.gibbs.sampler import draw_chains
from finebayes.engines.sampling.importance import find_feasible_program
from finebayes.engines.sampling.lowering import ObservationMeasure
from finebayes.engines.sampling.proposal import Gaussian, Proposal
from finebayes.engines.sampling.sample import draw_sample
from finebayes.engines.sampling.sobol import REPLICATES
from finebayes.errors import ConvergenceWarning
from finebayes.ir.query import Query

_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 1 << 12, 1 << 14
_CHAIN_LENGTH = 8
_THINNING = 3
"""Effective draws for each one that is returned, so that few repeat."""

type _Columns = dict[str, np.ndarray]


@np.errstate(all="ignore")
def draw_joint(query: Query, size: int, seed: int | None = None) -> _Columns:
    """`size` draws, in random order. They are exact if the only evidence is on tables that contract."""
    context, program = (
        Context(query, np.random.default_rng(seed)),
        CompiledProgram(query, ObservationMeasure()),
    )
    if program.is_weighted and program.is_tabular:
        columns = draw_chains(context, -(-size // REPLICATES), 1)
    else:
        columns = _draw_independent(program, size, context)
    order = context.rng.permutation(next(iter(columns.values())).size if columns else 0)[:size]
    return {name: column.ravel()[order] for name, column in columns.items()}


@np.errstate(all="ignore")
def draw_replicates(query: Query, size: int, seed: int | None = None) -> _Columns:
    """At least `size` draws, as (replicates, draws in each). The rows are independent of each other."""
    context, program = (
        Context(query, np.random.default_rng(seed)),
        CompiledProgram(query, ObservationMeasure()),
    )
    row_size = -(-size // REPLICATES)
    if program.is_weighted and program.is_tabular:
        return draw_chains(context, row_size, _CHAIN_LENGTH)
    columns = _draw_independent(program, row_size * REPLICATES, context)
    return {name: column.reshape(REPLICATES, row_size) for name, column in columns.items()}


def _draw_independent(program: CompiledProgram, size: int, context: Context) -> _Columns:
    """Copies of one draw are adjacent."""
    program, components = run_task(find_feasible_program(program, context))
    program.finite_targets = set()  # an overflowed draw is reported as infinite
    batches = (
        _resample(program, components, size, context)
        if program.is_weighted
        else _draw_prior(program, size, context.rng)
    )
    columns = {name: np.concatenate([batch[name] for batch in batches]) for name in program.targets}
    count = max(map(len, columns.values()), default=size)
    rows = np.sort(context.rng.choice(count, size, replace=count < size)) if count != size else slice(None)
    return {name: column[rows] for name, column in columns.items()}


def _draw_prior(program: CompiledProgram, size: int, rng: np.random.Generator) -> list[_Columns]:
    batches = []
    while size > 0:
        batch_size = min(max(size, 64), program.get_batch_size(_MAX_BATCH_SIZE))
        values = program.evaluate(rng.standard_normal((program.dimensions, batch_size)), rng).values
        is_defined = ~np.isnan([np.zeros(batch_size), *values.values()]).any(axis=0)
        if not is_defined.any():
            raise ZeroLikelihoodError
        batches.append({name: x[is_defined] for name, x in values.items()})
        size -= int(is_defined.sum())
    return batches


def _resample(
    program: CompiledProgram, components: list[Gaussian], size: int, context: Context
) -> list[_Columns]:
    """Copy each weighted draw as many times as its weight holds a fixed unit, rounded at random."""
    rng, batch_size = context.rng, min(_MAX_BATCH_SIZE, max(_MIN_BATCH_SIZE, size))
    pilot = run_task(
        draw_sample(program, Proposal.for_training(program.dimensions, components), batch_size, context)
    )
    if not pilot.weights.any():
        raise ZeroLikelihoodError
    proposal = Proposal.for_estimation(program.dimensions, components)
    affordable = context.query.budget.work / 2 / (program.cost + proposal.cost)
    draws_per_copy = min(_THINNING * len(pilot.weights) / pilot.effective_size, affordable / size)
    log_unit = pilot.log_evidence + math.log(max(draws_per_copy, 1))
    batches, count, square_sum = [], 0, 0
    while count < size:
        sample = run_task(draw_sample(program, proposal, batch_size, context))
        order = rng.permutation(len(sample.log_ratio))
        expected_copies = np.exp(sample.log_weights[order] - log_unit)
        copies = np.minimum(expected_copies + rng.random(len(order)), size).astype(np.intp)
        batches.append({name: np.repeat(x[order], copies) for name, x in sample.values.items()})
        count, square_sum = count + int(copies.sum()), square_sum + int(copies @ copies)
    if square_sum > 3 * count:
        warnings.warn(
            f"The draws fit the posterior badly: they are worth about {count * count // square_sum:,} "
            "independent ones, and many repeat. Raise `seconds`, or ask for fewer.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return batches
