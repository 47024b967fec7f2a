"""Adaptive importance sampling (Geweke 1989) on scrambled Sobol points."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, combinations, count, islice

from finebayes.engines.protocol import ZeroLikelihoodError
from finebayes.engines.sampling.adaptation import SearchError, adapt_proposal, get_training_size
from finebayes.engines.sampling.compiled import CompiledProgram
from finebayes.engines.sampling.context import CONVERGENCE_RATE, MAX_STEP_WORK, Context, Task, forecast_work
from finebayes.engines.sampling.exploration import Bias, Exploration, explore_posterior
from finebayes.engines.sampling.gibbs import sampler as gibbs
from finebayes.engines.sampling.influence import Moments, refit_for_targets
from finebayes.engines.sampling.lowering import ObservationMeasure
from finebayes.engines.sampling.proposal import Gaussian
from finebayes.engines.sampling.run import EVIDENCE, Run
from finebayes.engines.sampling.sample import draw_pilot
from finebayes.ir.query import Query

_MAX_MEASURES = 12
"""Of the ways to count ambiguous observations as densities, this many are tried."""
_MAX_BIN_REFINEMENTS = 8
_MAX_REFITS = 4
_MAX_FOCUS_TARGETS = 6
"""More would split a refitted mixture's components too thinly."""
_UNRESOLVED_ERROR, _UNRESOLVED_DRAWS = 0.01, 1 << 18
"""A run that cannot converge stops at this sampling error or this draw count."""
_UNDEFINED = "Too many draws are undefined. Keep each formula and parameter within its domain."
_TOO_DETAILED = "Its distribution has too much fine detail to tabulate. Raise `tol` or `memory`."


@dataclass(frozen=True)
class Estimate:
    run: Run
    errors: dict[str, float]
    """By target, and under `EVIDENCE` for the log evidence."""
    iteration_count: int
    obstacle: str


def find_feasible_program(
    program: CompiledProgram, context: Context
) -> Task[tuple[CompiledProgram, list[Gaussian]]]:
    """A program in which the evidence can hold, and proposal components for its posterior.

    An observed value that may be a point mass counts as one, unless no draw is found at it.
    """
    for candidate in _list_programs(program):
        with suppress(SearchError):
            return (yield from adapt_proposal(candidate, context))
    raise ZeroLikelihoodError


def is_ruled_out(query: Query) -> bool:
    """Whether the supports of the draws prove the evidence impossible, as a density and as a point mass."""
    program = CompiledProgram(query, ObservationMeasure())
    if program.is_weighted and program.is_tabular and gibbs.is_ruled_out(query):
        return True
    return all(each.log_constant == -math.inf or each.is_ruled_out() for each in _list_programs(program))


def _list_programs(program: CompiledProgram) -> Iterator[CompiledProgram]:
    """The program, and then those in which more and more observed values count with their density."""
    yield program
    ambiguous = list(dict.fromkeys(program.measure.ambiguous))
    subsets = chain.from_iterable(combinations(ambiguous, size) for size in range(1, len(ambiguous)))
    for subset in filter(None, (*islice(subsets, _MAX_MEASURES), ambiguous)):
        yield CompiledProgram(program.query, ObservationMeasure(frozenset(subset)))


def run_importance_sampling(
    program: CompiledProgram,
    components: list[Gaussian],
    context: Context,
    *,
    log_floor: float = -math.inf,
    on_estimate: Callable[[Estimate], None] = lambda _: None,
) -> Task[Estimate]:
    """Draw until the error is at most `tol`, or cannot get there.

    It also stops if the log evidence is clearly below `log_floor`. `on_estimate` receives each iteration's.
    """
    tol = program.query.tol
    exploration = yield from explore_posterior(program, components, context)
    run = Run(program, exploration.components, exploration.pilot, exploration.moments, context)
    refitter, max_draw_count = _Refitter(exploration), program.query.budget.work / run.cost
    yield from run.extend(min(2 / tol, MAX_STEP_WORK / 5 / run.cost, 1 << 16))
    error = max((yield from run.update_errors()).values())
    for iteration in count(1):
        yield from run.extend(_choose_draw_count(run, error / tol))
        sampling_errors = yield from run.update_errors()
        bin_errors = run.compute_bin_errors()
        errors = sampling_errors | {n: math.hypot(sampling_errors[n], e) for n, e in bin_errors.items()}
        error, sampling_error, bin_error = (
            max(part.values(), default=0.0) for part in (errors, sampling_errors, bin_errors)
        )
        biases = list(exploration.biases)
        # Below a tenth of tol, the check on undefined values has counted them already.
        if run.undefined_share > tol / 2:
            biases += [(name, Bias(run.undefined_share, _UNDEFINED)) for name in errors]
        for name in errors:
            errors[name] += max((b.get_error(run.draw_count) for n, b in biases if n == name), default=0.0)
        bias, obstacle = max(
            ((b.get_error(max_draw_count), b.obstacle) for _, b in biases), default=(0.0, "")
        )
        estimate = Estimate(run, errors, iteration, "")
        if max(errors.values()) <= tol or (run.log_evidence < log_floor - 3 and error < 0.1):
            return estimate
        if bias > tol / 2 and (
            error < max(min(bias, _UNRESOLVED_ERROR), tol / 2)
            or (bias > tol and run.draw_count > _UNRESOLVED_DRAWS)
        ):
            return Estimate(run, errors, iteration, obstacle)
        if run.totals.any():
            on_estimate(estimate)
        refit_work = refitter.plan(run, sampling_errors)[2]
        if refit_work < 10 * run.work:
            run = yield from refitter.refit(run, sampling_errors)
        elif context.exceeds_budget(run.work, error / tol) and (
            refit_work > (program.query.budget.work - context.work) / 4
        ):
            break
        elif bin_error > max(tol / 3, sampling_error / 10) and run.refinement_count < _MAX_BIN_REFINEMENTS:
            run.refine_bins()
        elif sampling_error < bin_error / 2 and error > tol:
            return Estimate(run, errors, iteration, _TOO_DETAILED)
    return Estimate(run, errors, iteration, _describe_obstacle(run, errors))


class _Refitter:
    """Refits the proposal for the targets with the largest errors, each time on four times the draws."""

    def __init__(self, exploration: Exploration) -> None:
        self.exploration = exploration
        self.focus: list[str] = []
        self.refit_count = 0

    def plan(self, run: Run, errors: dict[str, float]) -> tuple[list[str], int, float]:
        """The targets to fit to, the training size, and the work of a refit: infinite if it cannot pay."""
        program, worst = run.program, sorted(errors, key=errors.__getitem__, reverse=True)[:3]
        error = errors[worst[0]]
        limiting = [name for name in worst if name in run.value_accumulators and errors[name] > error / 2]
        focus = list(dict.fromkeys(limiting + self.focus))[:_MAX_FOCUS_TARGETS]
        slots = program.get_slots(focus)
        size = 2 * get_training_size(slots) << 2 * self.refit_count
        work = 5 * size * (run.cost + 1500)  # about five iterations, each with a sort and a fit
        # In many dimensions a fit is noisy, so it must have much to gain.
        may_gain = len(slots) and (len(slots) < 12 or run.compute_variance_ratio(worst[0]) > 2.6)
        is_cheap = 3 * work < forecast_work(run.work, error / program.query.tol)
        return focus, size, work if may_gain and is_cheap and self.refit_count < _MAX_REFITS else math.inf

    def refit(self, run: Run, errors: dict[str, float]) -> Task[Run]:
        """Start a run on a refitted proposal, and return it if it converges faster than `run`."""
        program, context = run.program, run.context
        self.focus, size, _ = self.plan(run, errors)
        self.refit_count += 1
        focus = {name: run.moments.get(name, Moments()) for name in self.focus}
        components = yield from refit_for_targets(program, run.components, focus, size, context)
        components = self.exploration.cover_regions(components)
        pilot = yield from draw_pilot(program, components, context)
        if not pilot.weights.any():
            return run
        candidate, batch_count = Run(program, components, pilot, run.moments, context), run.stream.batch_count
        yield from candidate.extend(candidate.stream.size * min(batch_count & -batch_count, 64))
        run.add_pilot(pilot)
        error = max(*errors.values(), *(yield from run.update_errors()).values())
        candidate_error = max((yield from candidate.update_errors()).values())
        candidate_error *= math.sqrt(candidate.draw_count / run.draw_count)
        return candidate if candidate_error * (candidate.cost / run.cost) ** CONVERGENCE_RATE < error else run


def _choose_draw_count(run: Run, error_ratio: float) -> float:
    """Powers of two suit Sobol points best, but a long run that has nearly converged stops halfway."""
    batch_count = run.stream.batch_count
    next_power = 1 << batch_count.bit_length()
    is_halfway = batch_count == next_power // 2 and error_ratio < 1.25 and run.work > MAX_STEP_WORK
    return run.stream.size * (1.5 * batch_count if is_halfway else next_power)


def _describe_obstacle(run: Run, errors: dict[str, float]) -> str:
    worst = max(errors, key=errors.__getitem__)
    cause = f"{run.draw_count:,} draws are not enough"
    if worst == EVIDENCE or errors[EVIDENCE] > errors[worst] / 8:
        cause = "The draws fit the posterior badly, so that few of them carry weight"
    elif worst in run.moments:
        cause = "Its tail is so heavy that a few draws decide its moments"
    return f"{cause}. Raise `tol` or `seconds`, or name fewer targets."
