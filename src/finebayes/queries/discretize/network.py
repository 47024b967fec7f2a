"""Assemble the discrete network."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from finebayes import arguments
from finebayes.engines.exact.solve import solve_exactly
from finebayes.engines.sampling.evaluator import Frame, compile_formula
from finebayes.errors import ConvergenceWarning, ImpossibleEvidenceError, QueryError, UnsuitedError
from finebayes.frontend.build import build_model
from finebayes.frontend.model import Model
from finebayes.frontend.spec import NodeSpec
from finebayes.inference.driver import remove_links
from finebayes.ir.evidence import Exactly, Observation, compute_likelihood
from finebayes.ir.query import Query
from finebayes.ir.variable import Variable
from finebayes.queries.discretize import data, tables
from finebayes.queries.discretize.axis import Axis, build_axis
from finebayes.queries.discretize.cuts import add_observation_cuts, select_cuts
from finebayes.queries.discretize.marginals import NodeMarginals, compute_node_marginals, is_discrete
from finebayes.queries.discretize.schemes import SCHEMES
from finebayes.queries.discretize.splitting import split_wide_formulas
from finebayes.queries.infer import build_query
from finebayes.results.posterior import Posterior
from finebayes.results.report import warn_if_unconverged

SCENARIO = "evidence"
MAX_BINS = 2_000
MAX_ENTRIES = 5_000_000
"""Limits one table to 40 MB."""
_MAX_MEAN_ERROR = 0.25
"""In standard deviations. A larger discretisation error in a mean raises a warning."""
_OBSERVED_WIDTH = 0.1
"""The width of an observed value's interval, as a fraction of `_estimate_spread`."""


def discretize(model: Model, query: Query, method: str, bins: int, scheme: str) -> Model:
    """See `Network.discretize`."""
    bins = arguments.check_count("bins", bins, 2, MAX_BINS)
    scheme = arguments.check_choice("scheme", scheme, SCHEMES)
    query = remove_links(query, method)
    variables = split_wide_formulas(query.select_relevant(), bins)
    numeric_names = tuple(name for name, variable in variables.items() if variable.states is None)
    query = replace(query, variables=variables, targets=numeric_names)
    reference = warn_if_unconverged(Posterior(model, query, method), stacklevel=4)
    marginals = compute_node_marginals(reference)

    with np.errstate(all="ignore"):
        axes = {name: _build_node_axis(query, name, marginals, bins, scheme) for name in variables}
        factors = {name: _build_factor(variable, axes, marginals) for name, variable in variables.items()}
        logs = [
            data.compute_log_likelihood(variable, axes) for variable in variables.values() if variable.data
        ]
        data.absorb_likelihoods(factors, logs, _check_size)

    nodes, evidence = {}, {}
    for name in dict.fromkeys([*filter(variables.__contains__, model.nodes), *variables]):
        (*parents, _), table = factors[name]
        observation = query.evidence.get(name)
        states, values = _list_states(variables[name], axes[name], observation)
        original = model.spec.nodes.get(name, NodeSpec())
        metadata = NodeSpec(label=original.label, description=original.description, unit=original.unit)
        nodes[name] = replace(metadata, states=states, parents=tuple(parents), table=table, values=values)
        if observation is not None:
            evidence[name] = _convert_observation(observation, axes[name], states)
    scenarios = {SCENARIO: evidence} if evidence else {}
    discrete = build_model(replace(model.spec, nodes=nodes, constants={}, scenarios=scenarios, source=""))
    _warn_if_coarse(discrete, reference)
    return discrete


def _build_node_axis(
    query: Query, name: str, marginals: Mapping[str, NodeMarginals], bins: int, scheme: str
) -> Axis:
    variable, observation = query.variables[name], query.evidence.get(name)
    if variable.formula is None or variable.states is not None:
        return Axis.from_state_count(len(variable.states or ()))
    node, width = marginals[name], 0.0
    distribution = node.posterior
    if isinstance(observation, Exactly) or (is_discrete(node.posterior) and not is_discrete(node.prior)):
        distribution = node.prior
        width = _OBSERVED_WIDTH * _estimate_spread(variable, marginals, query.variables)
        node = node if is_discrete(node.prior) else replace(node, posterior=node.prior)
    cuts = add_observation_cuts(select_cuts(distribution, node, bins, scheme), observation, node, width)
    return build_axis(cuts, node, partial(tables.compute_exact_masses, variable.formula))


def _build_factor(
    variable: Variable, axes: Mapping[str, Axis], marginals: Mapping[str, NodeMarginals]
) -> data.Factor:
    scope, axis = (*variable.parents, variable.name), axes[variable.name]
    if variable.formula is None:
        return scope, np.asarray(variable.table)
    _check_size(variable.node, math.prod(len(axes[name]) for name in scope))
    is_root = not variable.parents and variable.name in marginals
    if is_root and tables.compute_exact_masses(variable.formula, axis.lows, axis.highs) is None:
        masses = np.diff(marginals[variable.name].prior.cdf(axis.cuts), prepend=0.0, append=1.0)
        return scope, tables.normalize_rows(np.maximum(masses, 0.0))
    return scope, tables.integrate_table(
        variable.formula, {name: axes[name] for name in variable.parents}, axis
    )


def _list_states(
    variable: Variable, axis: Axis, observation: Observation | None
) -> tuple[tuple[str, ...], tuple[float, ...] | None]:
    """The states, and the number that each stands for."""
    if variable.states is not None:
        return variable.states, variable.values
    values = axis.compute_means()
    if isinstance(observation, Exactly):  # so that the same number picks the same state
        values[axis.cuts.searchsorted(observation.value)] = observation.value
    return axis.format_names(), tuple(values.tolist())


def _warn_if_coarse(discrete: Model, reference: Posterior) -> None:
    """Compare the means of the tables with those of the model, if the tables can be solved exactly."""
    names = [name for name, node in reference.items() if 0 < node.std() < math.inf]
    scenario = SCENARIO if discrete.scenarios else None
    try:
        by_name = solve_exactly(build_query(discrete, targets=names, scenario=scenario)[1]).marginals
    except UnsuitedError:
        return
    except ImpossibleEvidenceError:
        cause = "the evidence is impossible in them"
    else:
        means = {name: np.dot(discrete.variables[name].values, by_name[name]) for name in names}  # type: ignore[arg-type]
        gap, name = max(
            ((abs(means[n] - reference[n].mean()) / reference[n].std(), n) for n in names), default=(0, "")
        )
        if gap <= _MAX_MEAN_ERROR:
            return
        cause = f"the mean of {name!r} is {gap:.2g} standard deviations from the model's"
    warnings.warn(f"The tables are too coarse: {cause}. Use more bins.", ConvergenceWarning, stacklevel=4)


def _check_size(node: str, entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise QueryError(
            f"The table of node {node!r} would have {entries:,} entries, and the limit is {MAX_ENTRIES:,}. "
            "Use fewer bins, or split its formula into nodes that have fewer parents."
        )


def _estimate_spread(
    variable: Variable, marginals: Mapping[str, NodeMarginals], variables: Mapping[str, Variable]
) -> float:
    """Estimate the spread of a formula when its parents are drawn independently from their posteriors."""
    assert variable.formula is not None
    routine, slots = compile_formula(variable.formula)
    rng = np.random.default_rng(0)
    frame = Frame(rng.standard_normal((slots, 512)), rng)
    for name in variable.parents:
        u, count = rng.uniform(0, 1, len(frame.scores.T)), len(variables[name].states or ())
        frame[name] = np.floor(u * count) if count else marginals[name].posterior.ppf(u)
    values = np.broadcast_to(routine(frame), frame.size)
    low, high = np.quantile(values[np.isfinite(values)], [0.3, 0.7]) if np.isfinite(values).any() else (0, 0)
    return float(high - low or np.ptp(marginals[variable.name].prior.ppf(np.array([0.01, 0.99]))) / 100)


def _convert_observation(observation: Observation, axis: Axis, states: tuple[str, ...]) -> Any:
    """Express `observation` as evidence on the states."""
    if isinstance(observation, Exactly):
        return states[axis.cuts.searchsorted(observation.value)]
    by_name = {
        state: weight
        for state, weight in zip(
            states, compute_likelihood(observation, axis.compute_means()).tolist(), strict=True
        )
        if weight
    }
    return list(by_name) if set(by_name.values()) == {1} else by_name
