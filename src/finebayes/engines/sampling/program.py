"""A model and its evidence as a list of steps that draw values, and of factors that weight them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from finebayes.analysis.support import Supports
from finebayes.errors import UnsuitedError
from finebayes.expressions.algebra import is_call
from finebayes.expressions.functions import BOOLEAN
from finebayes.expressions.intervals import Range
from finebayes.expressions.tree import Call, Expr, Name, call, walk

_LAST_RANK = 1 << 62


@dataclass(frozen=True, eq=False)
class Factor:
    """A log likelihood. With data, it is summed over the rows of `columns`, each `counts` times."""

    log: Expr
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    counts: np.ndarray | None = None

    @property
    def names(self) -> frozenset[str]:
        return self.log.names.difference(self.columns)


class Program(Supports):
    """Steps give each name its value; factors weight the result."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: dict[str, Expr] = {}
        self.factors: list[Factor] = []
        self.conditions: list[Expr] = []
        """They hold wherever the weight is above zero, and guide the search for such draws."""
        self.rank: dict[str, tuple[int, ...]] = {}
        """Sorts parents before their children."""
        self.is_reordered = False
        """Whether some step reads one of a later rank."""

    def add(self, name: str, expr: Expr, bounds: Range | None = None) -> None:
        """Add a step, or replace one."""
        self.rank.setdefault(name, (len(self.rank), _LAST_RANK))
        self.steps[name] = expr
        self.define(name, expr, bounds)

    def restore_ranks(self) -> None:
        if self.is_reordered:
            self.rank = {
                name: (index, _LAST_RANK) for index, name in enumerate(self.list_ancestors(self.steps))
            }
            self.is_reordered = False

    def add_helper(self, expr: Expr, before: str, bounds: Range | None = None) -> Name:
        """Give a formula a step of its own, just before another."""
        name = f" {len(self.rank)}"
        self.rank[name] = (*self.rank[before][:-1], len(self.rank), _LAST_RANK)
        self.add(name, expr, bounds)
        return Name(name)

    def hoist_draws(self, expr: Expr, owner: str) -> Expr:
        """The formula, with a helper for each of its draws."""
        if not expr.is_random:
            return expr
        if is_call(expr, "compound"):
            return self.add_helper(expr, owner)
        plain = expr.with_args(tuple(self.hoist_draws(arg, owner) for arg in expr.args))
        return plain if isinstance(expr, Call) else self.add_helper(plain, owner)

    def hoist_condition_draws(self) -> None:
        """Give a step to each random operand that selects a branch, so that a search can read it."""

        def hoist_in(expr: Expr, owner: str) -> Expr:
            if not expr.is_random or is_call(expr, "compound"):
                return expr
            args = list(expr.args)
            is_table = is_call(expr, "choose") and len(args) > 3  # its options must keep sharing their slots
            for index, arg in enumerate(args[:1] if is_table else args):
                args[index] = arg = hoist_in(arg, owner)
                is_selector = is_call(expr, *BOOLEAN, "min", "max") or (
                    is_call(expr, "if", "choose") and not index
                )
                if arg.is_random and (is_selector or (is_call(expr, "mul") and self.is_discrete(arg))):
                    args[index] = self.add_helper(arg, owner)
            return expr.with_args(tuple(args))

        for name, step in list(self.steps.items()):
            self.steps[name] = hoist_in(step, name)

    def has_rounded_atoms(self, name: str) -> bool:
        """Whether rounding can move a point mass of a step. It cannot move an integer, or 0 times a value."""

        def is_zero(atoms: Range | None) -> bool:
            return atoms is not None and atoms.low == atoms.high == 0

        if self.atoms[name] is None or self.ranges[name].integer:
            return False
        sums = [
            part
            for part in walk(self.steps[name])
            if is_call(part, "add", "mod", "log", "log10") and self.bound_atoms(part)
        ]
        return not is_zero(self.atoms[name]) or not all(
            is_zero(self.bound_atoms(arg)) for part in sums for arg in part.args
        )

    def expand_step(self, name: str) -> Expr:
        """Hoist a step's draws and return its formula. A compound sum exposes its last term."""
        expr = self.steps[name]
        if is_call(expr, "compound"):
            count, term = self.hoist_draws(expr.args[0], name), expr.args[1]
            others = call("compound", call("max", call("add", count, -1), 0), term)
            expr = call("if", call("gt", count, 0), call("add", others, term), 0)
        self.steps[name] = self.hoist_draws(expr, name)
        return self.steps[name]

    def list_ancestors(self, names: Iterable[str]) -> list[str]:
        """The steps that the names depend on, parents first."""
        done: dict[str, bool] = {}
        order, by_rank = [], self.rank.__getitem__
        pending = [(name, False) for name in sorted(names, key=by_rank, reverse=True)]
        while pending:
            name, leaving = pending.pop()
            if leaving:
                done[name] = True
                order.append(name)
            elif name not in done:
                done[name] = False
                pending.append((name, True))
                pending += [(read, False) for read in sorted(self.steps[name].names, key=by_rank)[::-1]]
            elif not done[name]:
                raise UnsuitedError(
                    "Sampling cannot solve the exactly observed formulas for their draws. "
                    "Observe a narrow range, such as '4.9..5.1', or use method='mesh'."
                )
        return order
