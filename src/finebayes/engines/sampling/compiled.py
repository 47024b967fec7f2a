"""A query as a function from normal scores to the values of its targets and a log likelihood."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property, reduce
from typing import NamedTuple

import numpy as np

from finebayes.analysis.likelihood import build_log_indicator
from finebayes.analysis.tails.indices import prove_tail_indices
from finebayes.distributions.family import Values
from finebayes.engines.sampling.centering import Centers, apply_centering, get_fixed_support
from finebayes.engines.sampling.context import MAX_STEP_WORK, Context, Task
from finebayes.engines.sampling.cost import estimate_cost
from finebayes.engines.sampling.evaluator import Frame, compile_formula
from finebayes.engines.sampling.lowering import ObservationMeasure, lower_query
from finebayes.engines.sampling.program import Factor
from finebayes.engines.sampling.table_evidence import absorb_table_evidence, is_ruled_out
from finebayes.engines.sampling.violation import ViolationBuilder, is_contradictory
from finebayes.expressions.algebra import ONE, is_call, join_operands
from finebayes.expressions.evaluate import Evaluator, evaluate
from finebayes.expressions.intervals import FALSE
from finebayes.expressions.tree import Draw, Expr, Number, walk
from finebayes.ir.query import Query

_MAX_BLOCK_SIZE = 1 << 16
"""The most pairs of a datum and a draw whose likelihood is evaluated at once."""
_MIN_BATCH_SIZE = 256
_MAX_BATCH_BYTES = 4e8
_COST_PER_SCORE, _COST_PER_TARGET = 12, 25
"""The operations to draw a score, and to accumulate a value."""
_OVERHEAD_PER_DRAW, _OVERHEAD_PER_PART = 4e4, 2e3
"""The operations of the Python calls for one part of a formula."""
_COMPILE_WORK_PER_STEP = 3e5


class Evaluation(NamedTuple):
    values: dict[str, np.ndarray]
    """Of each target."""
    log_likelihood: np.ndarray | None
    """Without the program's `log_constant`; None if that is all."""
    monitors: list[np.ndarray]
    violation: np.ndarray | None = None


class CompiledProgram:
    """Each draw in the formulas reads one row, its slot, of an array of scores."""

    def __init__(self, query: Query, measure: ObservationMeasure, centers: Centers | None = None) -> None:
        self.query, self.measure = query, measure
        self.is_centered = bool(centers)
        variables = query.select_relevant()
        self.is_tabular = all(variable.table is not None for variable in variables.values())
        self.source = source = lower_query(variables, query.evidence, query.targets, measure)
        self.log_constant = -np.inf if any(source.bound(c) == FALSE for c in source.conditions) else 0.0
        absorb_table_evidence(source, _tabulate_factor, query.budget.memory)
        apply_centering(source, centers or {})
        source.hoist_condition_draws()
        for factor in source.factors:
            if not factor.names:
                self.log_constant += float(np.fmax(_tabulate_factor(factor, {}), -np.inf)[0])
        self._factors = [(f, compile_formula(f.log)[0]) for f in source.factors if f.names]
        self.likelihood_names = source.list_ancestors({name for f, _ in self._factors for name in f.names})
        """The steps that the likelihood depends on, parents first."""
        # Conditions on absorbed tables always hold.
        names = set(self.likelihood_names)
        self._conditions = [c for c in source.conditions if c.names and c.names <= names]
        self._violation_builder = ViolationBuilder(source)

        self._steps: dict[str, tuple[Evaluator, range]] = {}
        self.dimensions = 0
        self._costs: dict[Expr, float] = {}
        self.targets: tuple[str, ...] = query.targets
        self.monitors: Sequence[Expr] = ()
        """Further formulas without draws to evaluate."""
        self.is_posterior = True
        """Whether the weights are those of the query's evidence."""
        self._compile_steps(self.likelihood_names + source.list_ancestors(self.targets))
        self.tail_indices = prove_tail_indices(query)
        self.finite_targets = set(filter(self._is_finite, self.numeric_targets))
        """The targets in which an infinite value is an overflow that loses information."""

    def _compile_steps(self, names: Iterable[str]) -> None:
        source = self.source
        for name in names:
            if name not in self._steps:
                exact = source.has_rounded_atoms(name)
                evaluator, end = compile_formula(source.steps[name], self.dimensions, exact=exact)
                self._steps[name], self.dimensions = (evaluator, range(self.dimensions, end)), end

    def _is_finite(self, name: str) -> bool:
        atoms, has_mean = self.source.atoms[name], min(self.tail_indices.get(name, [np.inf])) > 1
        return has_mean and (atoms is None or bool(np.isfinite(atoms[:2]).all()))

    def select(
        self,
        targets: Iterable[str],
        *,
        monitors: Sequence[Expr] = (),
        condition: Expr | None = None,
        is_prior: bool = False,
    ) -> CompiledProgram:
        """The same program on the same scores, with other outputs.

        Only the draws that meet `condition` have weight. With `is_prior`, the likelihood is left out.
        """
        other = copy.copy(self)
        for name in ("_violation", "_active_steps", "cost", "overhead"):
            vars(other).pop(name, None)
        other.targets, other.monitors = tuple(targets), monitors
        other.is_posterior = condition is None and not is_prior
        if is_prior:
            other._factors, other.likelihood_names = [], []
        if condition is not None:
            factor = Factor(build_log_indicator(condition))
            other._factors = [*self._factors, (factor, compile_formula(factor.log)[0])]
            other._conditions = [*self._conditions, condition]
            other.likelihood_names = self.source.list_ancestors({*self.likelihood_names, *condition.names})
        return other

    @property
    def is_weighted(self) -> bool:
        return bool(self._factors)

    @property
    def numeric_targets(self) -> list[str]:
        return [name for name in self.query.targets if self.query.variables[name].states is None]

    @cached_property
    def _active_steps(self) -> list[str]:
        names = {*self.likelihood_names, *self.targets, *(n for expr in self.monitors for n in expr.names)}
        return self.source.list_ancestors(names)

    @cached_property
    def _violation(self) -> tuple[Expr, list[str]]:
        """The distance from the conditions, and the further steps that it reads."""
        violation = self._violation_builder.build(join_operands("and", self._conditions or [ONE]))
        active = set(self._active_steps)
        return violation, [name for name in self.source.list_ancestors(violation.names) if name not in active]

    @cached_property
    def cost(self) -> float:
        """The counted operations of one draw."""
        steps, factors = self.source.steps, [factor for factor, _ in self._factors]
        cost = sum(self._get_cost(steps[name]) for name in self._active_steps)
        cost += sum(map(self._get_cost, self.monitors))
        cost += sum(estimate_cost(f.log, self._estimate_prior_mean, f.columns) for f in factors)
        return 20 + cost + _COST_PER_SCORE * self.dimensions + _COST_PER_TARGET * len(self.targets)

    def _get_cost(self, expr: Expr) -> float:
        if expr not in self._costs:
            self._costs[expr] = estimate_cost(expr, self._estimate_prior_mean)
        return self._costs[expr]

    def _estimate_prior_mean(self, expr: Expr) -> float:
        """Of a compound sum's count, from a few draws with a fixed seed."""
        rng, (evaluator, slot_count) = np.random.default_rng(0), compile_formula(expr)
        frame = Frame(rng.standard_normal((max(self.dimensions, slot_count), 64)), rng)
        for name in self.source.list_ancestors(expr.names):
            frame[name] = self._steps[name][0](frame)
        return float(np.mean(np.nan_to_num(evaluator(frame)).clip(0, 1e6)))

    @cached_property
    def overhead(self) -> float:
        """The counted operations of one call of `evaluate`, apart from its draws."""
        formulas = [
            *(self.source.steps[name] for name in self._active_steps),
            *(f.log for f, _ in self._factors),
            *self.monitors,
        ]
        return sum(
            _OVERHEAD_PER_DRAW if part.is_random else _OVERHEAD_PER_PART
            for formula in formulas
            for part in walk(formula)
        )

    @property
    def compile_work(self) -> float:
        return _COMPILE_WORK_PER_STEP * (len(self.source.steps) + len(self._factors))

    def get_slots(self, names: Iterable[str] = ()) -> np.ndarray:
        """The slots that the likelihood or the named steps depend on."""
        ancestors = self.source.list_ancestors({*self.likelihood_names, *names})
        return np.array(sorted(slot for name in ancestors for slot in self._steps[name][1]), np.intp)

    def list_bounded_slots(self) -> list[int]:
        """The slots of the draws whose quantiles stop where the normal CDF underflows."""
        return [
            slot
            for name, (_, slots) in self._steps.items()
            if any(
                isinstance(part, Draw) and part.family.name not in ("Normal", "LogNormal")
                for part in walk(self.source.steps[name])
            )
            for slot in slots
        ]

    def list_centerable_draws(self) -> dict[str, tuple[Draw, int]]:
        """The draws that the likelihood depends on and that can be centred, each with its slot."""
        return {
            name: (step, self._steps[name][1][0])
            for name in self.likelihood_names
            if isinstance(step := self.source.steps[name], Draw) and get_fixed_support(step)
        }

    def is_ruled_out(self) -> bool:
        if is_contradictory(self.source, self._violation[0]):
            return True
        return is_ruled_out(self.source, [factor for factor, _ in self._factors], _tabulate_factor)

    def get_batch_size(self, size: float) -> int:
        """A power of two near `size`, within a quarter of the memory budget."""
        bytes_per_draw = 8 * (len(self._steps) + 3 * self.dimensions + 40)
        max_size = min(self.query.budget.memory / 4, _MAX_BATCH_BYTES) / bytes_per_draw
        return 1 << int(np.log2(max(_MIN_BATCH_SIZE, min(1.4 * size, max_size))))

    def evaluate(
        self,
        scores: np.ndarray,
        rng: np.random.Generator,
        *,
        is_search: bool = False,
        overrides: Mapping[str, np.ndarray] = {},
    ) -> Evaluation:
        """`scores` is (dimensions, n). In a search, the violation is 0 just where the likelihood is not.

        `overrides` replaces the values of some names, in the draws where it is not NaN.
        """
        frame = Frame(scores, rng)
        for name in self._active_steps:
            frame[name] = self._steps[name][0](frame)
            if name in overrides:
                frame[name] = np.where(np.isnan(overrides[name]), frame[name], overrides[name])
        values = {name: np.broadcast_to(frame[name], frame.size) for name in self.targets}

        @cache
        def evaluate_monitor(expr: Expr) -> Values:  # conditions of branches share their guards
            return (
                1.0 * reduce(np.logical_and, (np.abs(evaluate_monitor(x)) > 0 for x in expr.args))
                if is_call(expr, "and")
                else evaluate(expr, frame)
            )

        monitors = [np.broadcast_to(evaluate_monitor(expr), frame.size) for expr in self.monitors]
        if not self.is_weighted:
            return Evaluation(values, None, monitors)
        log = np.zeros(frame.size)
        for factor, evaluator in self._factors:
            log += _evaluate_factor(factor, evaluator, frame)
        log[~(log < np.inf)] = -np.inf  # an undefined or infinite density has probability 0
        if not is_search:
            return Evaluation(values, log, monitors)
        formula, names = self._violation
        for name in names:
            frame[name] = evaluate(self.source.steps[name], frame)
        violation = np.fmin(np.maximum(evaluate(formula, frame), 1e-300), 1e300)
        return Evaluation(values, log, monitors, np.where(log > -np.inf, 0.0, violation))

    def evaluate_outputs(
        self, scores: np.ndarray, context: Context, overrides: Mapping[str, np.ndarray] = {}
    ) -> Task[np.ndarray]:
        """(targets + monitors, n), evaluated in batches."""
        size, batches = self.get_batch_size(MAX_STEP_WORK / self.cost), []
        for start in range(0, scores.shape[1], size):
            rows = slice(start, start + size)
            yield from context.spend(scores[:, rows].shape[1] * self.cost + self.overhead)
            result = self.evaluate(
                scores[:, rows], context.rng, overrides={n: x[rows] for n, x in overrides.items()}
            )
            batches.append([*result.values.values(), *result.monitors])
        return np.concatenate(batches, axis=-1)

    def find_undefined(self, values: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """The mask of the draws in which a target is NaN or has overflowed; None if there is none."""
        masks = [
            ~np.isfinite(x) if name in self.finite_targets else np.isnan(x)
            for name, x in values.items()
            if not np.isfinite(x.sum())
        ]
        return np.any(masks, axis=0) if masks else None


def _tabulate_factor(factor: Factor, values: Mapping[str, np.ndarray]) -> np.ndarray:
    if isinstance(factor.log, Number) and factor.counts is None:
        return np.array([factor.log.value])
    frame = Frame(np.empty((0, max(map(len, values.values()), default=1))), None)  # type: ignore[arg-type]
    frame.update(values)
    return np.broadcast_to(_evaluate_factor(factor, compile_formula(factor.log)[0], frame), frame.size)


def _evaluate_factor(factor: Factor, evaluator: Evaluator, frame: Frame) -> Values:
    if factor.counts is None:
        return evaluator(frame)
    total, step = np.zeros(frame.size), max(1, _MAX_BLOCK_SIZE // frame.size)
    for start in range(0, len(factor.counts), step):
        counts = factor.counts[start : start + step]
        frame.update({name: x[start : start + step, np.newaxis] for name, x in factor.columns.items()})
        total += counts @ np.broadcast_to(evaluator(frame), (len(counts), frame.size))
    return total
