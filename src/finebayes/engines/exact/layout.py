"""A query's variables as indexed tables, and its evidence as states and log likelihoods."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from finebayes.contraction.circuit import Circuit
from finebayes.contraction.ordering import Scope
from finebayes.errors import UnsuitedError
from finebayes.ir.evidence import Exactly, Observation, compute_state_likelihood
from finebayes.ir.variable import Variable


class Layout:
    """Tabular variables, of which the `fixed` are observed exactly and the `weighted` by a likelihood."""

    def __init__(
        self, variables: Mapping[str, Variable], fixed: Iterable[str], weighted: Iterable[str]
    ) -> None:
        self.variables = variables
        self.fixed, self.weighted = list(fixed), list(weighted)
        self.indices = indices = {name: i for i, name in enumerate(variables)}
        self.tables = [get_table(variable) for variable in variables.values()]
        self.sizes = [table.shape[-1] for table in self.tables]
        self.scopes = [(*map(indices.__getitem__, v.parents), i) for i, v in enumerate(variables.values())]
        self.with_data = [name for name, variable in variables.items() if variable.data]
        self.data_log_likelihoods = [compute_data_log_likelihood(variables[name]) for name in self.with_data]

    def list_likelihood_scopes(self) -> list[Scope]:
        indices = self.indices
        return [(indices[name],) for name in self.weighted] + [
            self.scopes[indices[n]][:-1] for n in self.with_data
        ]

    def list_observed(self) -> list[str]:
        return [*self.fixed, *self.weighted, *self.with_data]

    def build_circuit(
        self, targets: Iterable[str], subset: Collection[str] | None = None, sweep_count: float = 1
    ) -> Circuit:
        """Build a circuit of all tables, or of an ancestrally closed `subset` that includes the evidence."""
        get_index, scopes, tables = self.indices.__getitem__, self.scopes, self.tables
        if subset is not None:
            members = sorted(map(get_index, subset))
            scopes, tables = [scopes[i] for i in members], [tables[i] for i in members]
        fixed = list(map(get_index, self.fixed))
        return Circuit(
            scopes + self.list_likelihood_scopes(),
            self.sizes,
            tables,
            fixed,
            tuple(map(get_index, targets)),
            sweep_count,
        )

    def encode_evidence(self, evidence: Mapping[str, Observation]) -> tuple[list[int], list[np.ndarray]]:
        """Return the arguments of `Circuit.run`."""
        states = [int(evidence[name].value) for name in self.fixed]  # type: ignore[union-attr]
        if not self.weighted:
            return states, self.data_log_likelihoods
        with np.errstate(divide="ignore"):
            logs = [
                np.log(compute_state_likelihood(evidence[name], self.sizes[self.indices[name]]))
                for name in self.weighted
            ]
        return states, logs + self.data_log_likelihoods


def build_layout(variables: Mapping[str, Variable], evidence: Mapping[str, Observation]) -> Layout:
    fixed = {name: None for name, observation in evidence.items() if isinstance(observation, Exactly)}
    return Layout(variables, fixed, (name for name in evidence if name not in fixed))


def get_table(variable: Variable) -> np.ndarray:
    if variable.table is None:
        raise UnsuitedError(f"Node {variable.node!r} is a formula, and the exact engine takes only tables.")
    return variable.table


@np.errstate(divide="ignore")
def compute_data_log_likelihood(variable: Variable) -> np.ndarray:
    """Return the log probability of the variable's data, with one axis for each parent."""
    table = get_table(variable)
    terms = (
        n * np.log(table @ compute_state_likelihood(datum, table.shape[-1]))
        for datum, n in Counter(variable.data).items()
    )
    return np.asarray(sum(terms))


def check_memory(required_bytes: float, max_bytes: float) -> None:
    if required_bytes > max_bytes:
        size = f"{required_bytes / 1e9:.3g} GB" if required_bytes < 1e15 else "more than 1e6 GB"
        raise UnsuitedError(
            f"Exact inference needs {size}, but the memory budget is {max_bytes / 1e9:.3g} GB. "
            "Raise `memory`, name fewer targets, or use method='sample'."
        )
