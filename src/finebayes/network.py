"""The network as users hold it: a facade over the layers below."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from finebayes.errors import QueryError
from finebayes.expressions.formatting import format_expression
from finebayes.expressions.tree import Expr
from finebayes.frontend.build import build_model
from finebayes.frontend.evidence import resolve_node
from finebayes.frontend.model import Model
from finebayes.frontend.schema import copy_containers, parse_model_spec
from finebayes.frontend.spec import ModelSpec
from finebayes.io import files
from finebayes.queries.infer import MEMORY, SECONDS, TAIL, TOL, build_query, infer, plan_query
from finebayes.queries.tornado import Sensitivity
from finebayes.results.display import Table
from finebayes.results.posterior import Posterior
from finebayes.results.report import warn_if_unconverged
lazy from finebayes.batch.many import infer_many
lazy from finebayes.plots.diagram import render_network_svg
lazy from finebayes.queries.discretize.network import discretize
lazy from finebayes.queries.sensitivity import analyze_sensitivity
lazy from finebayes.results.plan import format_plan

if TYPE_CHECKING:
    from concurrent.futures import Executor


_MAX_DRAWN_NODES = 150


class Network:
    """A Bayesian network. It never changes: evidence is an argument of each query.

    `nodes`, `constants` and `scenarios` are written as in a model file.
    """

    def __init__(
        self,
        nodes: Mapping[str, Any],
        *,
        constants: Mapping[str, Any] | None = None,
        scenarios: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        self.model = build_model(
            parse_model_spec(
                copy_containers({"nodes": nodes, "constants": constants, "scenarios": scenarios})
            )
        )

    @classmethod
    def from_model(cls, model: Model) -> Network:
        network = cls.__new__(cls)
        network.model = model
        return network

    @property
    def nodes(self) -> tuple[str, ...]:
        """The names of the nodes, in the order written."""
        return self.model.nodes

    @property
    def constants(self) -> Mapping[str, float]:
        return dict(self.model.constants)

    @property
    def scenarios(self) -> Mapping[str, Mapping[str, Any]]:
        return copy_containers(self.model.scenarios)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the reader assumed about the file."""
        return self.model.assumptions

    def states(self, node: str) -> tuple[str, ...] | None:
        """A node's states; None for a number."""
        return self.model.variables[resolve_node(self.model, node, error=QueryError)].states

    def parents(self, node: str) -> tuple[str, ...]:
        """The nodes that a node's table or formula reads."""
        variables = self.model.variables
        is_visible, pending = {}, [resolve_node(self.model, node, error=QueryError)]
        for name in pending:
            for parent in (*variables[name].parents, *variables[name].sources):
                if parent not in is_visible and parent not in self.model.spec.nodes:
                    pending.append(parent)  # a hidden helper stands for its own parents
                is_visible[parent] = parent in self.model.spec.nodes
        return tuple(name for name, visible in is_visible.items() if visible)

    def infer(
        self,
        evidence: Mapping[str, Any] | None = None,
        *,
        targets: str | Iterable[str] | None = None,
        tol: float = TOL,
        tail: float = TAIL,
        method: str = "auto",
        scenario: str | None = None,
        seconds: float = SECONDS,
        memory: float = MEMORY,
        seed: int = 0,
        progress: Callable[[str, int, float], None] | None = None,
    ) -> Posterior:
        """The posterior of each target, given the evidence.

        evidence: by node, a number, a state, a range such as ">200" or "6..9", a list of states, or
            likelihood weights by state. It applies on top of the scenario's.
        targets: the nodes to answer for; all of them by default.
        tol: the error allowed, in standard deviations for a mean, and absolute for a probability.
        tail: tail probabilities down to this one are right to 10 tol of themselves.
        method: "auto", "mesh", "flat" or "sample".
        seconds, memory: the budget, memory in bytes. A run that spends it returns its best answer
            with `converged` false, and warns.
        seed: fixes the draws of the method "sample".
        progress: called after each round with the method, the round and the error so far.
        """
        model, query = build_query(
            self.model, evidence, targets, tol, tail, method, scenario, seconds, memory, seed, progress
        )
        return warn_if_unconverged(Posterior(model, query, method))

    def explain_plan(self, evidence: Mapping[str, Any] | None = None, **options: Any) -> str:
        """How `infer` would solve a query: the passes applied, and each part's engine and estimated cost.

        The options, such as `targets`, are those of `infer`.
        """
        return format_plan(plan_query(self.model, evidence, **options))

    def infer_many(
        self,
        table: Any,
        *,
        targets: str | Iterable[str] | None = None,
        executor: Executor | None = None,
        **options: Any,
    ) -> Any:
        """One row of answers for each row of evidence.

        `table` is a dict of columns, or a pandas or Polars frame, and the result is of the same kind.
        An empty cell is unobserved. A row that has no answer says why in the column `problem`.
        """
        return infer_many(self.model, table, targets=targets, executor=executor, **options)

    def sensitivity(
        self,
        target: str,
        evidence: Mapping[str, Any] | None = None,
        *,
        state: object = None,
        above: float | None = None,
        k: float = 2,
        change: float = 0.1,
        kinds: str | Collection[str] = ("entry", "constant", "input"),
        top: int | None = 20,
        seconds: float = 60,
        **options: Any,
    ) -> Sensitivity:
        """What moves one answer most, ranked for a tornado chart.

        The answer is the probability of `state`, that of being `above` a value, or else the mean.
        Each table entry has its odds moved by k^2 either way, each constant is moved by the share
        `change`, and each node without parents is set to its 10th and 90th percentiles, or to each
        state. `seconds` is the budget of the whole analysis. Other options are those of `infer`.
        """
        base = infer(self.model, evidence, targets=[target], seconds=seconds, **options)
        return analyze_sensitivity(
            warn_if_unconverged(base), state=state, above=above, k=k, change=change, kinds=kinds, top=top
        )

    def discretize(
        self, bins: int = 20, scheme: str = "kl", evidence: Mapping[str, Any] | None = None, **options: Any
    ) -> Network:
        """A network of tables alone, which any discrete tool can run.

        Each number gets about `bins` states, placed on its posterior under the evidence by the scheme
        "kl", "equal_width" or "equal_mass". Data are folded into the tables. The evidence is not: the
        result holds it, in terms of the new states, as the scenario "evidence". Other options are
        those of `infer`.
        """
        model, query = build_query(self.model, evidence, **options)
        return Network.from_model(discretize(model, query, options.get("method", "auto"), bins, scheme))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, in the format that the extension names."""
        files.save_model(self.model, path)

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_spec, (self.model.spec, self.model.lenient)

    def __repr__(self) -> str:
        name = self.model.spec.name or os.path.basename(self.model.source)
        size = f"{len(self.nodes):,} node{'s' * (len(self.nodes) != 1)}"
        return f"<Network {name!r}, {size}>" if name else f"<Network of {size}>"

    def _repr_html_(self) -> str:
        picture = render_network_svg(self) if len(self.nodes) <= _MAX_DRAWN_NODES else ""
        return picture + self._build_table()._repr_html_()

    def _build_table(self) -> Table:
        def format_definition(name: str) -> str:
            formula = self.model.spec.nodes[name].formula
            if formula is None:
                return ", ".join(self.states(name) or ["by cases"])
            return format_expression(formula) if isinstance(formula, Expr) else str(formula)

        rows = [(name, ", ".join(self.parents(name)), format_definition(name)) for name in self.nodes]
        return Table(("node", "parents", "formula or states"), rows, self.model.spec.description)


def load(path: str | os.PathLike[str], *, stored_tables: bool = False, lognormal: str = "sd") -> Network:
    """Read a model file: .yaml, .bif, .xmlbif, .xml, .net, .xdsl, .uai, .cmpx or .json, each also as .gz.

    For an AgenaRisk file, `stored_tables` takes the tables of ranked nodes as the file stores them,
    and `lognormal` says whether LogNormal's second argument is the "sd" or the "variance" of the log.
    """
    return Network.from_model(files.load_model(path, stored_tables=stored_tables, lognormal=lognormal))


def _from_spec(spec: ModelSpec, lenient: bool = False) -> Network:
    return Network.from_model(build_model(spec, lenient))
