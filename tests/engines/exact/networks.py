"""Small random networks of tables, and their answers by enumeration."""

import math

import numpy as np

from finebayes.ir.evidence import Between, Exactly, Weighted
from finebayes.ir.query import Budget, Query
from finebayes.ir.variable import Variable


def build_variable(name, parents, table, data=()):
    table = np.asarray(table, float)
    states = tuple(f"s{i}" for i in range(table.shape[-1]))
    return Variable(name, name, tuple(parents), states, table, data=tuple(data))


def build_query(variables, evidence=None, targets=None, memory=1e9):
    targets = tuple(variables if targets is None else targets)
    return Query(variables, evidence or {}, targets, 1e-3, 1e-2, Budget(math.inf, memory))


def build_random_observation(rng, size):
    kind, state = rng.integers(4), int(rng.integers(size))
    if kind == 0:
        return Weighted(tuple(map(float, range(size))), tuple(3 * rng.random(size)))
    return Between(state, math.inf) if kind == 1 else Exactly(float(state))


def build_random_network(seed):
    """Variables with zeros, single states and data, and observations of every kind."""
    rng, variables, sizes = np.random.default_rng(seed), {}, {}
    for name in "abcdefghi"[: rng.integers(1, 10)]:
        parents = [str(parent) for parent in rng.permutation(list(sizes))[: rng.integers(4)]]
        sizes[name] = size = int(rng.choice([1, 2, 2, 3, 3, 4, 9]))
        table = rng.random([*(sizes[parent] for parent in parents), size])
        table[(table < 0.2) & (table < table.max(-1, keepdims=True))] = 0
        data = [build_random_observation(rng, size) for _ in range(2)] * 2 if rng.random() < 0.1 else []
        variables[name] = build_variable(name, parents, table / table.sum(-1, keepdims=True), data)
    return variables, {
        name: build_random_observation(rng, size) for name, size in sizes.items() if rng.random() < 0.3
    }


def compute_likelihood(observation, size):
    if isinstance(observation, Weighted):
        return np.array(observation.weights)
    states = np.arange(size)
    return (
        states == observation.value if isinstance(observation, Exactly) else states >= observation.low
    ) * 1.0


def compute_joint(variables, evidence):
    """The probability of each joint state and of the evidence, with an axis for each variable."""
    axis = {name: i for i, name in enumerate(variables)}
    operands = []
    for name, v in variables.items():
        parents, size = [axis[parent] for parent in v.parents], len(v.states)
        operands += v.table, [*parents, axis[name]]
        for datum in v.data:
            operands += v.table @ compute_likelihood(datum, size), parents
        if name in evidence:
            operands += compute_likelihood(evidence[name], size), [axis[name]]
    return np.einsum(*operands, list(axis.values()))


def compute_marginal(mass, axis):
    return np.einsum(mass, range(mass.ndim), [axis]) / mass.sum()
