import math
import random

import numpy as np
import pytest

from finebayes.analysis.point_masses import bound_atoms
from finebayes.expressions.evaluate import evaluate
from finebayes.expressions.functions import FUNCTIONS
from finebayes.expressions.intervals import Range
from finebayes.expressions.parse import parse_formula
from finebayes.expressions.ranges import compute_range
from finebayes.expressions.tree import Name, Number, call, walk

INF = math.inf
RANGES = {"x": Range(-INF, INF), "p": Range(0, 1), "s": Range(0, INF), "n": Range(0, 5, True)}


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("x ^ 2", (0, INF, False)),
        ("x * x", (0, INF, False)),
        ("2 * n - 1", (-1, 9, True)),
        ("1 / s", (0, INF, False)),
        ("if(x > 1, log(x), 0)", (0, INF, False)),
        ("if(n == 0, 1, 1 / n)", (0.2, 1, False)),
        ("0.25 * (1 - p) + 0.75 * p", (0.25, 0.75, False)),
        ("Binomial(n, p)", (0, 5, True)),
        ("truncate(Normal(x, 1), p, 3)", (0, 3, False)),
        ("GeneralizedPareto(-0.5, 1, 2)", (1, 5, False)),
        ("compound(n, Uniform(-1, 2))", (-5, 10, False)),
        ("choose(n > 9, 3, x)", (3, 3, True)),
        ("s >= 0", (1, 1, True)),
    ],
)
def test_range(text, right):
    assert compute_range(parse_formula(text), RANGES) == right


def _random_formula(rng, depth):
    if not depth:
        return rng.choice([Name("x"), Name("y"), Name("n"), Number(rng.choice([-2, -1, 0, 0.5, 1, 2, 3]))])
    op = rng.choice([*FUNCTIONS, "add", "add", "mul", "mul", "if"])
    if op == "bin":
        return call(op, _random_formula(rng, depth - 1), -1, 0, 2)
    two = "add mul min max and or div pow mod lt le gt ge eq ne"
    count = 3 if op in ("if", "choose") else 2 if op in two.split() else 1
    return call(op, *(_random_formula(rng, rng.randrange(depth)) for _ in range(count)))


def test_ranges_hold_every_value():
    rng, draws = random.Random(3), np.random.default_rng(3)
    for _ in range(3000):
        expr = _random_formula(rng, 4)
        ranges = {name: Range(*sorted(rng.sample([-7, -1, 0, 0.5, 1, 4], 2))) for name in "xy"}
        values = {name: draws.uniform(low, high, 100) for name, (low, high, _) in ranges.items()}
        ranges["n"], values["n"] = Range(-1, 3, True), draws.integers(-1, 4, 100).astype(float)
        with np.errstate(all="ignore"):
            parts = [np.broadcast_to(evaluate(part, values), 100) for part in walk(expr)]
        seen = parts[0][np.isfinite(parts).all(axis=0)]
        low, high, integer = compute_range(expr, ranges)
        slack = 1e-9 * (1 + np.abs(seen))
        assert ((low <= seen + slack) & (seen - slack <= high)).all(), (expr, ranges)
        assert not integer or (seen == np.round(seen)).all(), expr


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("x + n", None),
        ("max(x, 2)", (2, 2)),
        ("max(s, 0)", None),
        ("n * x", (0, 0)),
        ("if(x > 0, x, n)", (0, 5)),
    ],
)
def test_point_masses(text, right):
    atoms = bound_atoms(parse_formula(text), RANGES, {"x": None, "s": None, "n": RANGES["n"]})
    assert (atoms and atoms[:2]) == right
