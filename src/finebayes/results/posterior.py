"""The result of one query."""

import math
import time
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from finebayes import arguments
from finebayes.errors import ConvergenceWarning, FinebayesError, QueryError
from finebayes.frontend.model import Model
from finebayes.inference.driver import remove_links, solve_query
from finebayes.ir.query import Query
from finebayes.results.bounds import Bounds
from finebayes.results.credal_set import CredalSet, EmptyBoundsWarning, select_class
from finebayes.results.display import Table, build_summary_table
from finebayes.results.marginal import Marginal
from finebayes.results.report import Report, format_advice
from finebayes.spelling import format_names, suggest_name
lazy from finebayes.plots.posterior import plot_posterior
lazy from finebayes.results.joint import compute_expectation, draw_samples
lazy from finebayes.results.serialization import serialize_posterior

if TYPE_CHECKING:
    from finebayes.results.joint import Expectation

_TAIL_SLACK = 0.9
"""An estimate just below `tail` may stand for a true value at it."""
_TOL_STEP = 4
_MIN_TAIL = 1e-300


class MissingTargetError(QueryError, KeyError):
    """A name that a posterior does not hold."""

    __str__ = QueryError.__str__


class Posterior(Mapping[str, Marginal]):
    """The posterior of each target, by name, and how far it can be trusted."""

    _latest_credal_set: tuple[tuple[float | None, ...], CredalSet] | None = None
    """With the sizes that it was built for. It is one attribute, so that threads replace both together."""

    def __init__(self, model: Model, query: Query, method: str) -> None:
        """Solve a checked query. Each later variant of it gets a new budget of the same size."""
        start = time.monotonic()
        self.solution = solution = solve_query(query, method, is_linked=model.linked)
        self._elapsed_seconds = time.monotonic() - start
        self.model, self.query, self.requested_method = model, query, method
        self._refinements: dict[tuple[object, ...], Posterior] = {}
        self._variables, self._results = query.variables, solution.marginals

    def __getitem__(self, name: str) -> Marginal:
        try:
            return Marginal(self, self._variables[name], self._results[name])
        except KeyError, TypeError:
            raise MissingTargetError(self._describe_missing(name)) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self.query.targets)

    def __len__(self) -> int:
        return len(self.query.targets)

    def __contains__(self, name: object) -> bool:
        return name in self._results

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    @property
    def converged(self) -> bool:
        """Whether every target is within `tol` of the model's true posterior."""
        return bool(self.solution.error <= self.query.tol)

    @property
    def error(self) -> float:
        """The estimated error, in units where `tol` is the limit."""
        return float(self.solution.error)

    @property
    def tol(self) -> float:
        return self.query.tol

    @property
    def log_evidence(self) -> float:
        """The natural log of the probability, or the density, of the evidence and the data."""
        return float(self.solution.log_evidence)

    @property
    def method(self) -> str:
        """The method that was used: "exact", "mesh", "flat" or "sample"."""
        return self.solution.method

    @property
    def declared(self) -> tuple[str, float] | None:
        """The class of robust bounds that the model's file declares, and its size."""
        return self.model.spec.robust

    @cached_property
    def report(self) -> Report:
        """How the answer was reached."""
        solution, node = self.solution, self.solution.limiting_node
        if node is not None and node in self._variables:
            node = self._variables[node].node
        return Report(
            method=solution.method,
            error=self.error,
            tol=self.tol,
            rounds=solution.rounds,
            states={name: int(n) for name, n in solution.states.items() if name in self.model.spec.nodes},
            draws=int(solution.draws),
            limiting_node=node,
            advice="" if self.converged else format_advice(solution, self.tol, node),
            seconds=self._elapsed_seconds,
        )

    def solve_variant(self, **changes: Any) -> Posterior:
        """Solve the same query with some fields changed, on a new budget of the same size."""
        return Posterior(self.model, self._build_variant(**changes), self.requested_method)

    def build_engine_query(self, **changes: Any) -> Query:
        """As `solve_variant`, but only build the query, in a form that an engine can take."""
        query = self._build_variant(**changes)
        return remove_links(query, self.requested_method) if self.model.linked else query

    def sample(self, size: int, seed: int | None = 0) -> dict[str, np.ndarray]:
        """Joint draws of the targets, as a dict of columns. States are given by name.

        The same seed gives the same draws, and None gives fresh ones.
        """
        return draw_samples(self, size, seed)

    def expectation(
        self,
        formula: str,
        k: float | None = None,
        method: str = "exact",
        *,
        draws: int = 20_000,
        seed: int | None = 0,
    ) -> Expectation:
        """Bounds (low, high) on the mean of a formula over any nodes, if the model is off by a factor k.

        method: "exact" (the closed form), "lp" (the linear programme, for at most 500 joint states),
            or "gibbs" (an estimate from `draws` joint draws, with its `standard_error`).
        """
        return compute_expectation(self, formula, k, method, draws, seed)

    def to_dict(self, bins: int = 24, **sizes: float | None) -> dict[str, Any]:
        """Plain data that strict JSON can hold, with bounds if a class is named or declared."""
        return serialize_posterior(
            self, arguments.check_count("bins", bins, 1, 10_000), self.build_credal_set(**sizes)
        )

    def summary(self) -> Table:
        """One row for each target."""
        return build_summary_table(self.values(), str(self.report))

    def plot(self, **options: Any) -> Any:
        """A Matplotlib figure with a panel for each target."""
        return plot_posterior(self, **options)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def build_credal_set(
        self,
        k: float | None = None,
        contamination: float | None = None,
        variation: float | None = None,
        bounded: float | None = None,
    ) -> CredalSet | None:
        """The class of bounds that is named or declared, applied to this posterior."""
        chosen = select_class((k, contamination, variation, bounded), self.declared)
        return chosen and CredalSet(self, *chosen)

    def build_bounds(self, marginal: Marginal, sizes: tuple[float | None, ...]) -> Bounds:
        """See `Marginal.bounds`. The nodes share the work on the latest class."""
        if (latest := self._latest_credal_set) is None or latest[0] != sizes:
            if (credal_set := self.build_credal_set(*sizes)) is None:
                raise QueryError("bounds needs one of k, contamination, variation and bounded, such as k=2.")
            if credal_set.note:
                warnings.warn(credal_set.note, EmptyBoundsWarning, stacklevel=3)
            latest = self._latest_credal_set = sizes, credal_set
        return Bounds(marginal, latest[1])

    @property
    def resolved_tail(self) -> float:
        """The least tail probability that is right to `10 tol` of itself.

        Below `tail` a mesh keeps the absolute error that it has there, which may be far below its limit.
        """
        margin = 1.0 if self.method == "sample" else self.error / self.tol
        return self.query.tail * min(margin, _TAIL_SLACK)

    def refine(self, tol: float, tail: float, targets: tuple[str, ...]) -> Posterior:
        """The same query at a finer accuracy. If the budget does not allow that, it warns."""
        if (key := (tol, tail, targets)) not in self._refinements:
            try:
                finer = self.solve_variant(tol=tol, tail=tail, targets=targets)
                obstacle = finer.report.advice
            except FinebayesError as error:  # such as undefined values that only the looser tol allowed
                finer, obstacle = self, str(error)
            if obstacle:
                message = (
                    f"A robust bound or far tail may miss tol={self.tol:g}: it needs a finer posterior. "
                )
                warnings.warn(message + obstacle, ConvergenceWarning, stacklevel=2)
            is_better = finer.converged or finer.error * tail < self.error * self.query.tail
            self._refinements[key] = finer if is_better else self
        return self._refinements[key]

    def refine_for_bounds(self, gain: float, depth: float) -> Posterior:
        """A posterior whose error is within `tol` when multiplied by `gain`, in tails down to `depth`.

        It is this one if that suffices. The accuracy is rounded down, so that other bounds can share it.
        """
        tail = self.query.tail
        if not self.converged or self.error * gain * max(1, tail / depth) <= self.tol:
            return self
        tol = self.tol / _TOL_STEP ** math.ceil(math.log(gain, _TOL_STEP)) if gain > 1 else self.tol
        if depth < tail:
            tail = 10.0 ** math.floor(math.log10(max(depth, _MIN_TAIL)))
        return self.refine(tol, tail, self.query.targets)

    def _build_variant(self, **changes: Any) -> Query:
        return replace(self.query, budget=self.query.budget.renew(), **changes)

    def _describe_missing(self, name: object) -> str:
        if not isinstance(name, str):
            return f"A posterior is indexed by a node's name, not by {name!r}."
        if name in self.model.spec.nodes:
            targets = format_names(self) or "none"
            return f"Node {name!r} was not a target. Add it to targets, which held {targets}."
        hint = suggest_name(name, self.model.nodes) or f" Try {format_names(self)}."
        return f"There is no node {name!r}.{hint}"
