"""Generate a random network node by node, then choose its evidence and its targets.

A pilot simulation gives each node's mean and sd, which are used to standardize it in later formulas.
"""

import re

import numpy as np

from .simulate import Case, Simulation, get_states, simulate_random

PILOT_SIZE = 2048
MIN_EFFECTIVE_FRACTION = 0.02
"""Evidence that leaves a smaller effective sample size is dropped: its reference would be too noisy."""


def generate_case(seed):
    """Return the case for a seed: 3 to 10 nodes, up to 3 observations and up to 3 targets."""
    with np.errstate(all="ignore"):
        return CaseGenerator(np.random.default_rng(seed)).build_case()


def round_significant(x):
    return float(f"{x:.3g}")


class CaseGenerator:
    def __init__(self, rng):
        self.rng, self.case = rng, Case()
        self.pilot = Simulation(PILOT_SIZE, lambda: rng.random(PILOT_SIZE))
        self.kinds = {}  # name -> "continuous", "count", "formula", "clipped", "boolean" or "states"
        self.heavy_tailed = set()  # nodes with power tails, whose products could lack a variance
        self.inverses = {}

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def draw_number(self, low, high):
        return round(float(self.rng.uniform(low, high)), 2)

    def select_nodes(self, *kinds):
        return [name for name, kind in self.kinds.items() if kind in kinds]

    def select_numeric(self):
        return self.select_nodes("continuous", "count", "formula", "clipped")

    def add_node(self, kind, node):
        name = f"x{len(self.kinds)}"
        self.case.nodes[name], self.kinds[name] = node, kind
        self.pilot.simulate_node(name, node, self.case)
        parents = set(re.findall(r"x\d+", str(node)))
        if re.search("StudentT|Pareto|InverseGamma|LogNormal", str(node)) or parents & self.heavy_tailed:
            self.heavy_tailed.add(name)
        return name

    # Subexpressions.

    def build_standardized(self, light_tailed=False):
        """Return a random numeric node, standardized to about zero mean and unit sd."""
        name = self.choose(*self.select_numeric())
        x = self.pilot.values[name]
        mean, sd = float(f"{x.mean():.2g}"), float(f"{x.std():.2g}") or 1.0
        text = name if abs(mean) < sd else f"({name} {'-+'[mean < 0]} {abs(mean)})"
        text = text if 0.6 < sd < 1.6 else f"({text} / {sd})"
        return f"tanh({text})" if light_tailed and name in self.heavy_tailed else text

    def build_condition(self):
        if (tables := self.select_nodes("states")) and self.rng.random() < 0.5:
            name = self.choose(*tables)
            return f'({name} == "{self.choose(*self.case.nodes[name]["states"])}")'
        if (booleans := self.select_nodes("boolean")) and self.rng.random() < 0.5:
            return f"({self.choose(*booleans)} == 1)"
        # The third decimal keeps a threshold off the values of a count.
        return (
            f"({self.build_standardized()} {self.choose('<', '>')} {self.draw_number(-0.8, 0.8) + 0.003:.3f})"
        )

    def build_term(self):
        """Return a random formula of about unit magnitude."""
        a, b, c = self.build_standardized(), self.build_standardized(), self.build_standardized()
        p, q, k = (
            self.build_standardized(light_tailed=True),
            self.build_standardized(light_tailed=True),
            self.draw_number(0.3, 1.5),
        )
        return self.choose(
            *(a, a, f"{k} * {a}", f"{a} + {k} * {b}", f"{k} * {a} - {b} / 1.7", f"{a} + {b} + {c}"),
            *(f"{p} * {q}", f"{a} / (1 + {b} ^ 2)", f"{a} / ({k} + abs({b}))", f"{p} ^ 2", f"abs({a})"),
            *(f"min({a}, {b})", f"max({a}, {k} * {b})", f"max(min({a}, {b}), min({a}, {c}))"),
            *(f"sin({k} * {a})", f"cos({a}) + {b}", f"exp(-({a} ^ 2))", f"log(1 + {a} ^ 2)"),
            *(f"sqrt({a} ^ 2 + {b} ^ 2)", f"if({self.build_condition()}, {a}, {b} + {k})"),
        )

    def build_location(self):
        return (
            self.build_term()
            if self.select_numeric() and self.rng.random() < 0.85
            else self.draw_number(-3, 3)
        )

    def build_scale(self):
        if not self.select_numeric() or self.rng.random() < 0.5:
            return self.draw_number(0.2, 2)
        return self.choose(
            f"exp({self.draw_number(0.3, 1)} * tanh({self.build_term()}))",
            f"{self.draw_number(0.3, 1)} + abs({self.build_standardized(light_tailed=True)})",
            f"if({self.build_condition()}, {self.draw_number(0.3, 1)}, {self.draw_number(1, 3)})",
        )

    def build_probability(self):
        return (
            f"0.1 + 0.8 * logistic({self.build_term()})"
            if self.select_numeric()
            else self.draw_number(0.15, 0.85)
        )

    def build_distribution(self):
        m, s, n = self.build_location(), self.build_scale(), self.draw_number
        low, mode, high = n(-2, 0), n(0.2, 1.5), n(2, 5)
        return self.choose(
            *[f"Normal({m}, {s})"] * 5,
            *[f"{family}({m}, {s})" for family in ("Logistic", "Laplace", "Gumbel")],
            *[f"{family}({low}, {mode}, {high})" for family in ("Triangular", "PERT")],
            *[f"Gamma({n(0.6, 6)}, rate={s})", f"LogNormal(tanh({m}), {n(0.1, 0.7)})"] * 2,
            *(f"StudentT({n(6, 12)}, {m}, {s})", f"Uniform({m}, {m} + 1 + {s})", f"Uniform({low}, {high})"),
            *(f"Exponential(mean={s})", f"Weibull({n(0.8, 4)}, {s})", f"Beta({n(0.6, 5)}, {n(0.6, 5)})"),
            *(f"Pareto({n(6, 10)}, {s})", f"InverseGamma({n(6, 10)}, {s})", f"ChiSquared({n(2, 8)})"),
            f"GeneralizedPareto({n(-0.3, 0.15)}, {low}, {s})",
            f"truncate(Normal({mode}, {n(0.5, 2)}), {low}, {self.choose(high, 'inf')})",
        )

    # Nodes.

    def add_continuous(self):
        self.add_node("continuous", self.build_distribution())

    def add_mixture(self):
        if (tables := self.select_nodes("states")) and self.rng.random() < 0.6:
            parent = self.choose(*tables)
            cases = {state: self.build_distribution() for state in self.case.nodes[parent]["states"]}
            self.add_node("continuous", {"parents": [parent], "cases": cases})
        else:
            switch = self.choose(self.build_condition(), f"Bernoulli({self.draw_number(0.1, 0.6)}) == 1")
            self.add_node(
                "continuous", f"if({switch}, {self.build_distribution()}, {self.build_distribution()})"
            )

    def add_count(self):
        n, p = self.rng.integers(1, 25), self.build_probability()
        mean = f"{self.draw_number(0.5, 5)} * ({self.build_scale()})"
        common = (f"Poisson({mean})", f"Binomial({n}, {p})", f"Binomial({n}, {p})")
        rare = (f"NegativeBinomial({n % 4 + 1}, 0.3 + 0.6 * ({p}))", f"Geometric(0.3 + 0.6 * ({p}))")
        count = self.add_node("count", self.choose(*common, *common, *rare))
        if self.rng.random() < 0.1:
            self.add_node(
                "formula",
                f"(compound({count}, Gamma({self.draw_number(1, 3)}, scale={self.draw_number(0.5, 2)})))",
            )

    def add_formula(self):
        noise = self.choose("", "", "", f" + {self.build_distribution()}", " + DiscreteUniform(0, 3)")
        self.add_node("formula", f"({self.build_term()}{self.choose('', ' + ' + self.build_term())}{noise})")

    def add_clipped(self):
        inner = f"{self.build_term()} - {self.draw_number(-0.3, 0.8) + 0.003:.3f}"
        self.add_node(
            "clipped", self.choose(f"max({inner}, 0)", f"min(max({inner}, 0), {self.draw_number(0.5, 2)})")
        )

    def add_boolean(self):
        a, b = self.build_condition(), self.build_condition()
        above = f"{self.build_term()} > {self.draw_number(-0.5, 1.5) + 0.003:.3f}"
        self.add_node("boolean", self.choose(above, above, f"{a} and {b}", f"{a} or {b}"))

    def add_table(self):
        states = [f"s{i}" for i in range(self.rng.integers(2, 5))]
        if self.select_numeric() and self.rng.random() < 0.4:
            score = self.build_term()
            self.add_node(
                "states", {"states": states[:2], "table": [f"logistic({score})", f"logistic(-({score}))"]}
            )
            return
        parents = [name for name in self.select_nodes("states") if self.rng.random() < 0.6][:2]
        shape = [len(self.case.nodes[parent]["states"]) for parent in parents]
        hundredths = self.rng.multinomial(100, self.rng.dirichlet(np.ones(len(states)), shape or None))
        node = {"states": states, "table": (hundredths / 100).tolist()}
        self.add_node("states", node | {"parents": parents} if parents else node)

    def add_invertible(self):
        """Add a root node, and a formula node that can be solved for it."""
        g, h = f"({self.build_term()})", f"({self.build_scale()})"
        positive = f"Gamma({self.draw_number(1.5, 5)}, rate={self.draw_number(0.5, 2)})"
        w = self.add_node("continuous", self.choose(positive, f"LogNormal(0, {self.draw_number(0.2, 0.6)})"))
        formula, inverse, slope = self.choose(
            (f"{g} + {w}", f"Y - {g}", "1"),
            (f"{g} - {h} * {w}", f"({g} - Y) / {h}", h),
            (f"{h} * {w}", f"Y / {h}", h),
            (f"{g} + log({w})", f"exp(Y - {g})", f"1 / {w}"),
            (f"{h} / (1 + {w})", f"{h} / Y - 1", f"{h} / (1 + {w}) ^ 2"),
            (f"{w} / ({w} + {h})", f"{h} * Y / (1 - Y)", f"{h} / ({w} + {h}) ^ 2"),
        )
        name = self.add_node("formula", f"({formula})")
        self.inverses[name] = (w, inverse, slope)

    def build_case(self):
        size = self.rng.integers(3, 10)
        if self.rng.random() < 0.3:
            self.add_table()
        self.add_continuous()
        while len(self.kinds) < size:
            self.choose(
                *[self.add_continuous] * 5,
                *[self.add_formula, self.add_table, self.add_count] * 2,
                *(self.add_mixture, self.add_clipped, self.add_boolean, self.add_invertible),
            )()
        names = list(self.kinds)
        probabilities = np.arange(1, len(names) + 1) / sum(range(len(names) + 1))
        for name in self.rng.choice(
            names, min(self.choose(0, 1, 1, 2, 2, 3), len(names) - 1), False, probabilities
        ):
            self.add_evidence(str(name))
        unobserved = [name for name in names if name not in self.case.evidence]
        self.case.targets = sorted(
            map(str, self.rng.choice(unobserved, min(3, len(unobserved)), replace=False))
        )
        return self.case

    # Evidence.

    def add_evidence(self, name):
        """Add an observation or data, unless that makes the effective sample size too small."""
        previous_case = self.case
        self.case = case = Case(
            dict(previous_case.nodes), dict(previous_case.evidence), [], dict(previous_case.inverses)
        )
        kind, node, x = self.kinds[name], case.nodes[name], self.pilot.values[name]
        value = np.quantile(x, self.choose(0.01, 0.99), method="lower") if self.rng.random() < 0.15 else x[0]
        value = float(value) if kind == "count" else round_significant(value)
        fixed = {root for root, *_ in self.inverses.values()}
        if name in fixed:
            return
        if states := get_states(node):
            likelihood_weights = {state: self.draw_number(0.05, 1) for state in states}
            case.evidence[name] = self.choose(
                states[int(x[0])], states[int(x[0])], likelihood_weights, states[1:]
            )
        elif kind == "boolean":
            case.evidence[name] = self.choose("false", "true")
        elif name in self.inverses and self.rng.random() < 0.85:
            root, inverse, slope = self.inverses[name]
            case.evidence[name], case.inverses[root] = value, (name, inverse, slope)
        elif kind == "clipped" and self.rng.random() < 0.6:
            case.evidence[name] = 0.0
        elif kind in ("continuous", "count") and isinstance(node, str) and self.rng.random() < 0.3:
            case.nodes[name] = {"formula": node, "data": self.simulate_data(node, kind)}
        elif kind in ("continuous", "count") and self.rng.random() < 0.75:
            case.evidence[name] = value
        else:
            threshold = value + (0.5 if kind == "count" else 0.0001)
            upper = threshold + (2 if kind == "count" else round_significant(x.std()) + 0.01)
            case.evidence[name] = self.choose(
                f">{threshold:.4f}", f"<{threshold:.4f}", f"{threshold:.4f}..{upper:.4f}"
            )
        weights = simulate_random(case, PILOT_SIZE, self.rng).weights
        if not weights.sum() ** 2 > MIN_EFFECTIVE_FRACTION * PILOT_SIZE * (weights @ weights):
            self.case = previous_case

    def simulate_data(self, formula, kind):
        """Return a few draws for one value of the parents. The last may be censored."""
        count = self.rng.integers(2, 8)
        draws = Simulation(count, lambda: self.rng.random(count))
        draws.values = {name: np.full(count, x[0]) for name, x in self.pilot.values.items()}
        *first, last = map(round_significant, draws.evaluate_formula(formula))
        return [*first, self.choose(last, last, f">{last - (0.5 if kind == 'count' else 0)}")]
