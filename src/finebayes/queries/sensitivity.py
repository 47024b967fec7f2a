"""One-at-a-time sensitivity of a result to table entries, constants and input nodes."""

import math
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from finebayes import arguments
from finebayes.errors import ConvergenceWarning, FinebayesError, QueryError, UnsuitedError
from finebayes.frontend.build import replace_constants
from finebayes.frontend.model import Model
from finebayes.ir.evidence import Exactly
from finebayes.ir.variable import Variable
from finebayes.marginals.states import build_state_distribution, get_state_values
from finebayes.queries.table_sensitivity import compute_table_sensitivity
from finebayes.queries.tornado import Bar, Sensitivity
from finebayes.results.credal_set import check_factor
from finebayes.results.display import format_number
from finebayes.results.lookup import get_state_index
from finebayes.results.marginal import Marginal
from finebayes.results.posterior import Posterior
from finebayes.robustness.neighbourhoods import Ratio
from finebayes.spelling import format_names

KINDS = ("entry", "constant", "input")
_INPUT_LEVELS = (
    (0.1, 0.5, 0.9),
    (0.01, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.99),
    *((level, 1 - level) for level in (1e-3, 1e-4, 1e-6, 1e-9)),
)
"""The quantile levels at which an input is evaluated, in stages, until the results bracket the baseline."""


@dataclass(frozen=True)
class MonitoredQuantity:
    """The scalar whose sensitivity is analysed."""

    text: str
    evaluate: Callable[[Marginal], float]
    payoff: np.ndarray
    """Its value in each state of the node; empty if the node has no states."""
    error_scale: float = 1.0
    """The absolute error of the quantity for a posterior `error` of 1."""


def select_quantity(marginal: Marginal, state: object, above: float | None) -> MonitoredQuantity:
    """Select P(node > `above`), P(`state`) or the mean; for other states, the mode's probability."""
    name, states = marginal.name, marginal.states
    values = np.array(get_state_values(marginal.variable) or ())
    if state is not None and above is not None:
        raise QueryError("sensitivity takes a state or a value to be above, not both.")
    if above is not None:
        x = arguments.check_number("above", above, -math.inf)
        marginal.sf(x)  # raises if the states are not numbers
        payoff = np.array(
            [build_state_distribution(marginal.variable, p).sf(np.array([x]))[0] for p in np.eye(len(values))]
        )
        return MonitoredQuantity(f"P({name} > {x:g})", lambda m: m.sf(x), payoff)
    if states is None and state is not None:
        x = float(arguments.check_points(state))  # type: ignore[arg-type]
        marginal.probs[x]  # raises if the node has a density
        return MonitoredQuantity(f"P({name} = {x:g})", lambda m: m.pmf(x), values)
    if states is None or (state is None and marginal.variable.values and states != ("false", "true")):
        if not math.isfinite(marginal.mean()):
            raise QueryError(f"Node {name!r} has no mean. Analyse P({name} > x) instead, with above=x.")
        spread = marginal.std() if math.isfinite(marginal.std()) else abs(marginal.mean())
        return MonitoredQuantity(f"mean of {name}", Marginal.mean, values, spread)
    if state is None:
        state = "true" if len(values) else states[marginal.result.argmax()]
    index = get_state_index(marginal.variable, state)
    payoff = 1.0 * (np.arange(len(states)) == index)
    return MonitoredQuantity(f"P({name} = {states[index]})", lambda m: float(m.result[index]), payoff)


def analyze_sensitivity(
    base: Posterior,
    *,
    state: object,
    above: float | None,
    k: float,
    change: float,
    kinds: str | Collection[str],
    top: int | None,
) -> Sensitivity:
    """See `Network.sensitivity`. `base` is the posterior of the one target."""
    k, change = check_factor("k", k), arguments.check_number("change", change, 0)
    kinds = [
        arguments.check_choice("A kind", kind, KINDS)
        for kind in ([kinds] if isinstance(kinds, str) else kinds)
    ]
    top = None if top is None else arguments.check_count("top", top, 1)
    analysis = _SensitivityAnalysis(base, select_quantity(base[base.query.targets[0]], state, above))
    if "entry" in kinds and analysis.add_entry_bars(k, top):
        kinds = [kind for kind in kinds if kind != "entry"]
    trials = {
        "constant": analysis.list_constant_trials(change),
        "input": analysis.list_input_trials(),
        "entry": analysis.list_entry_trials(k),
    }
    for kind in filter(kinds.__contains__, trials):
        analysis.run_trials(kind, trials[kind])
    ranked = sorted(analysis.bars, key=lambda bar: -bar.swing)
    return Sensitivity(analysis.quantity.text, analysis.baseline, tuple(ranked[:top]), analysis.list_notes())


type Setting = tuple[str, Callable[[], float]]
"""The text of a setting, and a function that evaluates the quantity there."""
type Trial = tuple[str, Iterable[list[Setting]]]
"""The name of a parameter or input, and its settings in stages."""


class _SensitivityAnalysis:
    def __init__(self, base: Posterior, quantity: MonitoredQuantity) -> None:
        self.base, self.quantity, self.query = base, quantity, base.query
        self.target = base.query.targets[0]
        self.baseline = quantity.evaluate(base[self.target])
        self.bars: list[Bar] = []
        self._notes: list[str] = [] if base.converged else [base.report.advice]
        self._unconverged: list[str] = []
        self._error = base.error
        self._deadline = base.query.budget.deadline

    def list_notes(self) -> tuple[str, ...]:
        note = f"The results for {format_names(dict.fromkeys(self._unconverged))} did not converge."
        return (*self._notes, note) if self._unconverged else tuple(self._notes)

    def add_entry_bars(self, k: float, top: int | None) -> bool:
        """Add the bars of all table entries from reverse sweeps. Return False if the network is unsuited."""
        if not len(self.quantity.payoff) or self.base.model.linked:
            return False
        try:
            result = compute_table_sensitivity(self.query, self.target, self.quantity.payoff, k)
        except UnsuitedError:
            return False
        for entry_index in result.rank_entries(top):
            settings = format_number(result.low[entry_index]), format_number(result.high[entry_index])
            quantities = float(result.at_low[entry_index]), float(result.at_high[entry_index])
            self.bars.append(
                Bar("entry", self._format_entry(*result.locate_entry(entry_index)), settings, quantities)
            )
        return True

    def run_trials(self, kind: str, trials: Iterable[Trial]) -> None:
        """Add a bar for each trial, from the two settings whose results are furthest apart."""
        for completed_count, (name, stages) in enumerate(trials):
            if time.monotonic() > self._deadline:
                self._notes.append(
                    f"Time ran out at the {kind} {name!r}, after {completed_count:,} of its kind, "
                    "so the ranking is incomplete. Raise `seconds` or `tol`."
                )
                warnings.warn(self._notes[-1], ConvergenceWarning, stacklevel=4)
                return
            self._error = self.base.error
            results: list[tuple[str, float]] = []
            for settings in stages:
                results += [
                    result for setting in settings if (result := self._evaluate_setting(name, setting))
                ]
                if self._brackets_baseline(results):
                    break
                if time.monotonic() > self._deadline:
                    self._unconverged.append(name)
                    break
            if len(results) == 1 or (
                kind == "input"
                and results
                and not self._differ_significantly([value for _, value in results])
            ):
                results = [("as it is", self.baseline), results[0]]
            if len(results) > 2:
                ends = sorted(range(len(results)), key=lambda index: results[index][1])[:: len(results) - 1]
                results = [results[index] for index in sorted(ends)]
            if self._error > self.query.tol >= self.base.error:
                self._unconverged.append(name)
            if results and self._differ_significantly([value for _, value in results]):
                self.bars.append(Bar(kind, name, *zip(*results, strict=True)))

    def _differ_significantly(self, quantities: list[float]) -> bool:
        """Whether `quantities` differ by more than their errors."""
        is_mean = self.quantity.evaluate is Marginal.mean
        error_scale = self.quantity.error_scale if is_mean else min(1.0, 10 * max(quantities))
        return max(quantities) - min(quantities) > 2 * self._error * error_scale + 1e-13 * abs(self.baseline)

    def _brackets_baseline(self, results: list[tuple[str, float]]) -> bool:
        """The baseline is an average over the input, so results that exclude it miss part of the effect."""
        quantities = [value for _, value in results]
        if not quantities or not self._differ_significantly(quantities):
            return False
        return not self._differ_significantly(
            [self.baseline, min(max(self.baseline, min(quantities)), max(quantities))]
        )

    def list_constant_trials(self, change: float) -> Iterator[Trial]:
        for name, value in self.base.model.constants.items():
            if value == 0 or not math.isfinite(value):
                self._notes.append(
                    f"The constant {name!r} is {value:g}, so a relative change cannot move it."
                )
                continue
            ends = sorted([value * (1 - change), value * (1 + change)])
            ends = [self._round_if_required(name, end) for end in ends]
            yield name, [[(format_number(x), partial(self._evaluate_with_constant, name, x)) for x in ends]]

    def list_input_trials(self) -> Iterator[Trial]:
        """The unobserved nodes that have no parents."""
        model = self.base.model
        names = [
            name
            for name in self.query.select_relevant()
            if name in model.spec.nodes
            and name != self.target
            and name not in self.query.evidence
            and not model.variables[name].parents
        ]
        for name, marginal in self.base.solve_variant(targets=tuple(names)).items() if names else ():
            yield name, self._list_input_settings(marginal.without_refinement())

    def _list_input_settings(self, marginal: Marginal) -> Iterator[list[Setting]]:
        stages: Iterable[dict[str, float]]
        if marginal.states is not None:
            stages = [{marginal.states[i]: i for i in np.flatnonzero(marginal.result).tolist()}]
        elif marginal.kind in ("integer", "points") and len(values := marginal.atoms()[0]) <= 3:
            stages = [{f"{x:.12g}": x for x in values.tolist()}]
        else:
            stages = (
                {format_number(x): x for x in marginal.ppf(levels).tolist()} for levels in _INPUT_LEVELS
            )
        seen: set[float] = set()
        for stage in stages:
            yield [
                (text, partial(self._evaluate_with_evidence, marginal.name, x))
                for text, x in stage.items()
                if x not in seen
            ]
            seen.update(stage.values())

    def list_entry_trials(self, k: float) -> Iterator[Trial]:
        """Yield trials that run inference for each entry, for small tables first."""
        neighbourhood = Ratio(k * k)
        tables = [(v, v.table) for v in self.query.select_relevant().values() if v.table is not None]
        for variable, table in sorted(tables, key=lambda pair: pair[1].size):
            is_variable = (table > 0) & (table < 1)
            if table.shape[-1] == 2:  # the other entry of the row gives the same bar
                is_variable[..., 0] = False
            for index in map(tuple, np.argwhere(is_variable).tolist()):
                p = table[index]
                ends = neighbourhood.compute_lower(p, 1 - p), neighbourhood.compute_upper(p, 1 - p)
                settings = [
                    (format_number(t), partial(self._evaluate_with_entry, variable, index, t)) for t in ends
                ]
                yield self._format_entry(variable, index), [list(settings)]

    def _evaluate_setting(self, name: str, setting: Setting) -> tuple[str, float] | None:
        text, value = setting
        try:
            return text, value()
        except FinebayesError as error:
            self._notes.append(f"{name} cannot be {text}: {error}")
            return None

    def _round_if_required(self, name: str, x: float) -> float:
        """Return `x`, rounded away from the constant's value if the model requires an integer."""
        value = self.base.model.constants[name]
        if value.is_integer() and not math.isclose(x, round(x)):
            try:
                self._evaluate_with_constant(name, x)
            except FinebayesError:
                return float(math.ceil(x) if x > value else math.floor(x))
        return float(f"{x:.15g}")

    def _evaluate_with_constant(self, name: str, x: float) -> float:
        model = replace_constants(self.base.model, {name: x})
        return self._run_inference(model, variables=model.variables)

    def _evaluate_with_evidence(self, name: str, x: float) -> float:
        return self._run_inference(self.base.model, evidence={**self.query.evidence, name: Exactly(x)})

    def _evaluate_with_entry(self, variable: Variable, index: tuple[int, ...], t: float) -> float:
        """The rest of the row keeps its proportions."""
        table = np.array(variable.table)
        table[index] = 0
        table[index[:-1]] *= (1 - t) / table[index[:-1]].sum()
        table[index] = t
        changed = {**self.query.variables, variable.name: replace(variable, table=table)}
        return self._run_inference(self.base.model, variables=changed)

    def _run_inference(self, model: Model, **changes: Any) -> float:
        budget = replace(self.query.budget, deadline=max(self._deadline, time.monotonic() + 1))
        posterior = Posterior(
            model, replace(self.query, budget=budget, **changes), self.base.requested_method
        )
        self._error = max(self._error, posterior.error)
        return self.quantity.evaluate(posterior[self.target])

    def _format_entry(self, variable: Variable, index: tuple[int, ...]) -> str:
        members = [*map(self.query.variables.__getitem__, variable.parents), variable]
        *given, event = (f"{v.name} = {(v.states or ())[i]}" for v, i in zip(members, index, strict=True))
        return f"P({event} | {', '.join(given)})" if given else f"P({event})"
