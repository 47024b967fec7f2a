"""The error estimate of an iteration: its distance from the previous one, and what that cannot show."""

import math

import numpy as np

from finebayes.engines.mesh.distribution import MeshDistribution
from finebayes.engines.mesh.power_tails import compute_required_weight
from finebayes.engines.mesh.refinement.distance import (
    MIN_RELATIVE_PROBABILITY,
    RELATIVE_SLACK,
    compute_distance,
)
from finebayes.engines.mesh.refinement.error_indicators import estimate_unresolved_error
from finebayes.engines.mesh.refinement.error_weights import compute_error_weights
from finebayes.engines.mesh.refinement.iteration import Iteration
from finebayes.engines.mesh.refinement.marginals import (
    LIGHT_TAILS,
    TailIndices,
    build_distribution,
    compute_probabilities,
)
from finebayes.engines.mesh.refinement.remeshing import SlicedMarginal
from finebayes.engines.mesh.refinement.size_function import MeshSizeFunction, Resolution
from finebayes.engines.solution import Solution
from finebayes.expressions.tree import Draw
from finebayes.ir.query import Query
from finebayes.marginals.distribution import Distribution

_UNRESOLVED_PROBABILITY = 1e-7
"""A state this rare may lie mostly beyond the ends of the meshes."""
SAFETY, _SAFETY_IF_FLAT = 1.3, 2.0
"""The error of an iteration, in units of its distance from the previous one."""
_OUTSIDE_SAFETY = 3.0
"""The factor on the mass beyond a mesh, which an exponential fit underestimates in a heavier tail."""
_RARE_STATE_ITERATIONS = 4
"""The iterations for which the meshes keep growing in search of a state that has shown almost no mass."""


class ErrorEstimate:
    """The marginals of one iteration and their error. `tail_indices` holds the indices known so far."""

    def __init__(
        self, query: Query, current: Iteration, previous: ErrorEstimate | None, tail_indices: TailIndices
    ) -> None:
        self.query, self.iteration = query, current
        program = current.program
        self.index: int = 0 if previous is None else previous.index + 1
        self.tail_indices: dict[str, tuple[float, float]] = dict(
            tail_indices if previous is None else previous.tail_indices
        )
        self.marginals = {target: self._compute_marginal(target) for target in program.targets}
        self.densities = self._count_densities(previous) if program.has_dirac_states else 0
        self.log_evidence = self._remove_dirac_widths(current)
        uncertain = (marginal for target, marginal in self.marginals.items() if program.targets[target].names)
        self.min_probability = min(
            (each.min() for each in uncertain if isinstance(each, np.ndarray)), default=1.0
        )
        marginals = (
            compute_error_weights(query, current, self.marginals, propagate_all_states=previous is not None)
            if current.size_functions
            else {}
        )
        self.sliced = {
            name: SlicedMarginal(program.unknowns[name], current.size_functions[name], marginal)
            for name, marginal in marginals.items()
        }
        self.errors: dict[str, float] = {}
        """By node, in units where `tol` is the limit."""
        if previous is not None:
            self._compare_with(previous)
        elif current.size_functions or program.has_dirac_states:
            self.record_error(self._find_finest_node(), math.inf)

    @property
    def error(self) -> float:
        return max(self.errors.values(), default=0.0)

    def build_size_functions(self, resolution: Resolution) -> dict[str, MeshSizeFunction]:
        """Return the size functions of the next iteration."""
        if self.min_probability < _UNRESOLVED_PROBABILITY:
            resolution = resolution._replace(cutoff=resolution.cutoff * 100 * MIN_RELATIVE_PROBABILITY)
        size_functions = {
            name: sliced.build_size_function(resolution) for name, sliced in self.sliced.items()
        }
        if resolution.order == 1:
            return {
                name: self.sliced[name].bisect_intervals(size_function)
                for name, size_function in size_functions.items()
            }
        return size_functions

    def compute_power_tail_weight(self) -> float:
        """Return 1 / the probability at which a target's slowly converging moment can be extrapolated.

        The result is 1 if no target has such a moment.
        """
        weight, program = 1.0, self.iteration.program
        if not self.index or self.iteration.resolution.order == 1:
            return weight
        for target, marginal in self.marginals.items():
            if isinstance(marginal, MeshDistribution):
                (name,) = program.targets[target].names
                order = marginal.find_slow_moment(program.unknowns[name].range)
                weight = max(weight, compute_required_weight(order) if order else 1.0)
        return weight

    def build_solution(self, method: str, iteration_count: int, obstacle: str) -> Solution:
        program = self.iteration.program
        states: dict[str, int] = {}
        for name, unknown in program.unknowns.items():
            if not unknown.observed:
                states[unknown.node] = max(states.get(unknown.node, 0), self.iteration.meshes[name].size)
        return Solution(
            {**self.marginals, **program.closed},
            self.log_evidence,
            self.error,
            method,
            has_density=self.observes_density(),
            rounds=iteration_count,
            states=states,
            limiting_node=max(self.errors, key=self.errors.__getitem__) if self.error else None,
            obstacle=obstacle,
        )

    def observes_density(self) -> bool:
        return self.densities > 0 or any(
            likelihood.exact and not likelihood.mixed and isinstance(draw, Draw) and not draw.family.integer
            for likelihood in self.iteration.program.likelihoods
            for _, draw in likelihood.branches
        )

    def _compute_marginal(self, target: str) -> np.ndarray | Distribution:
        value, states = self.iteration.program.targets[target], self.query.variables[target].states
        if states:
            return compute_probabilities(self.iteration, value, len(states))
        distribution = build_distribution(self.iteration, value, self.tail_indices.get(target, LIGHT_TAILS))
        if isinstance(distribution, MeshDistribution):
            self.tail_indices[target] = distribution.tail_indices
        return distribution

    def _count_densities(self, previous: ErrorEstimate | None) -> int:
        """Return the power of the Dirac width in the total mass; an estimate in the first iteration."""
        change, widths = self.iteration.log_evidence, self.iteration.dirac_width
        if previous is not None:
            change, widths = change - previous.iteration.log_evidence, widths / previous.iteration.dirac_width
        return max(round(change / math.log(widths)), 0)

    def _remove_dirac_widths(self, finished: Iteration) -> float:
        return finished.log_evidence - self.densities * math.log(finished.dirac_width)

    def _compare_with(self, previous: ErrorEstimate) -> None:
        query, current = self.query, self.iteration
        safety = SAFETY if current.resolution.order > 1 else _SAFETY_IF_FLAT
        for target, marginal in self.marginals.items():
            change = compute_distance(previous.marginals[target], marginal, query.tol, query.tail)
            extrapolation = marginal.extrapolation_error if isinstance(marginal, MeshDistribution) else 0.0
            self.record_error(query.variables[target].node, safety * change + extrapolation)
        unconverged = 2 * query.tol
        may_have_missed_state = (
            self.min_probability < MIN_RELATIVE_PROBABILITY / 10 and self.index < _RARE_STATE_ITERATIONS
        )
        for sliced in self.sliced.values():
            self.record_error(
                sliced.unknown.node,
                max(_OUTSIDE_SAFETY * sliced.mass_outside, estimate_unresolved_error(sliced.marginal)),
            )
            if may_have_missed_state and any(
                tail.beyond > MIN_RELATIVE_PROBABILITY / 3 and not tail.is_noisy for tail in sliced.tails
            ):
                self.record_error(sliced.unknown.node, unconverged)
        for name in current.program.truncation_events:
            allowed = min(RELATIVE_SLACK * query.tail, 1e-2)
            self.record_error(current.program.unknowns[name].node, abs(current.masses[name][1]) / allowed)
        change = abs(self.log_evidence - self._remove_dirac_widths(previous.iteration)) / RELATIVE_SLACK
        is_newly_rare = self.min_probability < _UNRESOLVED_PROBABILITY <= previous.min_probability
        self.record_error(
            self._find_finest_node(), max(safety * change, current.leak, unconverged * is_newly_rare)
        )

    def record_error(self, node: str, error: float) -> None:
        self.errors[node] = max(self.errors.get(node, 0.0), math.inf if math.isnan(error) else error)

    def _find_finest_node(self) -> str:
        """Return the node with the most states, to which an error of no particular node is attributed."""
        program, meshes = self.iteration.program, self.iteration.meshes
        if not meshes:
            return program.likelihoods[0].node
        return program.unknowns[max(meshes, key=lambda name: meshes[name].size)].node
