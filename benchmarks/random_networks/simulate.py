"""Likelihood weighting on Sobol points, in NumPy and scipy.stats alone.

Formulas run as Python, so this supports only the formulas that `generate_case` writes.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache, reduce

import numpy as np
from scipy import special, stats

FUNCTIONS = {
    "min": lambda *args: reduce(np.minimum, args),
    "max": lambda *args: reduce(np.maximum, args),
    "if_": np.where,
    "logistic": special.expit,
    "inf": np.inf,
    **{name: getattr(np, name) for name in ("abs", "exp", "log", "sqrt", "sin", "cos", "tanh", "floor")},
}
# Each gives (SciPy's family, shapes, location, scale).
CONTINUOUS = {
    "Normal": lambda mean, sd: (stats.norm, (), mean, sd),
    "LogNormal": lambda mu, sigma: (stats.lognorm, (sigma,), 0, np.exp(mu)),
    "Uniform": lambda low, high: (stats.uniform, (), low, high - low),
    "Triangular": lambda a, m, b: (stats.triang, ((m - a) / (b - a),), a, b - a),
    "PERT": lambda a, m, b: (stats.beta, (1 + 4 * (m - a) / (b - a), 1 + 4 * (b - m) / (b - a)), a, b - a),
    "Beta": lambda a, b: (stats.beta, (a, b), 0, 1),
    "Gamma": lambda shape, rate: (stats.gamma, (shape,), 0, 1 / rate),
    "Exponential": lambda mean: (stats.expon, (), 0, mean),
    "Weibull": lambda shape, scale: (stats.weibull_min, (shape,), 0, scale),
    "StudentT": lambda df, loc, scale: (stats.t, (df,), loc, scale),
    "Logistic": lambda loc, scale: (stats.logistic, (), loc, scale),
    "Laplace": lambda loc, scale: (stats.laplace, (), loc, scale),
    "Gumbel": lambda loc, scale: (stats.gumbel_r, (), loc, scale),
    "Pareto": lambda shape, scale: (stats.pareto, (shape,), 0, scale),
    "GeneralizedPareto": lambda shape, loc, scale: (stats.genpareto, (shape,), loc, scale),
    "ChiSquared": lambda df: (stats.chi2, (df,), 0, 1),
    "InverseGamma": lambda shape, scale: (stats.invgamma, (shape,), 0, scale),
    "TruncatedNormal": lambda m, s, low, high: (stats.truncnorm, ((low - m) / s, (high - m) / s), m, s),
}
SLOW_QUANTILES = (stats.beta, stats.gamma, stats.t, stats.chi2, stats.invgamma, stats.truncnorm)
# Each gives (SciPy's family, shapes, P(0), P(k + 1) / P(k)).
COUNTS = {
    "Poisson": lambda mean: (stats.poisson, (mean,), np.exp(-mean), lambda k: mean / (k + 1)),
    "Binomial": lambda n, p: (stats.binom, (n, p), (1 - p) ** n, lambda k: (n - k) / (k + 1) * p / (1 - p)),
    "NegativeBinomial": lambda n, p: (stats.nbinom, (n, p), p**n, lambda k: (n + k) / (k + 1) * (1 - p)),
    "Geometric": lambda p: (stats.nbinom, (1, p), p, lambda k: 1 - p),
}
SCORES = np.linspace(-6.5, 6.5, 4001)


@dataclass
class Case:
    """A query on a network whose nodes are listed parents first."""

    nodes: dict = field(default_factory=dict)
    evidence: dict = field(default_factory=dict)
    targets: list = field(default_factory=list)
    inverses: dict = field(default_factory=dict)
    """For a root that the next node's exact value `Y` fixes: (that node, the root's value, |dY/droot|)."""


@lru_cache(maxsize=4096)
def compile_formula(formula):
    formula = re.sub(r"truncate\(Normal\(([^()]*)\)", r"TruncatedNormal(\1", formula)
    for old, new in (("if(", "if_("), ("^", "**"), (" and ", " & "), (" or ", " | ")):
        formula = formula.replace(old, new)
    return compile(re.sub(r'"s(\d)"', r"\1", formula), "formula", "eval")


def parse_interval(observation):
    """Return (low, high) for '>a', '<b' or 'a..b', and None for any other observation."""
    if not isinstance(observation, str):
        return None
    if observation[0] in "<>":
        return (
            (float(observation[1:]), np.inf) if observation[0] == ">" else (-np.inf, float(observation[1:]))
        )
    return tuple(map(float, observation.split(".."))) if ".." in observation else None


def get_states(node):
    return node.get("states") if isinstance(node, dict) else None


@lru_cache(maxsize=64)
def tabulate_quantiles(family, shapes):
    return family.ppf(special.ndtr(SCORES), *shapes)


def draw_continuous(u, family, shapes, loc, scale):
    if family in SLOW_QUANTILES and not any(map(np.ndim, shapes)):
        table, position = (
            tabulate_quantiles(family, shapes),
            (special.ndtri(u) - SCORES[0]) / (SCORES[1] - SCORES[0]),
        )
        cell = position.astype(int)
        return loc + scale * (table[cell] + (position - cell) * np.diff(table)[cell])
    return loc + scale * family.ppf(u, *shapes)


def draw_count(u, _family, _shapes, mass, ratio):
    count, remaining = np.zeros(len(u)), u - mass
    for k in range(10_000):
        if not (is_active := remaining > 0).any():
            break
        count += is_active
        mass = mass * ratio(k)
        remaining -= mass
    return count


def compute_likelihood(observation, family, shapes, *location_scale):
    if bounds := parse_interval(observation):
        return family.sf(bounds[0], *shapes, *location_scale) - family.sf(bounds[1], *shapes, *location_scale)
    return (family.pdf if location_scale else family.pmf)(observation, *shapes, *location_scale)


class BernoulliProbability:
    """Replaces `Bernoulli(p)` in a likelihood, so that `Bernoulli(p) == 1` evaluates to p."""

    def __init__(self, p):
        self.p = p

    def __eq__(self, _one):
        return self.p


class Simulation:
    """Weighted draws of a network, node by node. Each call of `uniform` returns n new variates."""

    def __init__(self, n, uniform):
        self.n, self.uniform = n, uniform
        self.values, self.weights = {}, np.ones(n)

    def run(self, case):
        for name, node in case.nodes.items():
            self.simulate_node(name, node, case)
        return self

    def evaluate_formula(self, formula, **extra_values):
        def build_sampler(draw, parameterize):
            return lambda *args, **keywords: draw(self.uniform(), *parameterize(*args, **keywords))

        def draw_gamma_sum(count, shape, scale):
            return np.where(count > 0, stats.gamma.ppf(self.uniform(), count * shape) * scale, 0)

        draws = {
            name: build_sampler(draw_continuous, parameterize) for name, parameterize in CONTINUOUS.items()
        }
        draws |= {name: build_sampler(draw_count, parameterize) for name, parameterize in COUNTS.items()}
        draws["Bernoulli"] = lambda p: 1.0 * (self.uniform() < p)
        draws["DiscreteUniform"] = lambda low, high: low + np.floor(self.uniform() * (high - low + 1))
        draws["compound"] = draw_gamma_sum
        formula = re.sub(
            r"compound\((\w+), Gamma\(([^,]*), scale=([^()]*)\)", r"compound(\1, \2, \3", formula
        )
        return np.broadcast_to(
            eval(compile_formula(formula), FUNCTIONS | draws | self.values | extra_values), self.n
        )

    def evaluate_likelihood(self, formula, observation):
        """Return the likelihood of an observation of one draw, or of a mixture of draws."""

        def build_likelihood(parameterize, is_count):
            return lambda *args, **keywords: compute_likelihood(
                observation, *parameterize(*args, **keywords)[: 2 if is_count else 4]
            )

        likelihoods = {
            name: build_likelihood(parameterize, name in COUNTS)
            for name, parameterize in (CONTINUOUS | COUNTS).items()
        }
        likelihoods |= {
            "Bernoulli": BernoulliProbability,
            "mix": lambda p, then, otherwise: p * then + (1 - p) * otherwise,
        }
        return eval(compile_formula(re.sub(r"^if\(", "mix(", formula)), FUNCTIONS | likelihoods | self.values)

    def simulate_node(self, name, node, case):
        observation = case.evidence.get(name)
        if get_states(node):
            self.values[name] = self.draw_state(node, observation)
            return
        if isinstance(node, dict) and "cases" in node:
            *first, last = node["cases"].values()
            parts = [(self.values[node["parents"][0]] == i, text) for i, text in enumerate([*first, last])]
        else:
            parts = [(True, node["formula"] if isinstance(node, dict) else node)]
        for datum in node.get("data", []) if isinstance(node, dict) else []:
            self.weights *= sum(mask * self.evaluate_likelihood(text, datum) for mask, text in parts)
        if name in case.inverses:
            observed, inverse, slope = case.inverses[name]
            root = np.nan_to_num(self.evaluate_formula(inverse, Y=case.evidence[observed]))
            self.values[name] = root
            self.weights *= np.nan_to_num(self.evaluate_likelihood(node, root) / self.evaluate_formula(slope))
        elif any(name == observed for observed, *_ in case.inverses.values()):
            self.values[name] = np.full(self.n, observation)
        elif isinstance(observation, float) and not parts[0][1].startswith(("min(", "max(", "(")):
            self.weights *= sum(mask * self.evaluate_likelihood(text, observation) for mask, text in parts)
            self.values[name] = np.full(self.n, observation)
        else:
            x = self.values[name] = sum(
                np.where(mask, self.evaluate_formula(text), 0.0) for mask, text in parts
            )
            if bounds := parse_interval(observation):
                self.weights *= (bounds[0] < x) & (x < bounds[1])
            elif observation is not None:
                self.weights *= x == {"false": 0, "true": 1}.get(observation, observation)

    def draw_state(self, node, observation):
        if "parents" in node:
            rows = np.array(node["table"])[tuple(self.values[p].astype(int) for p in node["parents"])].T
        else:
            rows = np.array([self.evaluate_formula(str(entry)) for entry in node["table"]])
        if observation is not None:
            allowed_states = [observation] if isinstance(observation, str) else observation
            weight = observation if isinstance(observation, dict) else dict.fromkeys(allowed_states, 1)
            rows = rows * np.array([[weight.get(state, 0)] for state in node["states"]])
            self.weights *= rows.sum(0)
        edges = rows.cumsum(0)
        return 1.0 * (self.uniform() * edges[-1] > edges[:-1]).sum(0)


def simulate_random(case, n, rng):
    """Simulate n draws from pseudo-random numbers."""
    with np.errstate(all="ignore"):
        return Simulation(n, lambda: rng.random(n)).run(case)


def iterate_sobol_simulations(case, n, block_count, seed):
    """Yield simulations on successive blocks of n points of one scrambled Sobol sequence."""
    columns = []
    with np.errstate(all="ignore"):
        Simulation(2, lambda: columns.append(None) or np.full(2, 0.5)).run(case)
        points = stats.qmc.Sobol(max(len(columns), 1), seed=seed)
        for _ in range(block_count):
            yield Simulation(n, iter(np.ascontiguousarray(points.random(n).T) + 2.0**-31).__next__).run(case)
