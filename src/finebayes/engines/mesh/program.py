"""The compiled form of a query: unknowns with few parents each, and likelihoods."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

import numpy as np

from finebayes.engines.mesh.grid.pieces import Cut
from finebayes.expressions.algebra import ONE, is_call
from finebayes.expressions.branches import CHOICES, Branch
from finebayes.expressions.intervals import Range
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Expr, walk
from finebayes.marginals.distribution import Distribution


class Kind(Enum):
    """How an unknown is discretised."""

    FINITE = "a list of values"
    INTEGER = "single integers and ranges of them"
    REAL = "cells, and perhaps point masses"


@dataclass(frozen=True, eq=False)
class Curve:
    """A subexpression of one meshed variable that may have features narrower than a cell."""

    name: str
    terms: tuple[Expr, ...]
    """Its nonlinear subexpressions."""
    cuts: tuple[Cut, ...]


@dataclass(frozen=True, eq=False)
class Part:
    """One mixture component of an unknown: a draw, or a formula that is smooth between its cuts."""

    guard: Expr
    """The probability of the component; usually a condition, and so 0 or 1."""
    outcome: Expr
    cuts: tuple[Cut, ...]
    curves: tuple[Curve, ...] = ()


@dataclass(eq=False)
class Unknown:
    """A variable of the discretised network: a node, or an intermediate value that the compiler
    introduced.
    """

    name: str
    node: str
    """The user's node that it belongs to, for messages."""
    kind: Kind
    range: Range
    parents: tuple[str, ...]
    parts: tuple[Part, ...] = ()
    table: np.ndarray | None = None
    values: np.ndarray | None = None
    """The values of a finite unknown, unless they follow from its parents' values."""
    smooth_ends: tuple[bool, bool] = (False, False)
    """Whether the density is analytic at the lower and at the upper end of `range`."""
    observed: bool = False
    """Whether `values` holds only the observed value."""
    dirac_value: float | None = None
    """The entry of `values` that a formula may reach with a density instead of a probability."""
    defining_formula: Expr | None = None
    """For an unknown with a flat prior: the formula that observations constrain it to equal."""
    shared_with: str | None = None
    """The unknown whose mesh and table it shares, because the two are exchangeable."""
    is_enumerated: bool = False
    """Whether an integer needs a state for each value, because a child is not smooth in it."""
    is_evidence_ancestor: bool = False
    """Whether it is observed, or is an ancestor of an observation."""
    column: np.ndarray | None = None
    """For `ROW` and the inputs of a batch: the value in every row. `values` holds the rows being solved."""


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Observations that share a formula. They differ in `columns`, which the formula reads as names."""

    node: str
    scope: tuple[str, ...]
    when: Expr
    """Where this condition is false, another likelihood accounts for the observation."""
    branches: tuple[Branch, ...]
    """Each outcome is a draw, or 1 where the guard is already the likelihood of the observation."""
    exact: bool
    """Whether the observation is the value `LOW`, rather than the closed interval from `LOW` to `HIGH`."""
    mixed: bool
    """Whether a density competes with point masses, and is therefore multiplied by the Dirac width."""
    columns: dict[str, np.ndarray]
    cuts: tuple[Cut, ...]
    curves: tuple[Curve, ...]


LOW, HIGH, COUNT = "#low", "#high", "#count"
"""The columns of every likelihood: the bounds of an observation, and the number of identical ones."""
ROW = "#batch row"
"""The unknown whose values index a batch of rows, and a column's second axis. It is first in a scope."""


@dataclass(frozen=True, eq=False)
class Factor:
    """A table with an axis for each name in `scope`. Its value is `table * exp(log_scale)`."""

    scope: tuple[str, ...]
    table: np.ndarray
    log_scale: float = 0.0
    logs: np.ndarray | None = None
    """For a likelihood: the logarithms of the values, which do not underflow."""


@dataclass(frozen=True, eq=False)
class Program:
    unknowns: dict[str, Unknown]
    """In topological order."""
    likelihoods: list[Likelihood] = field(default_factory=list)
    factors: list[Factor] = field(default_factory=list)
    targets: dict[str, Expr] = field(default_factory=dict)
    """For each target: a constant, the name of an unknown, or a formula of discrete unknowns."""
    truncation_events: list[str] = field(default_factory=list)
    """Boolean unknowns that are true where the program truncates the model. Their probability counts as
    error.
    """
    closed: Mapping[str, Distribution] = field(default_factory=dict)
    """The marginals of the further targets that have a closed form."""

    @cached_property
    def compared_names(self) -> set[str]:
        """The meshed variables that a comparison, a minimum or a maximum reads beside another one."""
        cuts = [cut for unknown in self.unknowns.values() for part in unknown.parts for cut in part.cuts]
        cuts += (cut for likelihood in self.likelihoods for cut in likelihood.cuts)
        meshed = {unknown.name for unknown in self.list_meshed()}
        scopes = (cut.expr.names & meshed for cut in cuts if not cut.is_smooth)
        return {name for scope in scopes if len(scope) > 1 for name in scope}

    @cached_property
    def has_dirac_states(self) -> bool:
        """Whether some density is multiplied by the Dirac width, so that it can compete with point masses."""
        return any(unknown.dirac_value is not None for unknown in self.unknowns.values()) or any(
            likelihood.mixed and likelihood.exact for likelihood in self.likelihoods
        )

    def select_evidence_ancestors(self) -> Program:
        """Return the subprogram that the evidence depends on."""
        unknowns = {name: unknown for name, unknown in self.unknowns.items() if unknown.is_evidence_ancestor}
        return Program(unknowns, self.likelihoods, self.factors)

    def grade_finite_ends(self) -> None:
        """Make each mesh logarithmic towards the finite ends of its support, for relative accuracy there."""
        for unknown in self.list_meshed():
            unknown.smooth_ends = (False, False) if unknown.kind is Kind.REAL else unknown.smooth_ends

    def grade_poles(self) -> None:
        """Do the same for each unknown whose support ends at 0, where a child may diverge."""
        outcomes = [part.outcome for unknown in self.unknowns.values() for part in unknown.parts]
        for outcome in outcomes:
            for name in outcome.names:
                unknown = self.unknowns[name]
                if unknown.kind is Kind.REAL and 0 in unknown.range[:2]:
                    near_zero = Range(max(unknown.range.low, -1.0), min(unknown.range.high, 1.0))
                    ranges = dict.fromkeys(outcome.names, Range(1.0, 1.0)) | {name: near_zero}
                    if not all(map(math.isfinite, compute_range(outcome, ranges)[:2])):
                        unknown.smooth_ends = (False, False)

    def list_meshed(self) -> list[Unknown]:
        """List the unknowns whose meshes are refined."""
        return [
            unknown
            for unknown in self.unknowns.values()
            if unknown.kind is not Kind.FINITE and not unknown.shared_with
        ]


def is_plain_root(unknown: Unknown) -> bool:
    parts = unknown.parts
    return (
        not (unknown.parents or unknown.shared_with)
        and len(parts) == 1
        and parts[0].outcome.is_random
        and parts[0].guard == ONE
    )


def has_kinks(expr: Expr) -> bool:
    return any(is_call(part, "mod", *CHOICES) for part in walk(expr))


def list_ancestors(
    unknowns: Mapping[str, Unknown], names: Iterable[str], known: Iterable[str] = ()
) -> list[str]:
    """List the names and their ancestors in topological order, stopping at those that are `known`."""
    ancestors: list[str] = []
    seen = set(known)
    pending = [(name, False) for name in reversed(list(names))]
    while pending:
        name, finished = pending.pop()
        if finished:
            ancestors.append(name)
        elif name not in seen:
            seen.add(name)
            pending.append((name, True))
            unknown = unknowns[name]
            pending.extend((parent, False) for parent in (*unknown.parents, unknown.shared_with) if parent)
    return ancestors
