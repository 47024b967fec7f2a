"""One iteration: build the meshes, tabulate the factors and contract them."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from finebayes.contraction import sweep
from finebayes.contraction.plan import Plan, build_plan
from finebayes.engines.mesh.cost import estimate_cost
from finebayes.engines.mesh.grid.mesh import Mesh
from finebayes.engines.mesh.program import ROW, Factor, Kind, Program
from finebayes.engines.mesh.refinement.features import Features
from finebayes.engines.mesh.refinement.size_function import MeshSizeFunction, Resolution, build_mesh
from finebayes.engines.mesh.tables.factors import list_scopes, tabulate_factors
from finebayes.engines.mesh.tables.options import TabulationOptions, WorkMeter
from finebayes.engines.mesh.tables.tempering import Tempering
from finebayes.errors import UnsuitedError
from finebayes.ir.query import Budget

DIRAC_WIDTHS = (1e-60, 1e-70)
"""Iterations alternate between these. The ratio of their totals then gives the number of observed densities.
"""
MAX_ABSOLUTE_MASS = 1.5
"""Masses sum to 1, so a larger sum of their absolute values comes from oscillating polynomials."""
_MAX_OVERRUN, _MAX_BUDGET_SHARE = 30, 0.05
"""An iteration that exceeds both is abandoned, as the planner has relied on its forecast."""


class Iteration:
    """The discrete network of a program on one set of meshes, and its solution once `run` has returned."""

    def __init__(
        self,
        program: Program,
        size_functions: Mapping[str, MeshSizeFunction],
        features: Features,
        resolution: Resolution,
        budget: Budget,
    ) -> None:
        """Build the meshes and plan the contraction, without allocating any table."""
        self.program, self.size_functions, self.resolution = program, size_functions, resolution
        self.budget = budget
        self.breaks = {
            name: features.select_breaks(name, size_function, resolution.cutoff * 10 * (resolution.order > 1))
            for name, size_function in size_functions.items()
        }
        self.meshes: dict[str, Mesh] = {}
        for name, unknown in program.unknowns.items():
            budget.check_deadline()
            atoms, dirac_states = features.atoms[name], features.get_dirac_mask(name)
            if unknown.shared_with:
                self.meshes[name] = self.meshes[unknown.shared_with]
            elif unknown.kind is Kind.FINITE:
                integer = unknown.range.integer and unknown.values is not None and unknown.dirac_value is None
                self.meshes[name] = Mesh(
                    atoms, order=resolution.order, integer=integer, dirac_states=dirac_states
                )
            else:
                edges = self.breaks[name]
                if len(required := features.get_required_edges(name)):
                    edges = np.union1d(edges, required)
                self.meshes[name] = build_mesh(
                    unknown,
                    size_functions[name],
                    resolution,
                    edges,
                    atoms,
                    dirac_states,
                    features.end_values[name],
                )
        axes = {name: name if each.column is None else ROW for name, each in program.unknowns.items()}
        axis_indices = {axis: index for index, axis in enumerate(dict.fromkeys(axes.values()))}
        self._indices = {name: axis_indices[axis] for name, axis in axes.items()}
        self._scopes = [tuple(map(self._indices.__getitem__, scope)) for scope in list_scopes(program)]
        self._sizes = [self.meshes[axis].size for axis in axis_indices]
        self.size = sum(self._sizes)
        requested = (
            *size_functions,
            *(name for value in program.targets.values() for name in value.names),
            *program.truncation_events,
        )
        self._requested = list(dict.fromkeys(requested))
        self._plan = self._plan_contraction(self._scopes, self._requested)
        self.memory, self.work = estimate_cost(
            program, self.meshes, self._plan, is_flat=resolution.order == 1
        )
        self.masses: dict[str, np.ndarray] = {}
        self.log_total = self.log_evidence = math.nan

    def check_memory(self) -> None:
        """Raise `UnsuitedError` if the tables would exceed the memory budget."""
        if self.memory > self.budget.memory:
            raise UnsuitedError("The network is too wide for a mesh. Use method='sample', or raise `memory`.")

    def run(self, dirac_width: float = DIRAC_WIDTHS[0], tempering: Tempering | None = None) -> None:
        """Tabulate and contract, and set `masses`, `log_total`, `log_evidence` and `leak`."""
        self.dirac_width = dirac_width
        options = TabulationOptions(
            self.resolution.accuracy / 3,
            dirac_width,
            self.budget,
            tempering is not None,
            tempering.power if tempering else 1.0,
            WorkMeter(max(_MAX_OVERRUN * self.work, _MAX_BUDGET_SHARE * self.budget.work)),
        )
        tabulated = tabulate_factors(self.program, self.meshes, options, tempering)
        self.budget.check_deadline()
        self._tables = [factor.table for factor in tabulated]
        self._contract(tabulated)

    def _contract(self, factors: list[Factor]) -> None:
        self.log_total, marginals = (
            sweep.compute_marginals(self._plan, self._tables) if self._tables else (0.0, [])
        )
        self.masses = dict(zip(self._requested, marginals, strict=True))
        informed_count = self._count_informed_tables()
        if informed_count == len(self._tables):
            self.log_evidence = self.log_total
        elif informed_count:
            self.log_evidence, _ = sweep.compute_marginals(
                self._plan_contraction(self._scopes[:informed_count], ()), self._tables[:informed_count]
            )
        else:
            self.log_evidence = 0.0
        self.leak = abs(self.log_total - self.log_evidence)
        """The relative mass that the tables below the evidence lose or gain."""
        self.log_evidence += sum(factor.log_scale for factor in factors)

    def renormalize_rows(self) -> None:
        """Add the deficit of each row below the evidence to the modal state, and contract again.

        Otherwise a child whose mesh omits some values would truncate the tails of its ancestors too.
        """
        below = [unknown for unknown in self.program.unknowns.values() if not unknown.is_evidence_ancestor]
        renormalized: dict[str, np.ndarray] = {}
        for index, unknown in enumerate(below, len(self._tables) - len(below)):
            name = unknown.shared_with or unknown.name
            if unknown.parents and unknown.table is None:
                if name not in renormalized:
                    table = renormalized[name] = self._tables[index].copy()
                    masses = (
                        self.masses[name]
                        if name in self.masses
                        else table.reshape(-1, table.shape[-1]).sum(axis=0)
                    )
                    table[..., masses.argmax()] += 1 - table @ np.ones(table.shape[-1])
                self._tables[index] = renormalized[name]
        if renormalized:
            self.masses = dict(
                zip(self._requested, sweep.compute_marginals(self._plan, self._tables)[1], strict=True)
            )

    def compute_weighted_masses(self, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return each meshed unknown's masses, times the conditional expectation of the sum of the weights.

        `weights` has an array of shape (state,) for some unknowns. Several weights share one sweep, by
        complex-step differentiation (Squire and Trapp 1998).
        """
        scopes = [*self._scopes, *((self._indices[name],) for name in weights)]
        size = sum(float(np.abs(self.masses[name]) @ weight) for name, weight in weights.items())
        step = 1e-20 / max(float(weight.max()) for weight in weights.values())
        extra = [*weights.values()] if len(weights) == 1 else [1 + 1j * step * w for w in weights.values()]
        _, marginals = sweep.compute_marginals(
            self._plan_contraction(scopes, self.size_functions), self._tables + extra
        )
        scaled = (masses * size if len(weights) == 1 else masses.imag / step for masses in marginals)
        return dict(zip(self.size_functions, scaled, strict=True))

    def compute_joint(self, names: list[str]) -> np.ndarray:
        """Return the joint masses of some unknowns, with an axis for each."""
        if len(names) == 1:
            return self.masses[names[0]]
        kept = [self._indices[name] for name in names]
        return sweep.compute_joint(build_plan(self._scopes, self._sizes, (), kept=kept), self._tables)[1]

    def is_unstable(self) -> bool:
        """Whether oscillating polynomials on cells that are far too wide dominate the masses."""
        return not math.isfinite(self.log_total) or not all(
            np.abs(m).sum() < MAX_ABSOLUTE_MASS for m in self.masses.values()
        )

    def release_tables(self) -> None:
        """Free the tables."""
        self._tables = []

    def _count_informed_tables(self) -> int:
        """Count the tables that the evidence depends on. They come first."""
        return len(self._tables) - sum(not u.is_evidence_ancestor for u in self.program.unknowns.values())

    def _plan_contraction(self, scopes: list[tuple[int, ...]], requested: Iterable[str]) -> Plan:
        self.budget.check_deadline()
        return build_plan(scopes, self._sizes, map(self._indices.__getitem__, requested))
